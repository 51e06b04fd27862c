"""A run's spend beside its budget."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from perdure.client.runs.views import RunView
from perdure.core.durations import format_duration, parse_duration
from perdure.core.ids import RunId
from perdure.core.money import adding_up
from perdure.gateway.web.wording import dollars


@dataclass(frozen=True)
class Meter:
    label: str
    used: str
    cap: str | None
    percent: float


def meters(run: RunView, seconds: float) -> list[Meter]:
    """A run with items has no caps here, since each item has the whole budget."""
    usage, time = run.usage, parse_duration(run.budget["time"]).total_seconds()
    caps = {} if run.items else run.budget | {"time": time}

    def meter(label: str, name: str, used: float, shown: Callable[[float], str]) -> Meter:
        if (cap := caps.get(name)) is None:
            return Meter(label, shown(used), None, 0)
        return Meter(label, shown(used), shown(cap), min(round(100 * used / (cap or 1), 1), 100))

    def cost(usd: float) -> str:
        return costs(run)[run.id] if run.items else dollars(usd)

    return [
        meter("Cost, about" if usage.estimated else "Cost", "usd", usage.usd, cost),
        meter("Tokens", "tokens", usage.input_tokens + usage.output_tokens, "{:,}".format),
        meter("Model calls", "model_calls", usage.model_calls, "{:,}".format),
        meter("Tool calls", "tool_calls", usage.tool_calls, "{:,}".format),
        meter("Time", "time", seconds, _duration),
    ]


def costs(run: RunView) -> dict[RunId, str]:
    """By run: each item's cost, and the total that those which have ended add up to."""
    ended = {each.run: each.usd for each in run.items if not each.status.is_open}
    own = max(run.usage.usd - sum(ended.values()), 0)
    (*rows, _), total = adding_up([*ended.values(), own])
    so_far = {each.run: dollars(each.usd) for each in run.items if each.status.is_open}
    return so_far | dict(zip(ended, rows, strict=True)) | {run.id: total}


def _duration(seconds: float) -> str:
    return format_duration(timedelta(seconds=round(seconds)))
