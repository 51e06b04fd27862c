"""What is counted as it happens, and what is read from the store at each export."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from typing import TYPE_CHECKING, Any

from sqlmodel import col, func, select

from perdure.core.errors import PerdureError
from perdure.core.states import ApprovalState, EffectState, RunStatus
from perdure.store.database import Store
from perdure.store.tables import ApprovalRow, EffectRow, RunRow

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics.export import MetricExporter

_SECONDS = [0.01 * 2**n for n in range(20)]
_TOKENS = [4.0**n for n in range(14)]


class Metric(Enum):
    """A name, a unit, and for a histogram its buckets."""

    RUNS = "perdure.runs", "{run}", None
    SPEND = "perdure.spend", "USD", None
    UNKNOWN_SPEND = "perdure.spend.unknown", "USD", None
    LATENESS = "perdure.run.lateness", "s", _SECONDS
    TOKENS = "gen_ai.client.token.usage", "{token}", _TOKENS
    DURATION = "gen_ai.client.operation.duration", "s", _SECONDS


_GAUGES = {
    "perdure.runs.open": (RunRow, col(RunRow.status).in_([RunStatus.RUNNING, RunStatus.WAITING])),
    "perdure.approvals.waiting": (ApprovalRow, col(ApprovalRow.state) == ApprovalState.PENDING),
    "perdure.effects.in_doubt": (EffectRow, col(EffectRow.state) == EffectState.IN_DOUBT),
}
_recorders: dict[Metric, Callable[[float, Mapping[str, str]], None]] = {}


def is_on() -> bool:
    return bool(_recorders)


def record(metric: Metric, value: float, attributes: Mapping[str, str | None]) -> None:
    if recorder := _recorders.get(metric):
        recorder(value, {name: str(text) for name, text in attributes.items() if text})


@contextmanager
def sent_to(exporter: MetricExporter, store: Store) -> Iterator[None]:
    from opentelemetry.metrics import Observation
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    def counting(table: Any, where: Any) -> Callable[[object], list[Observation]]:
        def observe(_: object) -> list[Observation]:
            query = select(func.count()).select_from(table).where(where)
            with suppress(PerdureError):
                return [Observation(store.read_now(lambda db: db.exec(query).one()))]
            return []

        return observe

    provider = MeterProvider([PeriodicExportingMetricReader(exporter)], shutdown_on_exit=False)
    meter = provider.get_meter("perdure")
    for metric in Metric:
        name, unit, buckets = metric.value
        _recorders[metric] = (
            meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets).record
            if buckets
            else meter.create_counter(name, unit).add
        )
    for name, (table, where) in _GAUGES.items():
        meter.create_observable_gauge(name, [counting(table, where)])
    try:
        yield
    finally:
        _recorders.clear()
        provider.shutdown()
