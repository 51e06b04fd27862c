"""`web_fetch`: a page, a PDF or other text, as far as the run's hosts allow."""

import asyncio
import re
from contextlib import suppress

from pydantic import Field

from perdure.core import charsets
from perdure.core.data_markers import as_data
from perdure.core.text import tidy
from perdure.network import http, pages
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    ToolError,
    ToolTraits,
    ToolUnavailable,
)
from perdure.tools.files import documents, parsers
from perdure.tools.shell.process import STOPPING_TIME
from perdure.tools.typed import Arguments, TypedTool
from perdure.tools.web.host_rules import (
    LONGEST_URL,
    HostRules,
    Resolver,
    look_up,
    require_no_secret,
    web_address,
)

LARGEST = 20 * 2**20
"""The most bytes that are fetched, after decompression."""
FETCH_SECONDS = 30.0

_ACCEPT = "text/html,text/markdown,application/pdf,application/json,text/*;q=0.9,*/*;q=0.5"
_BINARY_TYPE = re.compile(r"image/(?!svg)|audio/|video/|font/|application/g?zip\b", re.I)
_LONGEST_ERROR_TEXT = 2000


class FetchArgs(Arguments):
    url: str = Field(max_length=LONGEST_URL)


class WebFetch(TypedTool[FetchArgs]):
    toolsets = ("web",)
    traits = ToolTraits(EffectClass.READ)

    def __init__(self, resolve: Resolver = look_up) -> None:
        super().__init__("web_fetch", "Read a web page, PDF or JSON as text.", FetchArgs)
        self._resolve = resolve

    def timeout(self, call: Invocation) -> float:
        return FETCH_SECONDS + documents.SECONDS + STOPPING_TIME

    async def run(self, call: Invocation) -> InvocationResult:
        response = await self._get(call, web_address(self.args(call).url))
        if not response.ok:
            excerpt = ""
            with suppress(ToolError):
                excerpt = "\n" + as_data(
                    response.url, (await _text(call, response))[:_LONGEST_ERROR_TEXT]
                )
            return InvocationResult(
                f"The server answered with {response.status}.{excerpt}", is_error=True
            )
        text, notes = await _text(call, response), []
        if response.truncated:
            notes.append(f"[Only the first {LARGEST // 2**20} MB were fetched.]")
        if len(text) > parsers.LONGEST:
            notes.append(f"[The text is cut at {parsers.LONGEST:,} characters.]")
        if call.as_value:
            return InvocationResult(" ".join(notes) or text, is_error=bool(notes))
        if not text.strip() and pages.is_html(response):
            notes.append("[The page has no text. It may need a browser to run its scripts.]")
        return InvocationResult("\n".join([as_data(response.url, text[: parsers.LONGEST]), *notes]))

    async def _get(self, call: Invocation, url: str) -> http.Response:
        from perdure.tools.web.transport import CheckedTransport

        rules = await asyncio.to_thread(HostRules.of, call.tool_env, self._resolve)
        require_no_secret(rules.masker, url)
        try:
            response = await http.send(
                "GET",
                url,
                headers={"Accept": _ACCEPT},
                timeout=FETCH_SECONDS,
                limit=LARGEST,
                follow_redirects=True,
                transport=CheckedTransport(rules),
            )
        except (http.NotSent, http.NoAnswer) as error:
            raise ToolError(str(error)) from None
        if response.status in (429, 502, 503, 504):
            raise ToolUnavailable(f"{http.describe(response.url)} answered with {response.status}.")
        return response


async def _text(call: Invocation, response: http.Response) -> str:
    if documents.is_pdf(response.body):
        if response.truncated:
            raise ToolError(f"The PDF is over the limit of {LARGEST // 2**20} MB.")
        return await documents.text_of(call, "PDF", response.body)
    text = await asyncio.to_thread(_decoded, call, response)
    if not pages.is_html(response):
        return text
    return await documents.text_of(call, "page", text.encode(errors="replace"), response.url)


def _decoded(call: Invocation, response: http.Response) -> str:
    kind = response.headers.get("content-type", "")
    body = response.body
    if response.truncated:  # It may end inside a character.
        body = body[:-3] + re.sub(rb"[\xc0-\xff][\x80-\xbf]*\Z", b"", body[-3:])
    try:
        if not _BINARY_TYPE.match(kind):
            default = call.tool_env.settings.config().encoding
            return tidy(charsets.decode_labelled(body, response.label, default))
    except charsets.UnknownEncoding as why:
        raise ToolError(f"The page {why}. {why.fix}.") from None
    except charsets.NotText:
        pass
    raise ToolError(f"It is not text (its type is {kind[:100] or 'not stated'}).")
