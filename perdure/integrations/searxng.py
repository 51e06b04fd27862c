"""Web search through SearXNG."""

from typing import Any
from urllib.parse import urlencode

from perdure.config.settings import Settings
from perdure.registry.plugin import BuiltInPlugin
from perdure.tools.web.engines import Query, SearchResult, base_url, results_in

ORDER = 10


class SearXNG:
    title, variable = "SearXNG", "SEARXNG_BASE_URL"

    def __init__(self) -> None:
        self.fixes = {403: "Add `json` to `search.formats` in its settings.yml."}

    def query(self, settings: Settings, text: str, count: int) -> Query:
        base = base_url(settings, self.variable, "").removesuffix("/search")
        return Query(f"{base}/search?{urlencode({'q': text, 'format': 'json'})}")

    def hits(self, answer: Any) -> list[SearchResult]:
        return results_in(answer["results"], "content", "publishedDate")


def register(plugin: BuiltInPlugin) -> None:
    plugin.part("search engine", "searxng", SearXNG())
