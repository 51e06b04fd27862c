"""Lists plugins, and turns them on and off."""

import json
from dataclasses import dataclass
from pathlib import Path

from perdure.config import edit
from perdure.config.sections.plugins import Pin
from perdure.config.settings import Settings
from perdure.core.errors import UsageError, did_you_mean
from perdure.plugins import PluginEntry, PluginOrigin, PluginState, find_plugins
from perdure.plugins.discovery import project_folder
from perdure.plugins.folders import FolderPlugin


@dataclass(frozen=True)
class PluginPart:
    kind: str
    name: str


@dataclass(frozen=True)
class PluginView:
    name: str
    origin: PluginOrigin | None
    source: str | None
    """Its path, or its package and version."""
    state: PluginState
    required: bool
    can_deny: bool
    adds: list[PluginPart]
    problem: str | None


def plugin_list(settings: Settings, workspace: Path) -> list[PluginView]:
    return [_view(entry) for entry in find_plugins(settings, workspace)]


def switch(settings: Settings, workspace: Path, name: str, *, on: bool) -> PluginView | None:
    """Turns a plugin on or off. Turning on a project's plugin trusts its files as they are now."""
    entries = find_plugins(settings, workspace)
    # The user's own come first, so that a file in a project cannot take their opt-in.
    entry = next((each for each in entries if each.name == name and each.origin), None)
    entry = entry or next((each for each in entries if each.name == name), None)
    if entry is None:
        fix = did_you_mean(name, [e.name for e in entries]) or "See `perdure plugins list`."
        raise UsageError(f"There is no plugin `{name}` here.", fix)
    if entry.origin is PluginOrigin.PROJECT:
        _pin(settings, workspace, entry, on=on)
    else:
        edit.set_value(settings, f"plugins.enabled.{name}", json.dumps(on))
    return next(map(_view, _again(settings, workspace, entry)), None)


def _pin(settings: Settings, workspace: Path, entry: PluginEntry, *, on: bool) -> None:
    path = str(project_folder(workspace) / entry.name)

    def write(pin: Pin) -> None:
        pins = settings.own_config().plugins.pins | {path: pin}
        stated = {key: each.model_dump() for key, each in pins.items()}
        edit.set_value(settings, "plugins.pins", json.dumps(stated, ensure_ascii=False))

    if not on:
        if pin := settings.config().plugins.pins.get(path):
            write(Pin(sha256=pin.sha256, enabled=False))
        return
    if not isinstance(entry.source, FolderPlugin):
        raise UsageError(f"The files of `{entry.name}` are gone.", "Put them back, or disable it.")
    digest = entry.source.version()
    write(Pin(sha256=digest, required=entry.required))
    for loaded in _again(settings, workspace, entry):
        if loaded.state is PluginState.ENABLED:
            write(Pin(sha256=digest, required=loaded.parts.can_deny))


def _again(settings: Settings, workspace: Path, entry: PluginEntry) -> list[PluginEntry]:
    entries = find_plugins(settings, workspace)
    return [each for each in entries if (each.name, each.origin) == (entry.name, entry.origin)]


def _view(entry: PluginEntry) -> PluginView:
    hooks = dict.fromkeys(("hook", hook.moment) for hook in entry.parts.hooks)
    return PluginView(
        name=entry.name,
        origin=entry.origin,
        source=entry.source.where if entry.source else None,
        state=entry.state,
        required=entry.required,
        can_deny=entry.parts.can_deny,
        adds=[PluginPart(kind, name) for kind, name in (*entry.parts.named, *hooks)],
        problem=entry.problem,
    )
