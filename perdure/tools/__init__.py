"""What a run can do: built-in tools, actions, and the places where commands run."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The sandbox's supervisor imports this package anew for each command.
    from perdure.registry.plugin import BuiltInPlugin

ORDER = 20


def register(plugin: "BuiltInPlugin") -> None:
    from perdure.tools import tool_names
    from perdure.tools.messaging import SendMessage
    from perdure.tools.state import SET_STATE

    plugin.tool(SendMessage())
    # The toolsets of external tools, and the tools that are made for each run or by the worker.
    plugin.reserve("tool", "mcp", "plugins")
    plugin.reserve("tool", *tool_names.RESERVED, SET_STATE, tool_names.SCHEDULE)
