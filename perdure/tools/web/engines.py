"""The search services, each as the request that it wants and the place of its results."""

import json
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import urlencode

from perdure.config.settings import Settings


@dataclass(frozen=True)
class Query:
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    """It is posted, if there is one."""


@dataclass(frozen=True)
class SearchResult:
    """The title and the snippet may hold HTML."""

    url: str
    title: str
    snippet: str
    date: str


class SearchEngine(Protocol):
    title: str
    variable: str
    """It is set up once this is set."""
    fixes: dict[int, str]
    """What a status means."""

    def query(self, settings: Settings, text: str, count: int) -> Query: ...

    def hits(self, answer: Any) -> list[SearchResult]: ...


class SearXNG:
    title, variable = "SearXNG", "SEARXNG_BASE_URL"

    def __init__(self) -> None:
        self.fixes = {403: "Add `json` to `search.formats` in its settings.yml."}

    def query(self, settings: Settings, text: str, count: int) -> Query:
        base = _base(settings, self.variable, "").removesuffix("/search")
        return Query(f"{base}/search?{urlencode({'q': text, 'format': 'json'})}")

    def hits(self, answer: Any) -> list[SearchResult]:
        return _hits(answer["results"], "content", "publishedDate")


class Brave:
    title, variable = "Brave", "BRAVE_API_KEY"

    def __init__(self) -> None:
        self.fixes = dict.fromkeys((401, 403), f"Check {self.variable}.")
        self.fixes[422] = f"A query has at most 50 words. Otherwise check {self.variable}."

    def query(self, settings: Settings, text: str, count: int) -> Query:
        base = _base(settings, "BRAVE_BASE_URL", "https://api.search.brave.com")
        url = f"{base}/res/v1/web/search?{urlencode({'q': text, 'count': count})}"
        return Query(url, {"X-Subscription-Token": settings.get(self.variable) or ""})

    def hits(self, answer: Any) -> list[SearchResult]:
        return _hits((answer.get("web") or {}).get("results", ()), "description", "page_age")


class Tavily:
    title, variable = "Tavily", "TAVILY_API_KEY"

    def __init__(self) -> None:
        self.fixes = dict.fromkeys((432, 433), "The account has reached its limit.")
        self.fixes[401] = f"Check {self.variable}."

    def query(self, settings: Settings, text: str, count: int) -> Query:
        base = _base(settings, "TAVILY_BASE_URL", "https://api.tavily.com")
        key = settings.get(self.variable)
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        body = json.dumps({"query": text, "max_results": count}).encode()
        return Query(f"{base}/search", headers, body)

    def hits(self, answer: Any) -> list[SearchResult]:
        return _hits(answer["results"], "content", "published_date")


ENGINES: dict[str, SearchEngine] = {"searxng": SearXNG(), "brave": Brave(), "tavily": Tavily()}


def _base(settings: Settings, variable: str, default: str) -> str:
    return (settings.get(variable) or default).strip().rstrip("/")


def _hits(results: Any, snippet: str, date: str) -> list[SearchResult]:
    return [
        SearchResult(*(str(result.get(key) or "") for key in ("url", "title", snippet, date)))
        for result in results
        if result.get("url")
    ]
