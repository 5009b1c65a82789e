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
_CONFIG = Config(connect_timeout=5, read_timeout=30, retries={"total_max_attempts": 3}, max_pool_connections=32)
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
        place, mark = self._place(key), uuid.uuid4().hex
        with self._explained(passing=(*_CONDITION_FAILED, "404")):
            try:
                return self._client.put_object(**place, Body=content, Metadata={"write": mark}, **condition)["ETag"]
            except ClientError as error:
                # boto3 sends a write again if its reply is lost, and the first may be what fails the condition.
                if error.response["ResponseMetadata"].get("RetryAttempts"):
                    found = self._client.head_object(**place)
                    if mark in found["Metadata"].values():
                        return found["ETag"]
                raise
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
        self._holder, self._renewed = b"", 0.0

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
        """Whether it was held to the end. Nobody takes it within a lease, even if this write's outcome is unknown."""
        with suppress(OSError):  # it will lapse
            if self._rewrite(b""):
                return True
        return bool(self._tag) and time.time() - self._renewed < LEASE_SECONDS  # a clock that runs on during sleep

    def _take(self) -> None:
        seen, since, self._holder = None, time.monotonic(), uuid.uuid4().bytes
        while True:
            holder, tag = self._store.read_tagged(self._key) or (b"", None)
            if tag != seen:
                seen, since = tag, time.monotonic()
            is_free, sent = not holder or time.monotonic() - since > LEASE_SECONDS, time.time()
            if is_free and (taken := self._store.write_if(self._key, self._holder, tag)):
                break
            time.sleep(0.2)
        self._tag, self._released, self._renewed = taken, threading.Event(), sent
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        self._renewer.start()

    def _renew(self) -> None:
        while self._tag and not self._released.wait(LEASE_SECONDS / 6):
            with suppress(OSError):
                sent = time.time()
                self._tag, self._renewed = self._rewrite(self._holder + uuid.uuid4().bytes), sent

    def _rewrite(self, content: bytes) -> str | None:
        """The new ETag, or None if the lock is another's. A renewal that seemed to fail may have changed the ETag."""
        if not self._tag:
            return None
        if written := self._store.write_if(self._key, content, self._tag):
            return written
        holder, tag = self._store.read_tagged(self._key) or (b"", None)
        return self._store.write_if(self._key, content, tag) if holder.startswith(self._holder) else None
