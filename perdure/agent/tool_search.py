"""With many tools, the model is shown the names of most, and fetches a schema when it needs one.

It calls them through one fixed tool, so that the request's prefix, and so its cache, stays whole.
"""

import re
from collections.abc import Collection, Mapping
from itertools import groupby

from pydantic import Field

from perdure.core.labels import one_line
from perdure.core.messages import JsonObject, ToolCall
from perdure.tools.arguments.conversion import convert
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    Tool,
    ToolError,
    ToolTraits,
)
from perdure.tools.typed import Arguments, TypedTool

CALL_TOOL = "call_tool"

_MOST_SHOWN = 12_000
"""The most characters of MCP and plugin schemas that go into every request."""
_LONGEST_INDEX = 3_000
_SCHEMAS = 5
_NAMES = 40


def held_back(tools: Mapping[str, Tool], foreign: Collection[str]) -> dict[str, Tool]:
    candidates = {name: tool for name, tool in tools.items() if name in foreign}
    size = sum(len(tool.spec.model_dump_json()) for tool in candidates.values())
    return candidates if size > _MOST_SHOWN else {}


def unwrapped(call: ToolCall) -> ToolCall:
    """The call that a `call_tool` wraps. The gate and the ledger see only that one."""
    if call.name != CALL_TOOL:
        return call
    outer = convert(CallTool().spec.parameters, call.arguments).value
    name, arguments = outer.get("name"), outer.get("arguments") or {}
    if not (isinstance(name, str) and isinstance(arguments, dict)):
        return call
    return call.model_copy(update={"name": name, "arguments": arguments})


class _FindArguments(Arguments):
    query: str = Field(min_length=1, max_length=500)
    """A tool's name, or words for what it does."""


class FindTools(TypedTool[_FindArguments]):
    traits = ToolTraits(EffectClass.READ)

    def __init__(self, tools: Mapping[str, Tool], origins: Mapping[str, str]) -> None:
        description = f"Get the arguments of further tools, to use with {CALL_TOOL}. There are: "
        super().__init__("find_tools", description + _index(tools, origins), _FindArguments)
        self._specs = [tool.spec for tool in tools.values()]

    async def run(self, call: Invocation) -> InvocationResult:
        query = self.args(call).query.strip()
        wanted = _words(query)
        scored = [
            (100 * (s.name == query) + 3 * _hits(wanted, s.name) + _hits(wanted, s.description), s)
            for s in self._specs
        ]
        found = [spec for score, spec in sorted(scored, key=lambda pair: -pair[0]) if score]
        if found and found[0].name == query:
            found = found[:1]
        whole = [spec.model_dump_json() for spec in found[:_SCHEMAS]]
        others = [f"{s.name}: {one_line(s.description)}" for s in found[_SCHEMAS:_NAMES]]
        return InvocationResult("\n".join([*whole, *others]) or "No tool matches. Try other words.")


class _CallArguments(Arguments):
    name: str
    arguments: JsonObject = Field(default_factory=dict)


class CallTool(TypedTool[_CallArguments]):
    """This tool is only a schema. A valid call is unwrapped before it could get here."""

    traits = ToolTraits(EffectClass.READ)

    def __init__(self) -> None:
        super().__init__(CALL_TOOL, "Call a tool that find_tools has described.", _CallArguments)

    async def run(self, call: Invocation) -> InvocationResult:
        raise ToolError(f"{CALL_TOOL} cannot call itself.")


def _index(tools: Collection[str], origins: Mapping[str, str]) -> str:
    if len(names := ", ".join(tools)) <= _LONGEST_INDEX:
        return names
    groups = groupby(sorted(origins[name] for name in tools))
    return ", ".join(f"{len(list(group))} from {origin}" for origin, group in groups)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def _hits(wanted: list[str], text: str) -> int:
    words = _words(text)
    return sum(any(word.startswith(each.removesuffix("s")) for word in words) for each in wanted)
