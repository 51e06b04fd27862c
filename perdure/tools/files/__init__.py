"""The tools that read, write and search the workspace's files."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The sandbox's supervisor imports this package anew for each command.
    from perdure.registry.plugin import BuiltInPlugin

ORDER = 10


def register(plugin: "BuiltInPlugin") -> None:
    from perdure.tools.files.read_write import Patch, ReadFile, WriteFile
    from perdure.tools.files.search import SearchFiles

    for tool in (ReadFile(), WriteFile(), Patch(), SearchFiles()):
        plugin.tool(tool)
