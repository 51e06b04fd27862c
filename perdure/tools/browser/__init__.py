"""The `browser_*` tools."""

from perdure.registry.plugin import BuiltInPlugin

ORDER = 50


def register(plugin: BuiltInPlugin) -> None:
    from perdure.tools.browser.tools import Click, Navigate, Screenshot, Snapshot, Type

    for tool in (Navigate(), Snapshot(), Click(), Type(), Screenshot()):
        plugin.tool(tool)
