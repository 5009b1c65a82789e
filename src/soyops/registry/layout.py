"""The names under which SoyOps keeps things in MLflow."""

DATABASE_FILE = "mlflow.db"
LOCATION_FILE = "location"  # where the workspace was when its registry was last opened
BUNDLE_IN_MODEL = "data/bundle"
REPORT_FILE = "report.html"

CHAMPION = "champion"
CANDIDATE = "candidate"
HISTORY_TAG = "soyops.champions"

BUNDLE_TAG = "soyops.bundle"
DATA_TAG = "soyops.data"
VERDICT_TAG = "soyops.verdict"
METRICS_TAG = "soyops.metrics"
GATE_TAG = "soyops.gate"
OVERRIDE_TAG = "soyops.override"
REJECTED_TAG = "soyops.rejected"
REFUSED_TAG = "soyops.refused"
SHADOW_TAG = "soyops.shadow"
WAS_CHAMPION_TAG = "soyops.was_champion"
