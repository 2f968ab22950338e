"""One OTLP request of encoded spans, over HTTP or gRPC.

The SDK's exporters take only span objects, and do not say why a request failed.
"""

import gzip
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import requests
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.util.re import parse_env_headers
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from statemachine import otel

Fault = Literal["size", "content", "busy", "settings"]

_HTTP_FAULTS: dict[int, Fault] = {400: "content", 413: "size", 422: "content"}
_HTTP_FAULTS |= dict.fromkeys((429, 502, 503, 504), "busy")
_GRPC_FAULTS: dict[str, Fault] = {"INVALID_ARGUMENT": "content"}
_GRPC_FAULTS |= dict.fromkeys(("UNAVAILABLE", "RESOURCE_EXHAUSTED", "ABORTED"), "busy")
_PACKERS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}


class Refusal(Exception):
    def __init__(self, what: str, fault: Fault, retry_after: float = 0) -> None:
        super().__init__(f"the collector {what}")
        self.fault, self.retry_after = fault, retry_after


Post = Callable[[bytes], int]  # returns how many spans were rejected of a request that was taken


class _Settings(NamedTuple):
    headers: dict[str, str]
    compression: str
    timeout: float
    authority: str
    certificate: str
    key: str


def connect() -> Post:
    timeout = 10.0
    with suppress(ValueError):
        timeout = float(_setting("TIMEOUT"))
    settings = _Settings(
        dict(parse_env_headers(_setting("HEADERS"), liberal=True)),
        _setting("COMPRESSION").lower(),
        timeout,
        *map(_setting, ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")),
    )
    return (_by_grpc if otel.protocol("TRACES") == "grpc" else _by_http)(settings)


def _setting(name: str) -> str:
    return otel.setting("TRACES", name)


def _rejected(answer: bytes) -> int:
    with suppress(DecodeError):
        return int(ExportTraceServiceResponse.FromString(answer).partial_success.rejected_spans)
    return 0


def _by_http(settings: _Settings) -> Post:
    url, session = otel.traces_url(), requests.Session()
    session.headers.update({"Content-Type": "application/x-protobuf", **settings.headers})
    if pack := _PACKERS.get(settings.compression):
        session.headers["Content-Encoding"] = settings.compression
    if settings.certificate:
        session.cert = (settings.certificate, settings.key or settings.certificate)

    def post(request: bytes) -> int:
        try:
            response = session.post(
                url,
                pack(request) if pack else request,
                timeout=settings.timeout,
                verify=settings.authority or True,
                allow_redirects=False,  # most become a GET, whose 200 would pass for delivery
            )
        except requests.RequestException as error:
            fault: Fault = "busy" if type(error) is requests.ConnectionError else "settings"
            raise Refusal(f"did not answer ({type(error).__name__})", fault) from None
        if (status := response.status_code) < 300:
            return _rejected(response.content)
        after = 0.0
        with suppress(InvalidHeader):
            after = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
        raise Refusal(
            f"answered {status} {response.reason}", _HTTP_FAULTS.get(status, "settings"), after
        )

    return post


def _by_grpc(settings: _Settings) -> Post:
    import grpc  # type: ignore[import-untyped]

    endpoint = _setting("ENDPOINT")
    url, insecure = urlsplit(endpoint), _setting("INSECURE").lower()
    target = url.netloc or endpoint
    options = [("grpc.max_reconnect_backoff_ms", 2000)]  # by default, two minutes
    packings = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
    compression = packings.get(settings.compression)
    if url.scheme != "https" and (insecure == "true" if insecure else url.scheme == "http"):
        channel = grpc.insecure_channel(target, options, compression)
    else:
        files = settings.authority, settings.key, settings.certificate
        trust = grpc.ssl_channel_credentials(*(Path(f).read_bytes() if f else None for f in files))
        channel = grpc.secure_channel(target, trust, options, compression)
    export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
    metadata = tuple(settings.headers.items())

    def post(request: bytes) -> int:
        try:
            return _rejected(export(request, metadata=metadata, timeout=settings.timeout))
        except grpc.RpcError as error:
            code, details = error.code().name, error.details() or ""
            too_large = code == "RESOURCE_EXHAUSTED" and "larger than" in details
            fault = "size" if too_large else _GRPC_FAULTS.get(code, "settings")
            raise Refusal(f"gave {code} ({details[:200]})", fault) from None

    return post
