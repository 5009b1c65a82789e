"""The names under which SoyOps keeps things in MLflow."""

from pathlib import Path

from soyops.core.names import field_key

DATABASE_FILE = "mlflow.db"
LOCATION_FILE = "location"  # where the workspace was when its registry was last opened
DATA_IN_MODEL = "data"  # holds the bundle, and beside it the identity as it was last gated
BUNDLE_IN_MODEL = f"{DATA_IN_MODEL}/bundle"
REPORT_FILE = "report.html"
REVIEWS_FILE = "reviews.json"

CHAMPION = "champion"
CANDIDATE = "candidate"
HISTORY_TAG = "soyops.champions"

FIELD_TAG = "soyops.field"
PARENT_TAG = "soyops.parent"
REVIEWS_TAG = "soyops.reviews"
AGAINST_FIELD_TAG = "soyops.against_field"
BUNDLE_TAG = "soyops.bundle"
DATA_TAG = "soyops.data"
VERDICT_TAG = "soyops.verdict"
METRICS_TAG = "soyops.metrics"
GATE_TAG = "soyops.gate"
OVERRIDE_TAG = "soyops.override"
REJECTED_TAG = "soyops.rejected"
LIFTED_TAG = "soyops.rejection_lifted"  # the reason for a rejection that an override then lifted
REFUSED_TAG = "soyops.refused"
SHADOW_TAG = "soyops.shadow"
WAS_CHAMPION_TAG = "soyops.was_champion"


def for_field(name: str, field: str | None) -> str:
    """A field has its own champion, candidate and history. A key is its own key."""
    return f"{name}-{field_key(field)}" if field else name


def report_path(root: Path, name: str, number: int) -> Path:
    """Of a workspace's own copy."""
    return root / "reports" / f"{name}-{number}.html"
