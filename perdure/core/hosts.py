"""Hosts as people declare them, and which addresses are public."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from perdure.core.problems import BadValue, shown

Address = IPv4Address | IPv6Address

_NAME = re.compile(r"\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_WITH_PORT = re.compile(r"(\[.+\]|[^:]+):([0-9]{1,5})")
_LOCAL_NAME = re.compile(r"[^.*]+|[^*]+\.(localhost|local|lan|internal|home\.arpa)")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Older releases of Python count most of this range as global.
_PROTOCOL_ASSIGNMENTS = IPv4Network("192.0.0.0/24")


@dataclass(frozen=True)
class Host:
    name: str
    """As `normal` writes it, or `*.` and a domain, or `*`, or an address range."""
    port: int | None = None
    """None means any port."""

    def __str__(self) -> str:
        return self.name if self.port is None else with_port(self.name, self.port)

    def covers(self, name: str, port: int | None) -> bool:
        if self.port not in (None, port):
            return False
        if "/" in self.name:
            return (address := address_in(name)) is not None and address in ip_network(self.name)
        if self.name.startswith("*"):
            return f".{name}".endswith(self.name[1:])
        return name in (self.name, f"www.{self.name}")

    @property
    def is_private(self) -> bool:
        """Whether the name itself shows that it is private.

        DNS is not asked, since whoever runs a public name could point it at a private address.
        """
        address = address_in(self.name)
        return not is_public(address) if address else bool(_LOCAL_NAME.fullmatch(self.name))


def parse(text: str, *, ranges: bool = False) -> Host:
    """Parses a declared host, which may have a port. Raises BadValue."""
    with suppress(ValueError):
        if ranges and "/" in text:
            return Host(str(ip_network(text, strict=False)))
        found = _WITH_PORT.fullmatch(text)
        name, port = normal(found[1] if found else text), int(found[2]) if found else None
        if (address_in(name) or _NAME.fullmatch(name)) and (port is None or 0 < port < 2**16):
            return Host(name, port)
    forms = "`api.example.com`, `*.example.com` or `localhost:8080`"
    more = ", or a range like `10.0.0.0/8`" if ranges else ""
    raise BadValue(f"{shown(text)} cannot be a host.", f"Write it like {forms}{more}.")


def normal(name: str) -> str:
    """The canonical spelling of a host. Raises ValueError."""
    if address := address_in(name.removeprefix("[").removesuffix("]")):
        return str(address)
    name = name.lower().removesuffix(".")
    if name.isascii():
        return name
    import idna

    labels = (each if each.isascii() else idna.encode(each).decode() for each in name.split("."))
    return ".".join(labels)


def with_port(name: str, port: int) -> str:
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def address_in(name: str) -> Address | None:
    try:
        address = ip_address(name)
    except ValueError:
        return None
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def is_loopback(name: str) -> bool:
    """Whether the name is sure to mean this machine, so that plain text may go there."""
    address = address_in(name)
    return address.is_loopback if address else name == "localhost"


def is_public(address: Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not (address.is_multicast or address in _PROTOCOL_ASSIGNMENTS)
    translated = IPv4Address(int(address) % 2**32) if address in _NAT64 else None
    if inner := address.ipv4_mapped or address.sixtofour or translated:
        return is_public(inner)
    return address in _GLOBAL_UNICAST and address.is_global
