"""`set_state`. Its row in the ledger is the pending value, which commits if the run succeeds."""

import json
from contextlib import suppress
from typing import Any

from perdure.core.errors import did_you_mean
from perdure.core.messages import JsonObject, ToolSpec
from perdure.tools.arguments.json_text import value_of
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    Tool,
    ToolError,
    ToolTraits,
    UndoKind,
)

SET_STATE = "set_state"
LARGEST_VALUE = 100_000
"""The most characters of JSON in one value. The whole state is in every run's prompt."""


class SetState(Tool):
    traits = ToolTraits(EffectClass.KEYED, UndoKind.EXACT)

    def __init__(self, declared: JsonObject) -> None:
        self._declared = declared
        self.spec = ToolSpec(
            name=SET_STATE,
            description="Set a value of the state that the next run starts from.",
            parameters={
                "type": "object",
                "properties": {
                    "name": {"type": "string", "enum": list(declared)},
                    "value": {"description": "Any JSON value. It replaces the old one whole."},
                },
                "required": ["name", "value"],
                "additionalProperties": False,
            },
        )

    def parse(self, arguments: JsonObject) -> JsonObject:
        if arguments.keys() != {"name", "value"}:
            raise ToolError(f"{SET_STATE} takes `name` and `value`, and nothing else.")
        name, value = str(arguments["name"]), arguments["value"]
        if name not in self._declared:
            hint = did_you_mean(name, self._declared) or f"It has: {', '.join(self._declared)}."
            raise ToolError(f"The state has no `{name[:80]}`. {hint}")
        if len(json.dumps(value, ensure_ascii=False)) > LARGEST_VALUE:
            raise ToolError(f"A value may have {LARGEST_VALUE:,} characters. Keep less.")
        return {"name": name, "value": _like(self._declared[name], value)}

    async def prepare(self, call: Invocation) -> JsonObject:
        from perdure.store import state

        return await call.tool_env.require_store().read(
            state.before, call.tool_env.run_id, call.arguments["name"]
        )

    async def run(self, call: Invocation) -> InvocationResult:
        return InvocationResult(f"{call.arguments['name']} is kept, if this run succeeds.")

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        from perdure.store import state

        name = call.arguments["name"]
        if await call.tool_env.require_store().write(
            state.take_back, call.tool_env.run_id, name, call.prepared
        ):
            return InvocationResult(f"{name} is as it was before.")
        return InvocationResult(f"{name} does not hold this run's value, so it was left alone.")


def _like(start: Any, value: Any) -> Any:
    """Converts text to the value that it stands for, unless the starting value is text or null.

    The schema allows any value, so it cannot decide that.
    """
    if isinstance(value, str) and start is not None and not isinstance(start, str):
        with suppress(ValueError):
            read = value_of(value)
            return value if isinstance(read, bool) and not isinstance(start, bool) else read
    return value
