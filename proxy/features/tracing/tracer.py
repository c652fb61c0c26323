"""Exports spans with OpenTelemetry, which is an extra and is imported only if the environment asks for it."""

import importlib
import logging
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter
    from opentelemetry.trace import Span

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT = 3.0
"""The seconds that a shutdown waits for the last export."""
_EXPORTERS = {
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "grpc": "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
}

Attributes = Mapping[str, str | int | float | bool | None]


def from_environment(environ: Mapping[str, str]) -> "Tracer | None":
    """Returns a tracer if the OTEL_* variables ask for one, or else None.

    Under `sidegate run` the variables may be meant for the product, so a bad one is only a warning.
    """

    def setting(name: str) -> str:
        return environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or environ.get(
            f"OTEL_EXPORTER_OTLP_{name}", ""
        )

    named = environ.get("OTEL_TRACES_EXPORTER", "").replace(" ", "").lower()
    is_wanted = "otlp" in named.split(",") if named else bool(setting("ENDPOINT"))
    if not is_wanted or environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    if (module := _EXPORTERS.get(setting("PROTOCOL").strip() or "http/protobuf")) is None:
        log.warning("No spans are sent: set OTEL_EXPORTER_OTLP_PROTOCOL to %s.", " or ".join(_EXPORTERS))
        return None
    logging.getLogger("opentelemetry.util.re").addFilter(_without_the_header)
    try:
        return Tracer(importlib.import_module(module).OTLPSpanExporter())
    except ImportError:
        log.warning("No spans are sent: OTEL_* asks for them, and Sidegate's extra `otel` is not installed.")
    except Exception as error:  # The error's text may quote a header's secret.
        log.warning("No spans are sent: an OTEL_* variable is not valid (%s).", type(error).__name__)
    return None


def _without_the_header(record: logging.LogRecord) -> bool:
    """Rewrites the library's warning about a malformed header, which would quote a token."""
    record.msg, record.args = "A header in OTEL_* is ignored: write name=value, with spaces as %20.", ()
    return True


class Tracer:
    """Starts and ends spans, and exports them in batches from a background thread."""

    def __init__(self, exporter: "SpanExporter") -> None:
        from opentelemetry import trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "sidegate"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("sidegate")
        self._headers = TraceContextTextMapPropagator()
        self._api = trace

    def begin_serving(self, traceparent: str, started_ns: int) -> "Span":
        """Starts the server span of a call.

        It ignores `tracestate`, which may hold anything and is forwarded to the upstream unchanged.
        """
        parent = self._headers.extract({"traceparent": traceparent})
        return self._tracer.start_span("", parent, self._api.SpanKind.SERVER, start_time=started_ns)

    def begin_sending(self, parent: "Span") -> "Span":
        """Starts the client span of a request to an upstream."""
        return self._tracer.start_span("", self._api.set_span_in_context(parent), self._api.SpanKind.CLIENT)

    def headers_of(self, span: "Span") -> dict[str, str]:
        headers: dict[str, str] = {}
        self._headers.inject(headers, self._api.set_span_in_context(span))
        return headers

    def end(self, span: "Span", name: str, attributes: Attributes, ended_ns: int) -> None:
        span.update_name(name)
        span.set_attributes({key: value for key, value in attributes.items() if value not in (None, "")})
        if attributes.get("error.type"):
            span.set_status(self._api.StatusCode.ERROR)
        span.end(ended_ns)

    def close(self) -> None:
        """Exports the remaining spans. It blocks, but only briefly if the receiver is down."""
        last = threading.Thread(target=self._provider.shutdown, daemon=True)
        last.start()
        last.join(SHUTDOWN_TIMEOUT)
