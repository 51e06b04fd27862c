"""Makes every tool that a contract could name: the built-in ones, and those that it declares."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from perdure.contracts.model import Contract
from perdure.core.errors import UsageError
from perdure.core.problems import Location
from perdure.tools.base import Tool
from perdure.tools.registry import RESERVED, BadTool, built_ins, toolsets
from perdure.tools.state import SET_STATE, SetState


def catalogue(contract: Contract, folder: Path, more: Iterable[Tool] = ()) -> dict[str, Tool]:
    """Returns every tool that the contract could name, and `more`. Raises BadTool.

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
