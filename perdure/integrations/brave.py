"""Web search through Brave."""

from typing import Any
from urllib.parse import urlencode

from perdure.config.settings import Settings
from perdure.registry.plugin import BuiltInPlugin
from perdure.tools.web.engines import Query, SearchResult, base_url, results_in

ORDER = 20


class Brave:
    title, variable = "Brave", "BRAVE_API_KEY"

    def __init__(self) -> None:
        self.fixes = dict.fromkeys((401, 403), f"Check {self.variable}.")
        self.fixes[422] = f"A query has at most 50 words. Otherwise check {self.variable}."

    def query(self, settings: Settings, text: str, count: int) -> Query:
        base = base_url(settings, "BRAVE_BASE_URL", "https://api.search.brave.com")
        url = f"{base}/res/v1/web/search?{urlencode({'q': text, 'count': count})}"
        return Query(url, {"X-Subscription-Token": settings.get(self.variable) or ""})

    def hits(self, answer: Any) -> list[SearchResult]:
        return results_in((answer.get("web") or {}).get("results", ()), "description", "page_age")


def register(plugin: BuiltInPlugin) -> None:
    plugin.part("search engine", "brave", Brave())
