"""Every tool that can be named: built in, a contract's own, or from MCP servers and plugins."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from perdure.config.limits import LEVELS
from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId, derived_id
from perdure.core.messages import ToolSpec
from perdure.core.problems import Location
from perdure.tools import mcp, plugin_tools
from perdure.tools.base import Tool
from perdure.tools.external_tools import ExternalTools
from perdure.tools.state import SET_STATE, SetState
from perdure.tools.tool_names import RESERVED, BadTool, built_ins, toolsets


@dataclass
class AvailableTools:
    tools: dict[str, Tool]
    sets: dict[str, tuple[str, ...]] = field(default_factory=lambda: dict(toolsets()))
    origins: dict[str, str] = field(default_factory=dict)
    """The server or plugin of each tool that comes from one."""
    problems: dict[str, str] = field(default_factory=dict)
    """Why a server or a plugin has no tools now."""

    def knows(self, name: str) -> bool:
        return name in self.tools or name in self.sets or name in RESERVED

    def problem_with(self, name: str) -> str | None:
        return self.problems.get(name) or self.problems.get(name.partition("__")[0])

    def expand(self, *names: str) -> list[str]:
        """Replaces each toolset by its tools, including nested toolsets."""
        seen: dict[str, None] = {}
        pending = list(reversed(names))
        while pending:
            if (name := pending.pop()) not in seen:
                seen[name] = None
                pending += reversed(self.sets.get(name, ()))
        return [name for name in seen if name not in self.sets]

    def sets_with(self, tools: Iterable[str], *, fixed_too: bool = False) -> dict[str, list[str]]:
        """For each of the tools, its toolsets whose members can change."""
        sets = (name for name in self.sets if fixed_too or name not in toolsets())
        members = {name: {*self.expand(name)} for name in sets}
        return {tool: [name for name, its in members.items() if tool in its] for tool in tools}

    def spelt_out(self, contract: Contract) -> Contract:
        """The contract, with each toolset that can change replaced by its current tools.

        So a tool that a server adds later is not allowed until someone applies the contract again.
        """

        def names(name: str) -> list[str]:
            return [name] if name in toolsets() else self.expand(name)

        rules = {
            str(level): tuple(
                rule.model_copy(update={"tool": tool})
                for rule in getattr(contract.authority, level)
                for tool in names(rule.tool)
            )
            for level in LEVELS
        }
        tools = tuple(dict.fromkeys(tool for name in contract.tools for tool in names(name)))
        authority = contract.authority.model_copy(update=rules)
        return contract.model_copy(update={"tools": tools, "authority": authority})

    def add(self, kind: str, external: ExternalTools) -> None:
        """Adds external tools. Existing names win, so an install cannot break a contract."""
        self.problems |= external.problems
        added: list[str] = []
        for origin, tools in external.tools.items():
            new = {tool.spec.name: tool for tool in tools if not self.knows(tool.spec.name)}
            self.tools |= new
            self.origins |= dict.fromkeys(new, origin)
            self.name_set(origin, new)
            added += new
        self.name_set(kind, added)

    def name_set(self, name: str, tools: Iterable[str]) -> None:
        if not self.knows(name):
            self.sets[name] = tuple(tools)


def load_available_tools(
    settings: Settings,
    workspace: Path | None = None,
    contract: Contract | None = None,
    folder: Path = Path(),
    more: Iterable[Tool] = (),
    *,
    fresh: bool = False,
    principal: PrincipalId | None = None,
) -> AvailableTools:
    """Loads all tools, and runs the contract's `python` files.

    The tools of an MCP server that wants a sign-in are found only for a `principal`. It does
    blocking I/O. Raises BadTool.
    """
    tools = contract_tools(contract, folder, more) if contract else built_ins() | _by_name(more)
    known_tools, config = AvailableTools(tools), settings.config()
    taken = (
        {*built_ins(), *known_tools.sets, *config.mcp, "mcp", "plugins"} if config.toolsets else ()
    )
    for name in config.toolsets:
        if name in taken:
            cause = f"The toolset `{name}` in {settings.config_file} has a name that is taken."
            raise UsageError(cause, "Give it another.")
    # These are named first, or a plugin could take the name of a toolset that `refuse` relies on.
    own_sets = {
        name: members for name, members in config.toolsets.items() if not known_tools.knows(name)
    }
    known_tools.sets |= own_sets
    known_tools.add("mcp", mcp.load_tools(settings, contract, fresh=fresh, principal=principal))
    known_tools.add("plugins", plugin_tools.load_tools(settings, workspace))
    return known_tools


def contract_tools(contract: Contract, folder: Path, more: Iterable[Tool] = ()) -> dict[str, Tool]:
    """Returns the built-in tools, the contract's own, and `more`. Raises BadTool.

    This does blocking I/O, and runs the contract's `python` files, so check their pins first.
    """
    tools = {**built_ins(), **{tool.spec.name: tool for tool in more}}
    if contract.state:
        tools[SET_STATE] = SetState(contract.state)
    owners = dict.fromkeys([*tools, *RESERVED, SET_STATE], "a built-in tool")
    owners |= dict.fromkeys(toolsets(), "a toolset")
    for location, owner, tool in _declared(contract, folder):
        name = tool.spec.name
        if name in owners:
            raise BadTool(location, f"`{name}` is already {owners[name]}.", "Give it another name.")
        tools[name], owners[name] = tool, owner
    return tools


def _declared(contract: Contract, folder: Path) -> Iterator[tuple[Location, str, Tool]]:
    from perdure.tools.actions.tool import ActionTool
    from perdure.tools.python.loader import tools_in

    for name, action in contract.actions.items():
        yield ("actions", name), "an action", ActionTool(name, action)
    for index, file in enumerate(contract.python):
        try:
            tools = tools_in(folder / Path(file).expanduser())
        except UsageError as error:
            raise BadTool(("python", index), f"{file}: {error.cause}", error.fix) from None
        for tool in tools:
            yield ("python", index), f"a function in {file}", tool


def digest(tool: Tool, spec: ToolSpec) -> str:
    """Hashes a tool's spec and effect class, as a server's hints could turn a write into a read."""
    return derived_id(json.dumps(spec.model_dump(), sort_keys=True), tool.traits.effect_class)


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    return {tool.spec.name: tool for tool in tools}
