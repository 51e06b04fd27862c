"""Which proxy a connection goes through. Every client asks here, and loopback never gets one."""

import re
import sys
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from ipaddress import ip_network
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from perdure.config.network import is_loopback
from perdure.core import hosts

VARIABLE = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)

_KINDS = ("http", "https", "all")
_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5h": 1080}
_SOCKS = ("socks", "socks5", "socks5h")
_LOOPBACK = ("localhost", ".localhost", "127.0.0.1", "127.0.0.0/8", "0.0.0.0", "::1")
_OTHER_LOOPBACK_NAMES = re.compile(r"localhost\.localdomain|ip6-(localhost|loopback)|127(\.\d+)+")
_RANGE = re.compile(r"(\d+(?:\.\d+){0,3})/(\d+)")


class ProxyError(OSError):
    """The proxy, or the variable that names it, is at fault. The text holds no password."""


@dataclass(frozen=True)
class Proxy:
    variable: str
    scheme: str
    """`http`, `https` or `socks5h`. A SOCKS proxy always looks names up itself."""
    host: str
    port: int
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @classmethod
    def parse(cls, variable: str, text: str) -> "Proxy":
        """Parses a proxy URL, even with no scheme or an unescaped password. Raises ProxyError."""
        stated = re.fullmatch(r"(?:(\w+)://)?(?:(.*)@)?(.*)", text.strip(), re.DOTALL)
        assert stated is not None
        scheme = (stated[1] or "http").lower()
        scheme = "socks5h" if scheme in _SOCKS else scheme
        user, _, password = map(unquote, (stated[2] or "").partition(":"))
        with suppress(ValueError, KeyError):
            parts, default_port = urlsplit(f"//{stated[3]}"), _DEFAULT_PORTS[scheme]
            host = hosts.normal(parts.hostname or "")
            if re.fullmatch(r"[\w.:-]+", host) and parts.path in ("", "/") and parts.port != 0:
                return cls(variable, scheme, host, parts.port or default_port, user, password)
        raise ProxyError(
            f"{variable} is not the address of an HTTP, HTTPS or SOCKS5 proxy. "
            "Write it like `http://proxy.example.com:3128` or `socks5://127.0.0.1:1080`"
        )

    def __str__(self) -> str:
        return f"the proxy at {self.address} ({self.variable})"

    @property
    def address(self) -> str:
        return hosts.with_port(self.host, self.port)

    @property
    def is_socks(self) -> bool:
        return self.scheme == "socks5h"

    @property
    def url(self) -> str:
        """The proxy's URL, including its password."""
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@"
        return f"{self.scheme}://{login if self.user else ''}{self.address}"

    @property
    def headers(self) -> tuple[tuple[str, str], ...]:
        login = b64encode(f"{self.user}:{self.password}".encode()).decode()
        return (("Proxy-Authorization", f"Basic {login}"),) if self.user else ()

    def socks_options(self) -> dict[str, Any]:
        """The arguments of a proxy in python-socks, and in aiohttp-socks."""
        from python_socks import ProxyType

        return {
            "proxy_type": ProxyType.SOCKS5 if self.is_socks else ProxyType.HTTP,
            "host": self.host,
            "port": self.port,
            "username": self.user or None,
            "password": self.password if self.user else None,
            "rdns": True,
        }

    def failure(self, why: str) -> ProxyError:
        why = why.replace(self.password, "[password]") if self.password else why
        fix = (
            "its user name and password"
            if re.search(r"(?i)\b407\b|authentication|password", why)
            else "it"
        )
        return ProxyError(f"{self} failed: {why.rstrip('.')}. Check {fix}, or set NO_PROXY")


class Proxies:
    def __init__(self, *sources: Mapping[str, str]) -> None:
        """The first source that has a variable wins, but NO_PROXY is merged from all."""
        self._stated: dict[str, tuple[str, str]] = {}
        self._exceptions: list[str] = []
        for source in sources:
            for kind in (*_KINDS, "no"):
                for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY"):
                    value = source.get(name, "").strip(" \t\r\n\"'")
                    if kind == "no":
                        self._exceptions += re.findall(r"[^\s,;|'\"]+", value.lower())
                    elif value:
                        self._stated.setdefault(kind, (name, value))

    def for_url(self, url: str) -> Proxy | None:
        """The URL's proxy, or None for a direct connection. Raises ProxyError if it is invalid."""
        parts = urlsplit(url)
        scheme = "https" if parts.scheme in ("https", "wss") else "http"
        return self.for_host(scheme, parts.hostname or "", parts.port or _DEFAULT_PORTS[scheme])

    def for_host(self, kind: str, name: str, port: int) -> Proxy | None:
        """The host's proxy. `kind` is `http`, `https`, or `all` for any other protocol."""
        with suppress(ValueError):
            name = hosts.normal(name)
        if is_loopback(name) or _OTHER_LOOPBACK_NAMES.fullmatch(name):
            return None
        if any(_covers(entry, name, port) for entry in self._exceptions):
            return None
        stated = self._stated.get(kind) or self._stated.get("all")
        if not self._stated and sys.platform == "darwin":
            stated = _from_system_settings(kind, name)
        return Proxy.parse(*stated) if stated else None

    def variables(self) -> dict[str, str]:
        """The proxy variables for a child process, in upper and lower case and in common forms."""
        found = {}
        for kind, (name, value) in self._stated.items():
            found[f"{kind}_proxy"] = value
            with suppress(ProxyError):
                found[f"{kind}_proxy"] = Proxy.parse(name, value).url
        if found:
            entries = [re.sub(r"^\*\.", ".", each) for each in (*self._exceptions, *_LOOPBACK)]
            found["no_proxy"] = "*" if "*" in entries else ",".join(dict.fromkeys(entries))
        return found | {name.upper(): value for name, value in found.items()}


def _covers(entry: str, name: str, port: int) -> bool:
    """Whether one entry of NO_PROXY names this host. One that cannot be read names none."""
    address = hosts.address_in(name)
    if entry == "<local>":
        return address is None and "." not in name
    entry = entry.rpartition("://")[2].rstrip("/")
    if with_port := re.fullmatch(r"(\[.+\]|[^:]+):(\d{1,5})", entry):
        if int(with_port[2]) != port:
            return False
        entry = with_port[1]
    entry = entry.replace("[", "").replace("]", "")
    if short := _RANGE.fullmatch(entry):  # macOS writes `169.254/16`.
        entry = f"{short[1]}{'.0' * (3 - short[1].count('.'))}/{short[2]}"
    with suppress(ValueError):
        network = ip_network(entry, strict=False)
        return address is not None and address in network
    with suppress(ValueError):
        entry = hosts.normal(entry)
    domain = entry.removeprefix("*.").removeprefix(".")
    if "*" in domain:
        return fnmatchcase(name, entry)
    return address is None and f".{name}".endswith(f".{domain}")


def _from_system_settings(kind: str, name: str) -> tuple[str, str] | None:
    from urllib import request

    url = request.getproxies().get(kind)
    return ("System Settings", url) if url and not request.proxy_bypass(name) else None
