"""The names of tools and toolsets, and which tools a contract offers."""

from collections.abc import Mapping
from functools import cache

from perdure.contracts.model import Contract
from perdure.contracts.sources import ToolSource
from perdure.core.errors import UsageError
from perdure.core.problems import Location
from perdure.registry.built_in import built_in
from perdure.tools.base import Tool
from perdure.tools.state import SET_STATE

CLARIFY = "clarify"
"""A call of `clarify` asks its question as an approval, whose reason is the answer."""
SCHEDULE = "schedule"

RESERVED = ("finish", "read_output", "withdraw", "find_tools", "call_tool")
"""The agent loop's own tools. A contract may list them, and cannot define them."""


class BadTool(UsageError):
    """A tool that the contract declares cannot be made."""

    def __init__(self, location: Location, cause: str, fix: str | None = None) -> None:
        super().__init__(cause, fix)
        self.location = location


@cache
def toolsets() -> Mapping[str, tuple[str, ...]]:
    """Returns the tools of each built-in toolset."""
    members: dict[str, tuple[str, ...]] = {}
    for name, tool in built_ins().items():
        for toolset in tool.toolsets:
            members[toolset] = (*members.get(toolset, ()), name)
    return members


def expand(name: str) -> tuple[str, ...]:
    """Returns the tools of a toolset, or else the one tool of this name."""
    return toolsets().get(name, (name,))


def offered(contract: Contract) -> list[str]:
    """Returns the tools that a run may call, in the order in which the contract names them."""
    listed = [tool for name in contract.tools for tool in expand(name)]
    implied = [*(step.tool for step in contract.steps), *([SET_STATE] if contract.state else [])]
    names = dict.fromkeys([*listed, *implied])
    return [name for name in names if name not in RESERVED]


def of_sources(contract: Contract) -> list[str]:
    """Returns the tools that the contract's sources call."""
    return [source.tool for source in contract.sources if isinstance(source, ToolSource)]


def built_ins() -> dict[str, Tool]:
    """Returns the built-in tools by name.

    They hold no state, so all runs share them. None imports SQL until it runs.
    """
    return dict(built_in("tool"))
