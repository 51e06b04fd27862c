"""Requests to a homeserver, each made once.

matrix-nio builds them. Its client does not carry them, because it sends again unseen, reads
without a limit, and cannot tell a request that never left from one that got no answer.
"""

import json
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat.base import BadCredentials, RateLimited
from perdure.network import http

Json = dict[str, Any]
Request = tuple[str, ...]
"""The method, the path, and perhaps a body, as `nio.Api` returns them."""

IN_HEADER = "-"
"""A placeholder for the token in nio's paths, which get logged. The token goes in a header."""

_TIMEOUT = 30
_LARGEST_ANSWER = 64 * 2**20
_USUAL_WAIT = 5.0


class HomeserverRefusal(Undelivered):
    """The homeserver refused the request, and a retry would not help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def client_path(*parts: str) -> str:
    """The path of one of the few endpoints that nio lacks."""
    return "/_matrix/client/v3/" + "/".join(quote(part, safe="") for part in parts)


class Homeserver:
    def __init__(self, url: str, token: str) -> None:
        self._url = url.rstrip("/")
        self._token = token

    async def ask(self, request: Request, timeout: float = _TIMEOUT) -> Any:
        """Makes a request that posts no message, so that a lost answer is safe to retry."""
        try:
            return await self.tell(request, timeout)
        except MaybeDelivered as error:
            raise Undelivered(str(error), passing=True) from None

    async def tell(self, request: Request, timeout: float = _TIMEOUT) -> Any:
        body = request[2].encode() if len(request) > 2 else None
        return self._parsed(await self._send(request, body, "application/json", timeout))

    async def upload(self, request: Request, content: bytes, media_type: str) -> str:
        try:
            answer = self._parsed(await self._send(request, content, media_type, 4 * _TIMEOUT))
        except MaybeDelivered as error:
            raise Undelivered(str(error), passing=True) from None
        return str(answer["content_uri"])

    async def download(self, request: Request, limit: int) -> bytes:
        try:
            response = await self._send(request, None, "application/json", 4 * _TIMEOUT, limit)
        except MaybeDelivered as error:
            raise Undelivered(str(error), passing=True) from None
        if response.truncated:
            raise Undelivered(f"The file has more than {limit:,} bytes.")
        return response.body

    async def _send(
        self,
        request: Request,
        body: bytes | None,
        media_type: str,
        timeout: float,
        limit: int = _LARGEST_ANSWER,
    ) -> http.Response:
        method, (path, _, query) = request[0], request[1].partition("?")
        query = urlencode([pair for pair in parse_qsl(query) if pair[0] != "access_token"])
        try:
            response = await http.send(
                method,
                f"{self._url}{path}?{query}".removesuffix("?"),
                headers={"Authorization": f"Bearer {self._token}", "Content-Type": media_type},
                content=b"{}" if body is None and method != "GET" else body,
                timeout=timeout,
                limit=limit,
                follow_redirects=method == "GET",
            )
        except http.NotSent as error:
            raise Undelivered(str(error), error.passing) from None
        except http.NoAnswer as error:
            raise MaybeDelivered(str(error)) from None
        if not response.ok:
            raise self._failure(response)
        return response

    def _parsed(self, response: http.Response) -> Any:
        try:
            return json.loads(response.body)
        except ValueError:
            raise MaybeDelivered(
                f"{http.describe(self._url)} did not answer as a Matrix homeserver does. "
                "Check `channels.matrix.homeserver`."
            ) from None

    def _failure(self, response: http.Response) -> Exception:
        said: Json = {}
        with suppress(ValueError, TypeError):
            said = dict(json.loads(response.body))
        why = str(said.get("error", "no reason given")).replace(self._token, "[token]")
        message = f"Matrix answered {response.status}: {why[:200].rstrip('.')}."
        if response.status == 429:
            return RateLimited(message, _wait(response, said))
        if response.status == 401:
            return BadCredentials(
                f"{message} Set a new token with `perdure config set MATRIX_ACCESS_TOKEN`."
            )
        if response.status >= 500:
            return MaybeDelivered(message)
        if response.status == 408:
            return Undelivered(message, passing=True)
        if "errcode" not in said and response.status != 413:
            message += " Check `channels.matrix.homeserver`."
        return HomeserverRefusal(message, response.status)


def _wait(response: http.Response, said: Json) -> float:
    if isinstance(milliseconds := said.get("retry_after_ms"), int) and milliseconds >= 0:
        return milliseconds / 1000
    seconds = response.headers.get("retry-after", "")
    return float(seconds) if seconds.isdecimal() else _USUAL_WAIT
