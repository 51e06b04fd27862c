"""The tools that read, write and search the workspace's files."""

from perdure.registry.plugin import BuiltInPlugin

ORDER = 10


def register(plugin: BuiltInPlugin) -> None:
    from perdure.tools.files.read_write import Patch, ReadFile, WriteFile
    from perdure.tools.files.search import SearchFiles

    for tool in (ReadFile(), WriteFile(), Patch(), SearchFiles()):
        plugin.tool(tool)
