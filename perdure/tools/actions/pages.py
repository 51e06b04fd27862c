"""Reads every page of a list, since what is not on the first page may be on a later one."""

import asyncio
import re
import time
from dataclasses import replace
from typing import Any
from urllib.parse import urljoin

from perdure.contracts.selectors import parse_json
from perdure.network import http
from perdure.tools.actions.http_call import LARGEST_ANSWER, ActionRequest, origin
from perdure.tools.base import ToolError, ToolUnavailable

MOST_PAGES = 100
LARGEST_LIST = 50_000_000
"""The most bytes of all pages together."""

_LINK = re.compile(r'<([^<>]*)>((?:"[^"]*"|[^<"])*)')
_RELATIONS = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))', re.IGNORECASE)


def next_page(answer: http.Response) -> str | None:
    for address, parameters in _LINK.findall(answer.headers.get("link", "")):
        if (rel := _RELATIONS.search(parameters)) and "next" in (
            rel[1] or rel[2] or ""
        ).lower().split():
            return str(urljoin(answer.url, address))
    return None


async def read_all(request: ActionRequest, first: http.Response, deadline: float) -> Any:
    """Returns the JSON of all pages as one. Raises ToolError unless every page could be read.

    `deadline` is a time of `time.monotonic`.
    """
    data, answer, size = await json_of(request, first), first, len(first.body)
    for count in range(1, MOST_PAGES + 1):
        if (url := next_page(answer)) is None:
            return data
        if count == MOST_PAGES or size > LARGEST_LIST:
            break
        if origin(url) != origin(first.url):  # The request's headers hold its credentials.
            raise ToolError(f"The next page of {request} is on another host, and was not read.")
        try:
            answer = await replace(request, url=url).send(max(deadline - time.monotonic(), 0))
        except (http.NotSent, http.NoAnswer) as error:
            raise ToolUnavailable(f"Page {count + 1} could not be read. {error}") from None
        if not answer.ok:
            raise ToolUnavailable(f"Page {count + 1} of {request} answered {answer.status}.")
        data, size = _joined(request, data, await json_of(request, answer)), size + len(answer.body)
    limit = f"{MOST_PAGES} pages or {LARGEST_LIST // 1_000_000} MB"
    raise ToolError(f"{request} has more than {limit}. Ask for fewer items in its URL.")


async def json_of(request: ActionRequest, answer: http.Response) -> Any:
    if answer.truncated:
        raise ToolError(f"The answer to {request} is over {LARGEST_ANSWER // 1_000_000} MB.")
    try:
        return await asyncio.to_thread(parse_json, answer.text)
    except ValueError:
        raise ToolError(f"The answer to {request} is not JSON.") from None


def _joined(request: ActionRequest, earlier: Any, page: Any) -> Any:
    """Joins two lists, or the lists in two objects such as `{"total": 250, "items": […]}`."""
    if isinstance(earlier, list) and isinstance(page, list):
        return earlier + page
    if isinstance(earlier, dict) and isinstance(page, dict):
        lists = [key for key, value in page.items() if isinstance(value, list)]
        if lists and all(isinstance(earlier.get(key), list) for key in lists):
            return earlier | {key: earlier[key] + page[key] for key in lists}
    raise ToolError(f"The pages of {request} are not parts of one list.")
