"""An S3 bucket as a Place."""

import io
from collections.abc import Iterator
from functools import partial
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from statemachine.language.data import Json
from statemachine.tasks.aws.clients import Clients
from statemachine.tasks.items.places import CHANGED, DataError, text_argument

RANGE_BYTES = 4 << 20
RETRIES = 4


class Bucket:
    def __init__(self, clients: Clients, credentials: Json, arguments: Json) -> None:
        self._clients = clients
        self._credentials = credentials
        self._name = text_argument(arguments, "Bucket")
        self._arguments = arguments

    def uri(self, name: str) -> str:
        return f"s3://{self._name}/{name}".removesuffix("" if name else "/")

    def list(self, pattern: str, start: str) -> Iterator[tuple[str, Json]]:
        if self._name.endswith("--x-s3"):
            raise DataError(
                "a directory bucket lists its keys in no order, so a Map cannot go on from one; "
                "read a manifest, or use a general purpose bucket"
            )
        request = {"Prefix": pattern, **self._given("Delimiter")}
        # StartAfter leaves out the key that it names.
        if after := max(str(self._arguments.get("StartAfter", "")), start[:-1]):
            request["StartAfter"] = after
        while True:
            page = self.call("list_objects_v2", **request)
            for found in page.get("Contents", ()):
                if found["Key"] >= start:
                    yield found["Key"], _described(found)
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def open(self, name: str) -> tuple[io.RawIOBase, str]:
        version = self._given("VersionId") if name == self._arguments.get("Key") else {}
        stream = _Ranges(self, {"Key": name, **version})
        return stream, stream.etag

    def write(self, name: str, data: bytes) -> None:
        self.call("put_object", Key=name, Body=data)

    def call(self, method: str, **request: Any) -> Any:
        request |= self._given("ExpectedBucketOwner", "RequestPayer")
        try:
            # Reads, and writes of the same bytes, are safe to repeat; a Map has no way to ask.
            client = self._clients.get("s3", self._credentials, retries=RETRIES)
            send = partial(get_whole, client) if method == "get_object" else getattr(client, method)
            response = send(Bucket=self._name, **request)
        except ClientError as error:
            code = error.response["Error"].get("Code")
            if code == "InvalidRange":  # an empty object has no first byte
                return {"Body": b"", "ETag": "empty", "ContentRange": "bytes */0"}
            raise DataError(CHANGED if code == "PreconditionFailed" else str(error)) from None
        except BotoCoreError as error:
            raise DataError(str(error)) from None
        return response

    def _given(self, *names: str) -> dict[str, Json]:
        return {name: self._arguments[name] for name in names if name in self._arguments}


def get_whole(client: Any, retries: int = RETRIES, **request: Any) -> Any:
    """GetObject with its Body read. botocore's own retries end once the headers have come."""
    response = client.get_object(**request)
    try:
        return response | {"Body": response["Body"].read()}
    except BotoCoreError:
        if not retries:
            raise
        return get_whole(client, retries - 1, **request)


def _described(found: dict[str, Any]) -> Json:
    return {
        "Etag": found.get("ETag"),
        "Key": found["Key"],
        "LastModified": int(found["LastModified"].timestamp()),
        "Size": found["Size"],
        "StorageClass": found.get("StorageClass", "STANDARD"),
    }


class _Ranges(io.RawIOBase):
    """Reads an object a range at a time: S3 would drop a connection that waits for a slow Map."""

    def __init__(self, bucket: Bucket, request: dict[str, Json]) -> None:
        self._bucket = bucket
        self._request = request
        self._fetched = 0
        first = self._fetch()
        self.etag: str = first["ETag"]
        self._size = int(first.get("ContentRange", "").partition("/")[2] or self._fetched)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._range.readinto(buffer)
        if count or self._fetched >= self._size:
            return count
        if self._fetch(IfMatch=self.etag)["ETag"] != self.etag:
            raise DataError(CHANGED)
        return self._range.readinto(buffer)

    def _fetch(self, **condition: str) -> Any:
        span = f"bytes={self._fetched}-{self._fetched + RANGE_BYTES - 1}"
        response = self._bucket.call("get_object", Range=span, **self._request, **condition)
        self._range = io.BytesIO(response["Body"])
        self._fetched += len(response["Body"])
        return response
