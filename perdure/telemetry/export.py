"""Sets OpenTelemetry up from its own variables. With no endpoint, the SDK is never imported."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from perdure.config import outbound
from perdure.config.settings import Settings
from perdure.core import optional_libraries
from perdure.core.errors import UsageError
from perdure.store.database import Store
from perdure.telemetry import metrics, spans

_PROTOCOLS = {"http/protobuf": "http", "grpc": "grpc"}
_EXPORTERS = {
    "TRACES": "trace_exporter.OTLPSpanExporter",
    "METRICS": "metric_exporter.OTLPMetricExporter",
}
_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
# A killed worker loses what it has not sent, and the SDK would hold spans for five seconds.
_DEFAULTS = {"OTEL_BSP_SCHEDULE_DELAY": "500", "OTEL_SERVICE_NAME": "perdure"}


def wanted(settings: Settings) -> dict[str, str]:
    """The exporter's package for each signal that is to be sent. Raises UsageError."""
    if _is_true(settings.get("OTEL_SDK_DISABLED")):
        return {}
    packages = {}
    for signal in _EXPORTERS:
        exporter = settings.get(f"OTEL_{signal}_EXPORTER")
        if exporter == "none" or not (exporter or _option(settings, signal, "ENDPOINT")):
            continue
        if exporter not in (None, "otlp"):
            raise UsageError(f"OTEL_{signal}_EXPORTER must be `otlp` or `none`.")
        if not (
            protocol := _PROTOCOLS.get(_option(settings, signal, "PROTOCOL") or "http/protobuf")
        ):
            raise UsageError("OTEL_EXPORTER_OTLP_PROTOCOL must be `http/protobuf` or `grpc`.")
        packages[signal] = f"opentelemetry.exporter.otlp.proto.{protocol}"
        if find_spec(packages[signal]) is None:
            fix = optional_libraries.note_missing("otlp-grpc")
            raise UsageError("OTLP over gRPC needs the `otlp-grpc` extra.", fix)
    return packages


@contextmanager
def running(settings: Settings, store: Store) -> Iterator[None]:
    """Exports telemetry for the life of a worker or a gateway, and flushes it on exit."""
    with ExitStack() as stack:
        if packages := wanted(settings):
            stored = {k: v for k, v in settings.dotenv().items() if k.startswith("OTEL_")}
            for name, value in (_DEFAULTS | stored).items():
                os.environ.setdefault(name, value)
        if "TRACES" in packages:
            with_content = (settings.get(_CONTENT) or "").lower() in (
                "true",
                "span_only",
                "span_and_event",
            )
            stack.enter_context(
                spans.sent_to(_exporter(settings, packages, "TRACES"), store.uuid, with_content)
            )
        if "METRICS" in packages:
            stack.enter_context(metrics.sent_to(_exporter(settings, packages, "METRICS"), store))
        yield


def _exporter(settings: Settings, packages: Mapping[str, str], signal: str) -> Any:
    module, name = _EXPORTERS[signal].split(".")
    kind = getattr(import_module(f"{packages[signal]}.{module}"), name)
    endpoint = _option(settings, signal, "ENDPOINT") or "localhost"
    try:
        url = endpoint if "://" in endpoint else f"https://{endpoint}"
        proxy = outbound.proxies(settings).for_url(url)
    except (OSError, ValueError) as error:
        raise UsageError(f"Telemetry cannot be sent: {error}.") from None
    trusted = settings.variables() | outbound.variables(settings)
    bundle = trusted.get("REQUESTS_CA_BUNDLE") or trusted.get("SSL_CERT_FILE")
    if packages[signal].endswith("grpc"):
        if bundle:
            os.environ.setdefault("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", bundle)
        if proxy and proxy.scheme == "http":
            return kind(channel_options=(("grpc.http_proxy", proxy.url),))
        return kind(channel_options=(("grpc.enable_http_proxy", 0),))
    import requests

    session = requests.Session()
    session.trust_env, session.proxies = False, {"all": proxy.url} if proxy else {}
    bundle = _option(settings, signal, "CERTIFICATE") or bundle
    return kind(session=session, certificate_file=bundle)


def _option(settings: Settings, signal: str, name: str) -> str | None:
    return settings.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or settings.get(
        f"OTEL_EXPORTER_OTLP_{name}"
    )


def _is_true(value: str | None) -> bool:
    return (value or "").lower() == "true"
