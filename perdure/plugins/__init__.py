"""Finds plugins, and keeps what each has added."""

from pathlib import Path
from typing import Any

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, UsageError, did_you_mean
from perdure.plugins.discovery import PluginEntry, PluginOrigin, PluginState, find_plugins
from perdure.registry.built_in import built_in
from perdure.registry.plugin import PartKind

__all__ = ["PluginEntry", "PluginOrigin", "PluginState", "find_plugins", "provided", "require"]


def provided(settings: Settings, kind: PartKind, workspace: Path | None = None) -> dict[str, Any]:
    """What working plugins have added, by name.

    This does blocking I/O, never raises, and is quick after the first call.
    """
    try:
        entries = find_plugins(settings, workspace)
    except PerdureError:  # The next code that needs the unreadable settings reports it.
        return {}
    return {name: part for entry in entries for name, part in entry.parts.of(kind).items()}


def require(settings: Settings, kind: PartKind, name: str, workspace: Path | None) -> Any:
    """The named part, built in or a working plugin's, or UsageError. This does blocking I/O."""
    known = {**built_in(kind), **provided(settings, kind, workspace)}
    if name not in known:
        fix = did_you_mean(name, known) or "See `perdure plugins list`."
        raise UsageError(f"No working plugin adds the {kind} `{name}`.", fix)
    return known[name]
