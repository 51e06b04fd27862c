"""The `url` source: a page, as readable text if it is HTML and otherwise as it was sent."""

import asyncio
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from perdure.contracts.checks import UrlCheck
from perdure.contracts.sources import UrlSource
from perdure.core import charsets
from perdure.core.dates import parse_moment
from perdure.core.text import tidy
from perdure.network import http, pages
from perdure.sources import html, selection
from perdure.sources.base import (
    OVER_THE_LIMIT,
    SourceContent,
    SourceError,
    SourceHistory,
    digest,
    plain_values,
    staleness,
)
from perdure.sources.http_request import prepare
from perdure.tools.base import ToolEnvironment

LONGEST_REMEMBERED = 500_000
"""The most characters of a page that are remembered.

Memory is stored with every run, so a longer page is fetched whole each time.
"""

_BINARY_TYPE = re.compile(r"(image/(?!svg)|audio/|video/|font/|application/(pdf|g?zip)\b)", re.I)


async def read(
    source: UrlSource, tool_env: ToolEnvironment, run_id: str, history: SourceHistory
) -> SourceContent:
    request = await prepare(source, tool_env, run_id)
    memory = history.memory
    response = await request.send_if_changed(memory)
    if response is None:
        _check_age(memory.get("last-modified", ""), source.max_age)
        # The stored text is masked, so the fingerprint cannot be computed from it again.
        return SourceContent(memory["text"], memory["fingerprint"], memory, memory.get("data"))
    _check_age(response.headers.get("last-modified", ""), source.max_age)
    page = await asyncio.to_thread(_content, source, response, tool_env, run_id)
    validators = request.validators(response)
    if not validators or len(page.text) > LONGEST_REMEMBERED:
        return page
    kept = {"text": page.text, "fingerprint": page.fingerprint, "data": page.data}
    return replace(page, memory=validators | kept)


async def fetch(page: UrlCheck, tool_env: ToolEnvironment, run_id: str) -> http.Response:
    """Returns the response, whatever its status. Raises SourceError or TemplateError."""
    return await (await prepare(page, tool_env, run_id)).send()


def text_of(response: http.Response, tool_env: ToolEnvironment) -> str:
    """Returns the decoded body, with any markup left in. Raises SourceError."""
    if response.truncated:
        raise SourceError(f"The page is {OVER_THE_LIMIT}.")
    kind = response.headers.get("content-type", "")
    try:
        if not _BINARY_TYPE.match(kind):
            default = tool_env.settings.config().encoding
            return tidy(charsets.decode_labelled(response.body, response.label, default))
    except charsets.UnknownEncoding as why:
        raise SourceError(f"The page {why}. {why.fix}.") from None
    except charsets.NotText:
        pass
    raise SourceError(f"The page is not text (its type is {kind[:100] or 'not stated'}).")


def _content(
    source: UrlSource, response: http.Response, tool_env: ToolEnvironment, run_id: str
) -> SourceContent:
    text = text_of(response, tool_env)
    if source.select:
        values = plain_values(tool_env, run_id)
        return selection.select(SourceContent(text, None), source.select, values, response.url)
    if not pages.is_html(response):
        return SourceContent(text, digest(text))
    text = html.readable(text, response.url)
    return SourceContent(text, digest(html.without_noise(text)))


def _check_age(last_modified: str, max_age: timedelta | None) -> None:
    if max_age is not None and (stale := staleness(_date(last_modified), max_age)):
        raise SourceError(f"The page {stale}.")


def _date(last_modified: str) -> datetime:
    try:
        changed = parse_moment(last_modified)
    except (ValueError, OverflowError):
        raise SourceError(
            "The server sends no Last-Modified date, so the age is unknown. Remove `max_age`."
        ) from None
    return changed if changed.tzinfo else changed.replace(tzinfo=UTC)
