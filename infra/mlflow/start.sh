#!/bin/sh
# MLflow with logins, on the PostgreSQL that PGHOST, PGUSER and PGPASSWORD name. No password enters a file or a command.
set -eu
: "${PGHOST:?}" "${PGPASSWORD:?}" "${MLFLOW_AUTH_ADMIN_PASSWORD:?}" "${MLFLOW_FLASK_SERVER_SECRET_KEY:?}"
database="postgresql+psycopg2:///${PGDATABASE:-mlflow}"
MLFLOW_AUTH_CONFIG_PATH=$(mktemp)
# Without the cache, every request spends 0.3 s on hashing the password.
cat > "$MLFLOW_AUTH_CONFIG_PATH" <<END
[mlflow]
default_permission = READ
database_uri = $database
admin_username = admin
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
auth_cache_ttl_seconds = 60
END
export MLFLOW_AUTH_CONFIG_PATH MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
exec mlflow server --app-name basic-auth --backend-store-uri "$database" --workers 1 --no-serve-artifacts \
  --default-artifact-root "${SOYOPS_STORAGE:?}/artifacts" "$@"
