"""What applying a contract would change, and the most that it could cost."""

import json
import math
from collections.abc import Iterator, Mapping
from datetime import timedelta

from perdure.client.validation.preflight import CheckedContract
from perdure.config.schema import Config
from perdure.contracts.slots import Timetable
from perdure.core.clock import now
from perdure.policy.budget import MICRO
from perdure.providers.models import Model

_DAYS = 31
_LONGEST_VALUE = 60


def worst_month(checked: CheckedContract, config: Config) -> float | None:
    """The month's dollars if every slot spent its whole budget, or None if nothing bounds them."""
    contract, model = checked.contract, checked.model
    budget, trigger = contract.budget, contract.trigger
    if model is None or trigger.kind == "manual":
        return 0
    if not model.priced:
        return None
    each = _dollars(model, budget.usd, budget.tokens)
    if not model.worst_cost(1, 1):
        return 0
    if model.context_window and budget.model_calls is not None:
        fullest = model.worst_cost(model.context_window, model.max_output_tokens)
        each = min(each, budget.model_calls * fullest / MICRO)
    each *= contract.for_each.limit if contract.for_each else 1
    slots = Timetable(trigger, now()).most_in(timedelta(_DAYS)) if trigger.is_timed else math.inf
    bounds = [each and slots and each * min(slots, contract.stop.runs or math.inf)]
    for caps in (budget, config.budget):
        for cap, times in ((caps.per_day, _DAYS), (caps.per_month, 1)):
            if cap:
                bounds.append(times * _dollars(model, cap.usd, cap.tokens))
    return None if math.isinf(min(bounds)) else round(min(bounds), 4)


def differences(old: object, new: object, path: str = "") -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif old != new:
        before, after = (json.dumps(value, ensure_ascii=False) for value in (old, new))
        same = next(
            (n for n, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), None
        )
        start = max(0, (min(len(before), len(after)) if same is None else same) - 20)
        yield f"{path}: {_excerpt(before, start)} → {_excerpt(after, start)}"


def _dollars(model: Model, usd: float | None, tokens: int | None) -> float:
    dearest = model.worst_cost(tokens, 0) if tokens else 0, model.worst_cost(0, tokens or 0)
    return min(math.inf if usd is None else usd, max(dearest) / MICRO if tokens else math.inf)


def _excerpt(text: str, start: int) -> str:
    """From shortly before the first character that differs."""
    if len(text) <= _LONGEST_VALUE:
        return text
    end = start + _LONGEST_VALUE
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")
