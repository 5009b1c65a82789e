"""Keeping secrets out of messages and logs."""

import os
import re

# What a task needs to reach the shared services. On a cluster they come from a Secret.
TASK_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "MLFLOW_TRACKING_URI",
    "MLFLOW_TRACKING_USERNAME",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
)
_SECRET_NAME = re.compile(r"(AWS|MLFLOW|SOYOPS|HF|PG)\w*(SECRET|PASSWORD|TOKEN|KEY|KEY_ID|COOKIES?)")
_SHORTEST = 8  # a shorter one would blot out ordinary words


def without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST and _SECRET_NAME.fullmatch(name):
            text = text.replace(value, "***")
    return re.sub(r"://[^/\s]*@", "://", text)
