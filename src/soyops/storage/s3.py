"""A store in an S3 bucket. The endpoint and credentials are boto3's usual ones."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from soyops.storage.base import Entry, Store

LEASE_SECONDS = 30.0
_CONFIG = Config(connect_timeout=5, read_timeout=30, retries={"total_max_attempts": 3}, max_pool_connections=20)
_CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class S3Error(OSError):
    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class S3Store(Store):
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._bucket, _, self._prefix = f"{self.url}/".removeprefix("s3://").partition("/")
        with self._explained():
            self._client = boto3.Session().client("s3", config=_CONFIG)

    def read(self, key: str) -> bytes | None:
        return found[0] if (found := self.read_tagged(key)) else None

    def read_tagged(self, key: str) -> tuple[bytes, str] | None:
        with self._explained(passing=("NoSuchKey",)):
            found = self._client.get_object(**self._place(key))
            return found["Body"].read(), found["ETag"]
        return None

    def write(self, key: str, content: bytes) -> None:
        with self._explained():
            self._client.put_object(**self._place(key), Body=content)

    def write_if(self, key: str, content: bytes, tag: str | None) -> str | None:
        """If the object has that ETag or, for None, does not exist. Returns the new one."""
        condition = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        with self._explained(passing=_CONDITION_FAILED):
            return self._client.put_object(**self._place(key), Body=content, **condition)["ETag"]
        return None

    def create(self, key: str, content: bytes) -> bool:
        return self.write_if(key, content, None) is not None

    def delete(self, key: str) -> None:
        with self._explained():
            self._client.delete_object(**self._place(key))

    def list(self, folder: str) -> dict[str, Entry]:
        prefix = self._prefix + (f"{folder}/" if folder else "")
        with self._explained():
            return {
                one["Key"].removeprefix(prefix): Entry(one["Size"], one["LastModified"].timestamp())
                for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix)
                for one in page.get("Contents", ())
            }

    def tag(self, key: str) -> str | None:
        """The object's ETag, without reading it."""
        with self._explained(passing=("404",)):
            return self._client.head_object(**self._place(key))["ETag"]
        return None

    def lock(self, name: str) -> "Lease":
        return Lease(self, f"locks/{name}")

    def _place(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    @contextmanager
    def _explained(self, passing: tuple[str, ...] = ()) -> Iterator[None]:
        """Only the error's code is told, since a server's message may quote the access key."""
        try:
            yield
        except (ClientError, BotoCoreError) as error:
            code = error.response["Error"].get("Code", "") if isinstance(error, ClientError) else type(error).__name__
            if code not in passing:
                raise S3Error(f"{self.url} cannot be used ({code}). `soyops doctor` says what to fix.", code) from None


class Lease:
    """A lock by conditional writes. Its holder keeps rewriting it, so one that stands still is a dead holder's."""

    def __init__(self, store: S3Store, key: str) -> None:
        self._store, self._key = store, key
        self._threads, self._depth = threading.RLock(), 0
        self._tag: str | None = None
        self._renewed = 0.0

    def __enter__(self) -> None:
        self._threads.acquire()
        try:
            if not self._depth:
                self._take()
        except BaseException:
            self._threads.release()
            raise
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        try:
            if not self._depth:
                self._released.set()
                self._renewer.join()
                if not self._release():
                    raise OSError(f"The lock in {self._store.url} lapsed while it was held. Run the command again.")
        finally:
            self._threads.release()

    def _release(self) -> bool:
        """Whether it was held to the end."""
        try:
            return bool(self._tag and self._store.write_if(self._key, b"", self._tag))
        except OSError:  # it will lapse
            return time.monotonic() - self._renewed < LEASE_SECONDS

    def _take(self) -> None:
        seen, since = None, time.monotonic()
        while True:
            holder, tag = self._store.read_tagged(self._key) or (b"", None)
            if tag != seen:
                seen, since = tag, time.monotonic()
            is_free = not holder or time.monotonic() - since > LEASE_SECONDS
            if is_free and (taken := self._store.write_if(self._key, uuid.uuid4().bytes, tag)):
                break
            time.sleep(0.2)
        self._tag, self._released, self._renewed = taken, threading.Event(), time.monotonic()
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        self._renewer.start()

    def _renew(self) -> None:
        while self._tag and not self._released.wait(LEASE_SECONDS / 6):
            with suppress(OSError):
                self._tag = self._store.write_if(self._key, uuid.uuid4().bytes, self._tag)
                self._renewed = time.monotonic()
