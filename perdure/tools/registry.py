"""The tools that a contract can name, and those that it does."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from perdure.contracts.model import Contract
from perdure.core.errors import UsageError
from perdure.core.problems import Location
from perdure.registry.built_in import built_in
from perdure.tools.base import Tool
from perdure.tools.state import SET_STATE, SetState

TOOLSETS: dict[str, tuple[str, ...]] = {
    "files": ("read_file", "write_file", "patch", "search_files"),
    "skills": ("skills_list", "skill_view", "skill_manage"),
    "web": ("web_search", "web_fetch"),
    "browser": tuple(
        f"browser_{verb}" for verb in ("navigate", "snapshot", "click", "type", "screenshot")
    ),
}

CLARIFY = "clarify"
"""Its approval is a question, and the reason given is the answer."""
SCHEDULE = "schedule"

RESERVED = ("finish", "read_output", "withdraw", "find_tools", "call_tool")
"""The agent loop's own tools. A contract may list them, and cannot define them."""


class BadTool(UsageError):
    """A tool that the contract declares cannot be made."""

    def __init__(self, location: Location, cause: str, fix: str | None = None) -> None:
        super().__init__(cause, fix)
        self.location = location


def expand(name: str) -> tuple[str, ...]:
    """The tools of a toolset, or else the one tool of this name."""
    return TOOLSETS.get(name, (name,))


def offered(contract: Contract) -> list[str]:
    """The tools that a run may call, in the order in which the contract first names them."""
    listed = [tool for name in contract.tools for tool in expand(name)]
    implied = [*(step.tool for step in contract.steps), *([SET_STATE] if contract.state else [])]
    names = dict.fromkeys([*listed, *implied])
    return [name for name in names if name not in RESERVED]


def catalogue(contract: Contract, folder: Path, more: Iterable[Tool] = ()) -> dict[str, Tool]:
    """Every tool that the contract could name, and `more`. Raises BadTool.

    It blocks, and it runs the contract's `python` files: check their pins first.
    """
    tools = {**built_ins(), **{tool.spec.name: tool for tool in more}}
    if contract.state:
        tools[SET_STATE] = SetState(contract.state)
    owners = dict.fromkeys([*tools, *RESERVED, SET_STATE], "a built-in tool")
    owners |= dict.fromkeys(TOOLSETS, "a toolset")
    for location, owner, tool in _declared(contract, folder):
        name = tool.spec.name
        if name in owners:
            raise BadTool(location, f"`{name}` is already {owners[name]}.", "Give it another name.")
        tools[name], owners[name] = tool, owner
    return tools


def built_ins() -> dict[str, Tool]:
    """They hold no state, so all runs share them. None imports SQL until it runs."""
    return dict(built_in("tool"))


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
