"""What a search service declares: the request that it wants, and where its results are."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from perdure.config.settings import Settings


@dataclass(frozen=True)
class Query:
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    """The body of a POST. Without one, the request is a GET."""


@dataclass(frozen=True)
class SearchResult:
    """One search result. The title and the snippet may hold HTML."""

    url: str
    title: str
    snippet: str
    date: str


class SearchEngine(Protocol):
    title: str
    variable: str
    """The variable that must be set for the engine to be used."""
    fixes: dict[int, str]
    """Advice for the user, by HTTP status."""

    def query(self, settings: Settings, text: str, count: int) -> Query: ...

    def hits(self, answer: Any) -> list[SearchResult]: ...


def base_url(settings: Settings, variable: str, default: str) -> str:
    return (settings.get(variable) or default).strip().rstrip("/")


def results_in(results: Any, snippet: str, date: str) -> list[SearchResult]:
    return [
        SearchResult(*(str(result.get(key) or "") for key in ("url", "title", snippet, date)))
        for result in results
        if result.get("url")
    ]
