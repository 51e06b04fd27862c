"""`web_fetch` and `web_search`."""

from perdure.registry.plugin import BuiltInPlugin

ORDER = 40


def register(plugin: BuiltInPlugin) -> None:
    from perdure.tools.web.fetch import WebFetch
    from perdure.tools.web.search import WebSearch

    for tool in (WebSearch(), WebFetch()):
        plugin.tool(tool)
