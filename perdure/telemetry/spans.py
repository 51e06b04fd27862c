"""Spans whose place in a trace follows from ids in the store.

So any worker, after any restart, adds to the same trace, and no context travels in a payload. An
agent's span is made when it ends, under the id that its children have named as their parent.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from perdure.core.clock import now
from perdure.core.ids import derived_id

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter


@dataclass
class Span:
    name: str
    run_id: str
    parent: str | None
    """The transcript of the agent under which it happens. None for the run's own span."""
    attributes: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    """A kind of error, and never its text, which may quote content."""
    agent: str | None = None
    """For an agent's own span, its transcript id."""
    is_client: bool = False
    began: datetime = field(default_factory=now)


@dataclass(frozen=True)
class _Tracing:
    provider: TracerProvider
    store_uuid: str
    with_content: bool


_tracing: _Tracing | None = None
_next_ids: ContextVar[tuple[int, int | None]] = ContextVar("next_ids")


def is_on() -> bool:
    return _tracing is not None


def wants_content() -> bool:
    return _tracing is not None and _tracing.with_content


@contextmanager
def sent_to(exporter: SpanExporter, store_uuid: str, with_content: bool) -> Iterator[None]:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

    class Ids(RandomIdGenerator):
        def generate_trace_id(self) -> int:
            return _next_ids.get()[0]

        def generate_span_id(self) -> int:
            return _next_ids.get()[1] or super().generate_span_id()

    global _tracing
    # Not the global provider, or the SDKs of models and of MCP would add spans with content.
    provider = TracerProvider(id_generator=Ids(), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    _tracing = _Tracing(provider, store_uuid, with_content)
    try:
        yield
    finally:
        _tracing = None
        provider.shutdown()


@contextmanager
def timed(
    name: str, run_id: str, parent: str | None, attributes: Mapping[str, Any]
) -> Iterator[Span]:
    span = Span(name, run_id, parent, {**attributes})
    try:
        yield span
    except BaseException as error:
        span.error = span.error or type(error).__name__
        raise
    finally:
        end(span)


def end(span: Span, at: datetime | None = None) -> None:
    if (tracing := _tracing) is None:
        return
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.sdk.trace.sampling import Decision

    def id_of(*parts: object) -> int:
        return int(derived_id(tracing.store_uuid, span.run_id, *parts), 16)

    trace_id, context = id_of("high") << 64 | id_of("low"), Context()
    if span.parent:
        # The sampler decides by the trace's id, so each process comes to the same answer.
        decision = tracing.provider.sampler.should_sample(context, trace_id, "").decision
        flags = trace.TraceFlags(decision is Decision.RECORD_AND_SAMPLE)
        parent = trace.SpanContext(trace_id, id_of("agent", span.parent), False, flags)
        context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
    attributes = {"perdure.run.id": span.run_id, "error.type": span.error, **span.attributes}
    _next_ids.set((trace_id, id_of("agent", span.agent) if span.agent else None))
    made = tracing.provider.get_tracer("perdure").start_span(
        span.name,
        context,
        trace.SpanKind.CLIENT if span.is_client else trace.SpanKind.INTERNAL,
        {name: value for name, value in attributes.items() if value is not None},
        start_time=_nanoseconds(span.began),
    )
    if span.error:
        made.set_status(trace.StatusCode.ERROR)
    made.end(_nanoseconds(at or now()))


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000
