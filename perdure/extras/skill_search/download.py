"""Downloads from a skill index, and from the addresses that it names."""

from urllib.parse import urlsplit

import httpx2

from perdure.config.settings import Settings
from perdure.core import hosts
from perdure.core.errors import PerdureError
from perdure.network import http
from perdure.network.transport import Transport


class Missing(PerdureError):
    """The server answered that there is nothing at the address."""


def is_allowed(url: str, index: str) -> bool:
    """Whether an index may lead to this URL. Over plain HTTP anyone could replace the digests."""
    return urlsplit(url).scheme == "https" or (_is_loopback(url) and _is_loopback(index))


async def download(
    settings: Settings, url: str, *, index: str, limit: int, timeout: float
) -> http.Response:
    """A whole, successful answer. Raises PerdureError."""
    try:
        answer = await http.send(
            "GET",
            url,
            headers={},
            timeout=timeout,
            limit=limit,
            follow_redirects=True,
            transport=_CheckedTransport(settings, index),
        )
    except (http.NotSent, http.NoAnswer) as error:
        raise PerdureError(str(error)) from None
    if not answer.ok:
        kind = Missing if answer.status in (404, 410) else PerdureError
        raise kind(f"{http.describe(url)} answered {answer.status}.")
    if answer.truncated:
        raise PerdureError(f"{http.describe(url)} is over the limit of {limit:,} bytes.")
    return answer


class _CheckedTransport(Transport):
    """Sees each redirect too."""

    def __init__(self, settings: Settings, index: str) -> None:
        super().__init__(settings)
        self._index = index

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not is_allowed(url := str(request.url), self._index):
            raise http.NotSent(f"{http.describe(url)} was not requested, since it is not HTTPS.")
        return await super().handle_async_request(request)


def _is_loopback(url: str) -> bool:
    return hosts.is_loopback(urlsplit(url).hostname or "")
