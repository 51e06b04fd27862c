"""Web search through Tavily."""

import json
from typing import Any

from perdure.config.settings import Settings
from perdure.registry.plugin import BuiltInPlugin
from perdure.tools.web.engines import Query, SearchResult, base_url, results_in

ORDER = 30


class Tavily:
    title, variable = "Tavily", "TAVILY_API_KEY"

    def __init__(self) -> None:
        self.fixes = dict.fromkeys((432, 433), "The account has reached its limit.")
        self.fixes[401] = f"Check {self.variable}."

    def query(self, settings: Settings, text: str, count: int) -> Query:
        base = base_url(settings, "TAVILY_BASE_URL", "https://api.tavily.com")
        key = settings.get(self.variable)
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        body = json.dumps({"query": text, "max_results": count}).encode()
        return Query(f"{base}/search", headers, body)

    def hits(self, answer: Any) -> list[SearchResult]:
        return results_in(answer["results"], "content", "published_date")


def register(plugin: BuiltInPlugin) -> None:
    plugin.part("search engine", "tavily", Tavily())
