"""`web_search`, through whichever service the user has set up."""

import asyncio
import html
import json
import re

from pydantic import Field

from perdure.config.settings import Settings
from perdure.core.data_markers import as_data
from perdure.core.labels import one_line
from perdure.core.problems import listed
from perdure.network import http
from perdure.registry.built_in import built_in
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    ToolError,
    ToolTraits,
    ToolUnavailable,
)
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.typed import Arguments, TypedTool
from perdure.tools.web.engines import Query, SearchEngine, SearchResult
from perdure.tools.web.host_rules import LONGEST_URL, require_no_secret

_SECONDS = 25
_LARGEST = 5 * 2**20
_EMPHASIS = re.compile(r"</?(strong|b|em|span)\b[^<>]*>")


class SearchArgs(Arguments):
    query: str = Field(min_length=1, max_length=400)
    count: int = Field(default=8, ge=1, le=20)


class WebSearch(TypedTool[SearchArgs]):
    toolsets = ("web",)
    traits = ToolTraits(EffectClass.READ)

    def __init__(self) -> None:
        super().__init__("web_search", "Search the web for titles, URLs and snippets.", SearchArgs)

    def unavailable(self, settings: Settings) -> str | None:
        try:
            _engine(settings)
        except ToolError as error:
            return str(error)
        return None

    async def run(self, call: Invocation) -> InvocationResult:
        args, settings = self.args(call), call.tool_env.settings
        engine = await asyncio.to_thread(_engine, settings)
        require_no_secret(run_masker(call.tool_env), args.query, "The query")
        response = await _ask(engine, engine.query(settings, args.query, args.count))
        try:
            hits = engine.hits(json.loads(response.text))[: args.count]
        except (ValueError, LookupError, TypeError, AttributeError):
            where = http.describe(response.url)
            raise ToolError(f"{where} did not answer as {engine.title} does.") from None
        if not hits:
            return InvocationResult("Nothing was found.")
        return InvocationResult(
            as_data(f"results from {engine.title}", "\n\n".join(map(_shown, hits)))
        )


def _engine(settings: Settings) -> SearchEngine:
    chosen = settings.config().web.search
    known = built_in("search engine")
    engines: list[SearchEngine] = [known[chosen]] if chosen else list(known.values())
    for engine in engines:
        if settings.get(engine.variable):
            return engine
    needed = listed([engine.variable for engine in engines])
    raise ToolError(f"`web_search` needs {needed}. Store it with `perdure config set NAME`.")


async def _ask(engine: SearchEngine, query: Query) -> http.Response:
    try:
        response = await http.send(
            "POST" if query.body else "GET",
            query.url,
            headers={"Accept": "application/json", **query.headers},
            content=query.body,
            timeout=_SECONDS,
            limit=_LARGEST,
            follow_redirects=True,
        )
    except http.NotSent as error:
        raise (ToolUnavailable if error.passing else ToolError)(str(error)) from None
    except http.NoAnswer as error:
        raise ToolUnavailable(str(error)) from None
    if not response.ok:
        status = response.status
        message = f"{engine.title} answered with {status}. {engine.fixes.get(status, '')}".strip()
        raise (ToolUnavailable if status == 429 or status >= 500 else ToolError)(message)
    return response


def _shown(hit: SearchResult) -> str:
    title, snippet = (html.unescape(_EMPHASIS.sub("", text)) for text in (hit.title, hit.snippet))
    lines = (title, 200), (hit.url, LONGEST_URL), (hit.date, 40), (snippet, 600)
    return "\n".join(one_line(text, longest) for text, longest in lines if text)
