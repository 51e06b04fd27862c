"""Collects a browser's requests until they are written to the run's audit log."""

from contextlib import suppress
from urllib.parse import urlsplit

from perdure.core import audit, hosts
from perdure.core.errors import PerdureError

MOST_URLS = 1000
"""The most URLs listed for one call.

Beyond that, only pages and other requests' hosts are listed.
"""


class RequestLog:
    def __init__(self) -> None:
        self._urls: dict[str, str | None] = {}
        self._connections: dict[str, str | None] = {}
        """Each connection, with the reason if it was refused."""
        self._pages: set[str] = set()
        self._recorder: audit.Recorder | None = None

    def request(self, url: str, *, is_page: bool = False, refusal: str | None = None) -> None:
        is_under_limit = len(self._urls) < (2 * MOST_URLS if is_page else MOST_URLS)
        if url.startswith(("http://", "https://")) and is_under_limit:
            self._urls[url] = refusal or self._urls.get(url)
            if is_page:
                self._pages.add(url)

    def connection(self, name: str, port: int, refusal: str | None = None) -> None:
        if len(self._connections) < MOST_URLS:
            self._connections[hosts.with_port(name, port)] = refusal

    async def flush(self, recorder: audit.Recorder | None = None) -> None:
        """Writes the collected requests to the recorder.

        A page makes requests between calls too, so with no recorder they go to that of the last
        call.
        """
        self._recorder = recorder = recorder or self._recorder
        urls, connections, pages = self._urls, self._connections, self._pages
        self._urls, self._connections, self._pages = {}, {}, set()
        found = {url: why or connections.get(_host_of(url)) for url, why in urls.items()}
        listed = set(map(_host_of, urls))
        found |= {host: why for host, why in connections.items() if host not in listed}
        if recorder and found:
            with suppress(PerdureError):  # A failure here must not lose the result of a click.
                await recorder.addresses({url: why is not None for url, why in found.items()})
                for why in dict.fromkeys(filter(None, map(found.get, pages))):
                    await recorder.refusal(why)


def _host_of(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        return hosts.with_port(parts.hostname or "", port)
    return ""
