"""The request behind a page or a feed, made conditional where an earlier answer allows it."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass

from perdure.contracts.checks import UrlCheck
from perdure.contracts.sources import FeedSource, UrlSource
from perdure.contracts.templates import render, render_url
from perdure.core.messages import JsonObject
from perdure.network import http
from perdure.sources.base import LARGEST, SourceError, digest, secret_values
from perdure.tools.base import ToolEnvironment

_CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


@dataclass(frozen=True)
class SourceRequest:
    url: str
    headers: Mapping[str, str]
    timeout: float
    key: str
    """The same only for a request that would get the same answer."""

    async def send(self, conditions: Mapping[str, str] | None = None) -> http.Response:
        """The answer, whatever its status. Raises SourceError."""
        try:
            return await http.send(
                "GET",
                self.url,
                headers={**self.headers, **(conditions or {})},
                timeout=self.timeout,
                limit=LARGEST,
                follow_redirects=True,
            )
        except http.NotSent as error:
            raise SourceError(str(error), error.passing) from None
        except http.NoAnswer as error:
            raise SourceError(str(error), passing=True) from None

    async def send_if_changed(self, memory: JsonObject) -> http.Response | None:
        """None if the answer that `memory` is about still holds. Raises SourceError."""
        known = memory if memory.get("request") == self.key else {}
        conditions = {header: known[name] for name, header in _CONDITIONS.items() if name in known}
        response = await self.send(conditions)
        if response.status == 304 and conditions:
            return None
        if not response.ok:
            passing = response.status >= 500 or response.status in (408, 429)
            raise SourceError(f"The server answered with {response.status}.", passing)
        return response

    def validators(self, response: http.Response) -> JsonObject:
        """What `send_if_changed` needs in its memory. Empty if the server offers nothing."""
        found = {name: value for name in _CONDITIONS if (value := response.headers.get(name))}
        return {"request": self.key, **found} if found else {}


async def prepare(
    source: UrlSource | FeedSource | UrlCheck, tool_env: ToolEnvironment, run_id: str
) -> SourceRequest:
    """Raises TemplateError."""
    values = await asyncio.to_thread(secret_values, tool_env, run_id)
    url = render_url(source.feed if isinstance(source, FeedSource) else source.url, values)
    headers = {name: render(value, values) for name, value in source.headers.items()}
    key = digest(json.dumps([type(source).__name__, url, headers], sort_keys=True))
    return SourceRequest(url, headers, source.timeout.total_seconds(), key)
