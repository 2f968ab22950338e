"""What the standard OTEL_* variables ask for, for the server and its workers alike.

Nothing here imports the SDK until it is needed.
"""

import os
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

from statemachine.extras import missing

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

Signal = Literal["TRACES", "METRICS"]

_PACKAGES = {
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http",
    "grpc": "opentelemetry.exporter.otlp.proto.grpc",
}


def setting(signal: Signal, name: str) -> str:
    names = (f"OTEL_EXPORTER_OTLP_{signal}_{name}", f"OTEL_EXPORTER_OTLP_{name}")
    return next(filter(None, (os.environ.get(each, "").strip() for each in names)), "")


def traces_url() -> str:
    own = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip()
    return own or setting("TRACES", "ENDPOINT").removesuffix("/") + "/v1/traces"


def wanted(signal: Signal) -> bool:
    exporters = os.environ.get(f"OTEL_{signal}_EXPORTER", "").strip().lower() or "otlp"
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    return bool(setting(signal, "ENDPOINT")) and "otlp" in exporters and not disabled


def protocol(signal: Signal) -> str:
    return setting(signal, "PROTOCOL").lower() or "http/protobuf"


def obstacle(signal: Signal) -> str | None:
    """Why a signal cannot be exported as it is set up."""
    chosen = protocol(signal)
    if chosen not in _PACKAGES:
        return f"OTEL_EXPORTER_OTLP_PROTOCOL is {chosen!r}; set it to {' or '.join(_PACKAGES)}"
    is_url = setting(signal, "ENDPOINT").lower().startswith(("http://", "https://"))
    if chosen != "grpc" and not is_url:
        return "OTEL_EXPORTER_OTLP_ENDPOINT is not a URL; write it like http://localhost:4318"
    with suppress(ImportError):
        if find_spec(_PACKAGES[chosen]):
            return None
    return f"gRPC needs {missing('grpc')}"


def exported(signal: Signal) -> bool:
    return wanted(signal) and obstacle(signal) is None


def exporter(signal: Signal) -> Any:
    """The SDK's, which reads the endpoint, headers, certificates, compression and timeout."""
    package = _PACKAGES[protocol(signal)]
    if signal == "TRACES":
        return import_module(f"{package}.trace_exporter").OTLPSpanExporter()
    return import_module(f"{package}.metric_exporter").OTLPMetricExporter()


def resource() -> "Resource":
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource

    found = Resource.create()
    if str(found.attributes[SERVICE_NAME]).startswith("unknown_service"):
        return found.merge(Resource({SERVICE_NAME: "statemachine"}))
    return found
