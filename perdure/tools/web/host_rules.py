"""Where a run may connect. `web_fetch` and the browser ask here before each connection."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote, unquote_plus, urlsplit

from perdure.config import outbound
from perdure.config.own_ports import own_ports
from perdure.config.proxies import Proxy
from perdure.config.settings import Settings
from perdure.contracts.sources import FeedSource, HostSource, UrlSource
from perdure.contracts.templates import TemplateError, render_url
from perdure.core import hosts
from perdure.core.hosts import Host
from perdure.core.masking import Masker
from perdure.tools.base import ToolEnvironment, ToolRefused
from perdure.tools.sensitive.inventory import run_masker

OPENING_TOOLS = ("web_fetch", "browser_navigate")
"""The tools that are of no use without an allowed host."""

LONGEST_URL = 8192

Resolver = Callable[[str], Awaitable[list[str]]]
"""A function from a host name to its addresses. Raises OSError."""


async def look_up(name: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


@dataclass(frozen=True)
class HostRules:
    hosts: tuple[Host, ...]
    private: tuple[Host, ...]
    """The hosts that may have a private address."""
    masker: Masker
    resolve: Resolver = look_up
    own_ports: frozenset[int] = frozenset()
    """Perdure's own ports.

    The worker connects as the owner, so Temporal's relay would let it in.
    """

    @classmethod
    def of(cls, tool_env: ToolEnvironment, resolve: Resolver = look_up) -> "HostRules":
        """Builds the rules for a run. This does blocking I/O. It reads the settings."""
        declared = (Host("*"),) if tool_env.session_id else tuple(_declared(tool_env))
        private = (
            *private_hosts(tool_env.settings),
            *(host for host in declared if host.is_private),
        )
        return cls(declared, private, run_masker(tool_env), resolve, own_ports(tool_env.settings))

    @classmethod
    def for_any_host(cls, settings: Settings) -> "HostRules":
        """A conversation's rules: any host with a public address, and `web.private_hosts`."""
        private = tuple(private_hosts(settings))
        return cls((Host("*"),), private, settings.masker(), own_ports=own_ports(settings))

    async def addresses(self, name: str, port: int) -> list[str]:
        """Returns the host's allowed addresses.

        Connect to these and not to the name, which may resolve differently the next time. Raises
        ToolRefused, or OSError if the name is not found.
        """
        # The name is checked first, since a DNS look-up would send the model's text to a third
        # party.
        name = self._declared_name(name, port)
        found = [name] if hosts.address_in(name) else await self.resolve(name)
        return self._allowed(name, port, found)

    async def route(self, name: str, port: int) -> Proxy | list[str]:
        """Returns the owner's proxy, or else what `addresses` gives.

        A proxy looks the name up again, and may find a private address. So it gets only port 443,
        where the server needs a certificate for the name. Raises as `addresses` does, or
        ProxyError.
        """
        is_public = port == 443 and not Host(self._declared_name(name, port)).is_private
        proxy = outbound.proxies().for_host("https", name, port) if is_public else None
        try:
            addresses = await self.addresses(name, port)
        except OSError:
            if proxy is None:
                raise
            return proxy  # Where a proxy is the only way out, only it can look names up.
        is_public = all(map(hosts.is_public, filter(None, map(hosts.address_in, addresses))))
        return proxy if proxy and is_public else addresses

    def require_possible(self, url: str) -> None:
        """Raises ToolRefused if that is certain without a look-up, before a person is asked."""
        parts = urlsplit(web_address(url))
        require_no_secret(self.masker, url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        if hosts.address_in(name := self._declared_name(parts.hostname or "", port)):
            self._allowed(name, port, [name])
        elif name == "localhost":
            self._allowed(name, port, ["127.0.0.1", "::1"])

    def _declared_name(self, name: str, port: int) -> str:
        try:
            name = hosts.normal(name)
        except ValueError:
            raise ToolRefused("That is not the name of a host.") from None
        if not any(host.covers(name, port) for host in self.hosts):
            names = ", ".join(dict.fromkeys(map(_shown, self.hosts))) or "none"
            where = _shown(Host(name, port))
            raise ToolRefused(
                f"{where} is not a host of this contract's `sources`. It has: {names}."
            )
        return name

    def _allowed(self, name: str, port: int, found: list[str]) -> list[str]:
        addresses = filter(None, map(hosts.address_in, found))
        if port in self.own_ports and any(a.is_loopback or a.is_unspecified for a in addresses):
            raise ToolRefused(f"{_shown(Host(name, port))} is Perdure's own service.")
        allowed = [
            str(address)
            for address in filter(None, map(hosts.address_in, found))
            if hosts.is_public(address)
            or any(h.covers(name, port) or h.covers(str(address), port) for h in self.private)
        ]
        if not allowed:
            raise ToolRefused(
                f"{_shown(Host(name, port))} has no public address. The user can allow it under "
                "`web.private_hosts` in config.yaml."
            )
        return list(dict.fromkeys(allowed))


def private_hosts(settings: Settings) -> list[Host]:
    return [hosts.parse(each, ranges=True) for each in settings.config().web.private_hosts]


def web_address(url: str) -> str:
    """Returns the URL, with `https://` if it has no scheme.

    Raises ToolRefused if it is not HTTP(S).
    """
    url = url.strip()
    with suppress(ValueError):
        if "://" not in url:
            hosts.parse(urlsplit(f"//{url}").netloc)
            url = f"https://{url}"
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise ToolRefused("Only an `http://` or `https://` URL with a host can be opened.")


def require_no_secret(masker: Masker, text: str, what: str = "The URL") -> None:
    spellings = {text, unquote(text), unquote_plus(text), unquote(unquote(text))}
    if any(map(masker.known_only.spans, spellings)):
        raise ToolRefused(f"{what} holds the value of a secret, so it was not sent.")


def _declared(tool_env: ToolEnvironment) -> Iterator[Host]:
    values = {"input": tool_env.inputs, "run": tool_env.run_id, "secret": tool_env.secrets()}
    for source in tool_env.contract.sources if tool_env.contract else ():
        if isinstance(source, HostSource):
            yield hosts.parse(source.host)
        elif isinstance(source, UrlSource | FeedSource):
            with suppress(TemplateError, ValueError):
                url = source.url if isinstance(source, UrlSource) else source.feed
                parts = urlsplit(render_url(url, values))
                # An input that stands for the host must not make a wildcard of it.
                if (name := hosts.normal(parts.hostname or "*")).count("*") == 0:
                    ports = (80, 443) if parts.port in (None, 80, 443) else (parts.port,)
                    yield from (Host(name, port) for port in ports)


def _shown(host: Host) -> str:
    return host.name if host.port in (80, 443) else str(host)
