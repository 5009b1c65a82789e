"""Letting GDAL read from S3 with the endpoint and the login that the rest of SoyOps uses."""

from typing import Any
from urllib.parse import urlsplit

from rasterio.session import AWSSession

from soyops.core.errors import InputError, optional_library

_OPTIONS = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_HTTP_MAX_RETRY": 3, "GDAL_HTTP_TIMEOUT": 120}


def s3_access(url: str) -> tuple[str, dict[str, Any]]:
    """The object's ETag, and the options for `rasterio.Env`. A wrong name or login is refused before GDAL tries."""
    session = optional_library("boto3").Session()
    from soyops.storage.s3 import S3Store

    folder, _, name = url.rpartition("/")
    if not (tag := S3Store(folder).tag(name)):
        raise InputError(f"{url} does not exist. Check the path.")
    endpoint = urlsplit(session.client("s3").meta.endpoint_url)
    if endpoint.netloc.endswith(".amazonaws.com"):
        return tag, {**_OPTIONS, "session": AWSSession(session)}
    login = AWSSession(session, endpoint_url=endpoint.netloc + endpoint.path.rstrip("/"))
    return tag, {**_OPTIONS, "session": login, "AWS_HTTPS": endpoint.scheme == "https", "AWS_VIRTUAL_HOSTING": False}
