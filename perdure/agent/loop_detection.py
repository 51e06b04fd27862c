"""Stops a model that keeps repeating itself, long before the budget would."""

import json
from collections.abc import Sequence

from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import derived_id
from perdure.core.messages import ToolCall

WINDOW = 40
"""How many of the latest results are compared."""

MISTAKE = "mistake"
"""The fingerprint of a call that names no tool, or whose arguments are invalid."""

_WARN_AT = 3
_STOP_AT = 5

WARNING = (
    "[You keep making this call and getting this result. Do something else or finish, "
    "or the run will be stopped.]"
)


def fingerprint(call: ToolCall, result: str) -> str:
    return derived_id(call.name, json.dumps(call.arguments, sort_keys=True), result)


def needs_warning(marks: Sequence[tuple[int, str]], tool: str) -> bool:
    """Whether to warn the model of its latest result. Raises RunFailure when it is time to stop.

    Each of `marks` is a step and a result's fingerprint. Steps are counted and not calls, since the
    model learns of a mistake only after a whole reply.
    """
    latest = marks[-1][1]
    steps = len({step for step, mark in _since_progress(marks) if mark == latest})
    if steps >= _STOP_AT and latest == MISTAKE:
        raise RunFailure(Layer.AGENT, f"The model made invalid tool calls {steps} times in a row.")
    if steps >= _STOP_AT:
        looped = f"The model repeated one call of {tool}, with one result, {steps} times."
        raise RunFailure(Layer.AGENT, looped)
    return steps >= _WARN_AT and latest != MISTAKE


def _since_progress(marks: Sequence[tuple[int, str]]) -> Sequence[tuple[int, str]]:
    """The results since the latest new one. Testing again after each edit is not a loop."""
    seen = {MISTAKE}
    start = 0
    for index, (_, mark) in enumerate(marks):
        if mark not in seen:
            seen.add(mark)
            start = index
    return marks[start:]
