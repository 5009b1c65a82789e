"""What the registry knows of a bundle, and the bundle does not."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import ValidationError

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.files import write_atomically
from soyops.core.outlines import Outlines
from soyops.core.roles import Roles
from soyops.core.schema import Frozen, describe_invalid
from soyops.inference.bundle import Bundle

IDENTITY_FILE = "identity.json"


class Identity(Frozen):
    bundle_hash: str
    model: str | None = None
    version: int | None = None
    field: str | None = None
    roles: Roles = Roles()  # as it was last gated, so that a mended role needs no new training
    waived: dict[str, str] = {}  # the classes that the gate did not hold to a floor then, and why
    outlined: list[str] | None = None  # the classes whose outlines the gate let it give. None holds none back

    def with_gated_outlines(self, found: Boxes, classes: Sequence[str]) -> Boxes:
        if found.outlines is None or self.outlined is None or set(classes) <= set(self.outlined):
            return found
        kept = np.isin(classes, self.outlined)[found.class_ids]
        own = found.outlines[kept]
        outlines = Outlines(own.points, own.ring_sizes, found.outlines.ring_counts * kept)
        return found.replace(outlines=outlines)

    def save(self, folder: Path) -> None:
        write_atomically(folder / IDENTITY_FILE, self.model_dump_json(indent=2))

    @classmethod
    def beside(cls, bundle: Bundle, folder: Path | None = None) -> Self:
        """From that folder, or the bundle's own. A bundle that was not exported has no name."""
        path = (folder or bundle.folder) / IDENTITY_FILE
        if not path.exists():
            return cls(bundle_hash=bundle.sha256)
        try:
            identity = cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise InputError(f"{path} is damaged ({describe_invalid(error)}). Export the model again.") from None
        if identity.bundle_hash != bundle.sha256:
            raise InputError(f"{path} belongs to another bundle. Export the model again, into an empty folder.")
        return identity
