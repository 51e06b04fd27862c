"""Finds plugins, and keeps what each has added."""

from pathlib import Path
from typing import Any

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, UsageError, did_you_mean
from perdure.plugins.discovery import PluginEntry, PluginOrigin, PluginState, find_plugins
from perdure.registry.plugin import PartKind

__all__ = ["PluginEntry", "PluginOrigin", "PluginState", "find_plugins", "provided", "require"]


def provided(settings: Settings, kind: PartKind, workspace: Path | None = None) -> dict[str, Any]:
    """What working plugins have added, by name. Blocks, never raises, and is quick after once."""
    try:
        entries = find_plugins(settings, workspace)
    except PerdureError:  # The settings cannot be read, which whoever needs them next will say.
        return {}
    return {name: part for entry in entries for name, part in entry.parts.of(kind).items()}


def require(settings: Settings, kind: PartKind, name: str, workspace: Path | None) -> Any:
    """Blocks. Raises UsageError unless a working plugin has added it."""
    known = provided(settings, kind, workspace)
    if name not in known:
        fix = did_you_mean(name, known) or "See `perdure plugins list`."
        raise UsageError(f"No working plugin adds the {kind} `{name}`.", fix)
    return known[name]
