"""The tools that run commands and code, and what they share: parsing and processes."""

from perdure.registry.plugin import BuiltInPlugin

ORDER = 30


def register(plugin: BuiltInPlugin) -> None:
    from perdure.tools.shell.command_tools import ExecuteCode, ProcessTool
    from perdure.tools.shell.terminal import Terminal

    for tool in (Terminal(), ProcessTool(), ExecuteCode()):
        plugin.tool(tool)
