"""Finds the parts that come with Perdure. Each is added by a `register` function, as a plugin's is.

Every module or package in `integrations/` and `extras/` has one. It only declares its parts, and
names heavy code as `module:attribute`, so that finding it imports no SDK and no SQL. Where the
order of parts shows, a module with a lower `ORDER` comes first.
"""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from perdure.registry.plugin import RESERVED, BuiltInPlugin, PartKind, Parts, registered

_LAST = 1000

_CORE: dict[PartKind, tuple[str, ...]] = {
    "tool": ("perdure.tools", "perdure.agent"),
    "command": ("perdure.cli.commands",),
    "subcommand": ("perdure.cli.commands",),
    "channel": ("perdure.channels",),
    "backend": ("perdure.tools.backends",),
    "connection": ("perdure.tools.mcp",),
    "provider": ("perdure.providers",),
    "wire": ("perdure.providers",),
}
"""The core's own packages are imported only for the kind of part that they add."""

_OF_THE_CLI: tuple[PartKind, ...] = ("command", "subcommand", "export format", "skill index")
"""Integrations add none of these, so `perdure --help` need not import them."""


@cache
def built_in(kind: PartKind) -> Mapping[str, Any]:
    """The built-in parts of one kind, by name. Raises ValueError if two modules use one name."""
    return {name: part for name, part in _all_of(kind).items() if part is not RESERVED}


def is_taken(kind: PartKind, name: str) -> bool:
    return name in _all_of(kind)


@cache
def _all_of(kind: PartKind) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for module in sorted(_modules(kind), key=lambda each: getattr(each, "ORDER", _LAST)):
        for name, part in parts_of(module).of(kind).items():
            if name in found:
                raise ValueError(f"{module.__name__} adds the {kind} `{name}`, which exists.")
            found[name] = part
    for toolset in [name for part in found.values() for name in getattr(part, "toolsets", ())]:
        if found.setdefault(toolset, RESERVED) is not RESERVED:
            raise ValueError(f"The toolset `{toolset}` has the name of a tool.")
    return found


def _modules(kind: PartKind) -> list[ModuleType]:
    core = [import_module(name) for name in _CORE.get(kind, ())]
    if kind == "tool":
        below = (each for top in core for each in modules_in(top.__name__, only_packages=True))
        core += [package for package in below if hasattr(package, "register")]
    services = [] if kind in _OF_THE_CLI else modules_in("perdure.integrations")
    return [*core, *services, *modules_in("perdure.extras")]


def modules_in(package: str, *, only_packages: bool = False) -> list[ModuleType]:
    found = pkgutil.iter_modules(import_module(package).__path__, f"{package}.")
    return [import_module(each.name) for each in found if each.ispkg or not only_packages]


@cache
def parts_of(module: ModuleType) -> Parts:
    return registered(module.register, BuiltInPlugin(module.__name__))
