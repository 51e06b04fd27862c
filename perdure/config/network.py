"""The `network` field: none, the whole network, or a list of hosts."""

from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter, ValidationError

from perdure.core import hosts
from perdure.core.problems import BadValue, shown

MOST_HOSTS = 200
HOST_SUBJECT = "host "
"""The prefix of an approval's subject that lets commands reach a host."""

_BOOLEAN = TypeAdapter(bool)
_FORMS = 'Write `true`, `false` or a list of hosts, like `[example.com, "localhost:5432"]`.'


def is_loopback(name: str) -> bool:
    address = hosts.address_in(name)
    if address:
        return address.is_loopback or address.is_unspecified
    return f".{name}".endswith(".localhost")


def _entry(value: Any) -> str:
    if not isinstance(value, str):
        raise BadValue(f"{shown(value)} cannot be a host.", _FORMS)
    host = hosts.parse(value)
    if is_loopback(host.name) and host.port is None:
        raise BadValue(f"{shown(value)} needs a port.", "Write it like `localhost:5432`.")
    return str(host)


def _parse(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        try:
            return _BOOLEAN.validate_python(value)
        except ValidationError:
            # A lone word such as `none` or `all` is more likely a mistake than a host.
            if not (isinstance(value, str) and {".", ":"} & {*value}):
                raise BadValue(f"{shown(value)} is not a network.", _FORMS) from None
            value = [value]
    if len(value) > MOST_HOSTS:
        raise BadValue(f"This lists more than {MOST_HOSTS} hosts.", "Use `*.example.com`.")
    return tuple(dict.fromkeys(map(_entry, value))) or False


Network = Annotated[bool | tuple[str, ...], BeforeValidator(_parse, bool | str | list[str])]
"""False, True, or at least one host, each as `hosts.parse` reads it."""


def describe(network: Network) -> str:
    """Describes the network, as a phrase that completes "It runs …"."""
    if isinstance(network, tuple):
        return f"with a network that reaches only {', '.join(network)}"
    return "with the network" if network else "with no network"
