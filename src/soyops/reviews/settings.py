"""The `evolution:` section of soyops.yaml."""

from pydantic import Field

from soyops.gate.verdict import FieldGateSettings


class EvolutionSettings(FieldGateSettings):
    min_reviews: int = Field(default=50, ge=0)  # new since the field's last fine-tuning
    steps: int | None = Field(default=None, ge=0)
    field_share: float = Field(default=0.5, gt=0, lt=1)  # of each batch; the rest replays the base data
    rate_share: float = Field(default=0.5, gt=0)  # of the base's learning rate
    auto_approve: bool = False
    gap_frames: int = Field(default=90, ge=1)
    quota_megabytes: float = Field(default=2000, gt=0)  # of photos that wait, in all fields together
