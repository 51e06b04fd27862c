"""The HTTP request for a page or a feed, made conditional where an earlier response allows it."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass

from perdure.connections import placeholders
from perdure.contracts.checks import UrlCheck
from perdure.contracts.sources import FeedSource, UrlSource
from perdure.contracts.templates import render, render_url
from perdure.contracts.token_markers import shown
from perdure.core.messages import JsonObject
from perdure.network import http
from perdure.sources.base import LARGEST, SourceError, digest, secret_values
from perdure.tools.base import ToolEnvironment
from perdure.tools.web.host_rules import HostRules
from perdure.tools.web.transport import CheckedTransport

_CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


@dataclass(frozen=True)
class SourceRequest:
    url: str
    headers: Mapping[str, str]
    timeout: float
    key: str
    """A digest that is equal only for requests that would get the same response."""
    rules: HostRules | None = None
    """Where it may connect, if not anywhere."""
    tool_env: ToolEnvironment | None = None
    """Whose connections it may use."""

    async def send(
        self, more: Mapping[str, str] | None = None, method: str = "GET", body: bytes | None = None
    ) -> http.Response:
        """Returns the response, whatever its status. Raises SourceError."""
        try:
            return await placeholders.send(
                self.tool_env,
                method,
                self.url,
                headers={**self.headers, **(more or {})},
                content=body,
                timeout=self.timeout,
                limit=LARGEST,
                follow_redirects=True,
                transport=CheckedTransport(self.rules) if self.rules else None,
            )
        except http.NotSent as error:
            raise SourceError(str(error), error.passing) from None
        except http.NoAnswer as error:
            raise SourceError(str(error), passing=True) from None

    async def send_if_changed(self, memory: JsonObject) -> http.Response | None:
        """Returns the response, or None if the one in `memory` is still current.

        Raises SourceError.
        """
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
        """Returns the ETag and Last-Modified values, if any, that `send_if_changed` needs."""
        found = {name: value for name in _CONDITIONS if (value := response.headers.get(name))}
        return {"request": self.key, **found} if found else {}


async def prepare(
    source: UrlSource | FeedSource | UrlCheck, tool_env: ToolEnvironment, run_id: str
) -> SourceRequest:
    """Builds the request, with its placeholders filled in. Raises TemplateError."""
    values = await asyncio.to_thread(secret_values, tool_env, run_id)
    url = render_url(source.feed if isinstance(source, FeedSource) else source.url, values)
    headers = {name: render(value, values) for name, value in source.headers.items()}
    key = digest(shown(json.dumps([type(source).__name__, url, headers], sort_keys=True)))
    rules = None
    if not isinstance(source, UrlCheck) and source.public_only:
        rules = await asyncio.to_thread(HostRules.for_any_host, tool_env.settings)
    return SourceRequest(url, headers, source.timeout.total_seconds(), key, rules, tool_env)
