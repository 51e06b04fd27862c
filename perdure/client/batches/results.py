"""A batch's results and scores. Field names are the JSON that users rely on."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import sqrt
from pathlib import Path
from statistics import fmean

from sqlmodel import Session

from perdure.activities.batch_step import CANCELLED, PASSING
from perdure.client.runs.views import UsageView, usage_view
from perdure.core.messages import JsonObject
from perdure.store import batches
from perdure.store.tables.batches import BatchInputRow, BatchRow

_Z = 1.96


@dataclass(frozen=True)
class RowResult:
    row: int
    line: int
    model: str | None
    repeat: int
    data: JsonObject
    status: str
    """A run's status, `invalid` or `not_started`."""
    passed: bool | None = None
    """None until it has a result."""
    report: str | None = None
    error: str | None = None
    run: str | None = None
    usage: UsageView | None = None
    seconds: float | None = None
    workspace: Path | None = None


@dataclass(frozen=True)
class ModelScore:
    model: str | None
    runs: int
    passed: int
    pass_rate: float
    interval: tuple[float, float]
    usd_per_run: float
    usd_per_pass: float | None
    unknown_usd_per_run: float
    steps: float
    seconds: float


def page(db: Session, batch: BatchRow, positions: range, folder: Path) -> list[RowResult]:
    found = {trial.position: run for trial, run in batches.trials(db, batch.id, positions)}
    results = []
    for position in positions:
        at = batches.coordinates(batch, position)
        row, run = db.get_one(BatchInputRow, (batch.id, at.row)), found.get(position)
        head = at.row + 1, row.line, batch.models[at.model]["model"], at.repeat + 1, row.data
        if row.error:
            results.append(RowResult(*head, "invalid", passed=False, error=row.error))
        elif run is None:
            results.append(RowResult(*head, "not_started", error=batch.reason))
        else:
            ended = None if run.reason == CANCELLED else run.ended_at
            results.append(
                RowResult(
                    *head,
                    run.status,
                    passed=run.status in PASSING if ended else None,
                    report=run.report,
                    error=None if run.status in PASSING else run.reason,
                    run=run.id,
                    usage=usage_view(run),
                    seconds=(ended - run.created_at).total_seconds() if ended else None,
                    workspace=folder / run.id,
                )
            )
    return results


def scores(results: Iterable[RowResult]) -> list[ModelScore]:
    """Each model's score over the runs that have ended. Invalid rows are not counted."""
    sums: dict[str | None, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    tried: dict[str | None, Counter[int]] = defaultdict(Counter)
    passed: dict[str | None, Counter[int]] = defaultdict(Counter)
    for each in results:
        if each.usage and each.passed is not None:
            tried[each.model][each.row] += 1
            passed[each.model][each.row] += each.passed
            sums[each.model]["usd"] += each.usage.usd
            sums[each.model]["unknown_usd"] += each.usage.unknown_usd
            sums[each.model]["steps"] += each.usage.model_calls
            sums[each.model]["seconds"] += each.seconds or 0
    found = []
    for model, total in sums.items():
        runs, passes = tried[model].total(), passed[model].total()
        rows = [(passed[model][row], count) for row, count in tried[model].items()]
        found.append(
            ModelScore(
                model=model,
                runs=runs,
                passed=passes,
                pass_rate=passes / runs,
                interval=interval(rows),
                usd_per_run=total["usd"] / runs,
                usd_per_pass=total["usd"] / passes if passes else None,
                unknown_usd_per_run=total["unknown_usd"] / runs,
                steps=total["steps"] / runs,
                seconds=total["seconds"] / runs,
            )
        )
    return found


def interval(rows: list[tuple[int, int]]) -> tuple[float, float]:
    """The 95% Wilson interval of the pass rate, from each row's passes and runs.

    Repeats of a row tend to agree, so they count only as far as the rows' rates are alike.
    """
    runs = sum(count for _, count in rows)
    rate, size = sum(passes for passes, _ in rows) / runs, float(runs)
    if len(rows) > 1:
        spread = fmean((passes / count - rate) ** 2 for passes, count in rows)
        if rate in (0, 1):
            size = len(rows)
        elif spread:
            size = min(max(len(rows) * rate * (1 - rate) / spread, len(rows)), runs)
    middle = rate + _Z**2 / (2 * size)
    half = _Z * sqrt(rate * (1 - rate) / size + _Z**2 / (4 * size**2))
    scale = 1 + _Z**2 / size
    return max((middle - half) / scale, 0), min((middle + half) / scale, 1)
