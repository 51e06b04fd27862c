"""Every plugin that a profile can see from one workspace, and whether it works."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from perdure.config.sections.plugins import Pin
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.labels import one_line
from perdure.plugins import packages
from perdure.plugins.folders import FolderPlugin, plugins_in
from perdure.plugins.loader import Source, parts_of
from perdure.registry.built_in import is_taken
from perdure.registry.plugin import PartKind, Parts

PROJECT_FOLDER = ".perdure/plugins"

_NOT_FROM_A_PROJECT = ("provider", "backend", "chat", "route", "job template")
"""A project's plugin cannot add these, since they are looked up where no workspace is known."""
_SCHEMES: tuple[PartKind, ...] = ("channel", "chat")
"""Both are written before the colon of a target, so they cannot share a name."""


class PluginState(StrEnum):
    ENABLED = "enabled"
    DISABLED = "disabled"
    BROKEN = "broken"


class PluginOrigin(StrEnum):
    PACKAGE = "package"
    USER = "user"
    PROJECT = "project"


@dataclass(frozen=True)
class PluginEntry:
    name: str
    origin: PluginOrigin | None
    """None for a required plugin that was not found."""
    source: Source | None
    state: PluginState
    required: bool = False
    parts: Parts = field(default_factory=Parts)
    """Empty unless it is enabled and works."""
    problem: str | None = None

    @property
    def load_error(self) -> str | None:
        return self.problem and f"The plugin `{self.name}` is not loaded. {self.problem}"


def find_plugins(settings: Settings, workspace: Path | None) -> list[PluginEntry]:
    """Finds and loads plugins, with blocking I/O.

    Raises PerdureError only for unreadable settings.
    """
    config, entries = settings.config().plugins, list[PluginEntry]()
    for origin, source in _the_users(settings):
        entry = PluginEntry(
            source.name, origin, source, PluginState.DISABLED, source.name in config.required
        )
        is_on = config.enabled.get(source.name, True)
        entries.append(_loaded(entry, source, settings, entries) if is_on else entry)
    if workspace is not None:
        _add_the_projects(entries, settings, project_folder(workspace), config.pins)
    for name in config.required:
        is_there = any(e.name == name and e.state is not PluginState.DISABLED for e in entries)
        if not is_there and config.enabled.get(name, True):
            gone = UsageError("It is under `plugins.required`, and is not here.", "Install it.")
            entries.append(
                _broken(PluginEntry(name, None, None, PluginState.BROKEN, True), gone, settings)
            )
    return entries


def project_folder(workspace: Path) -> Path:
    return workspace.resolve() / PROJECT_FOLDER


def _the_users(settings: Settings) -> Iterator[tuple[PluginOrigin, Source]]:
    for package in dict.fromkeys(packages.installed()):
        yield PluginOrigin.PACKAGE, package
    for folder in dict.fromkeys([settings.home, settings.profile_folder]):
        for loose in plugins_in(folder / "plugins"):
            yield PluginOrigin.USER, loose


def _add_the_projects(
    entries: list[PluginEntry], settings: Settings, folder: Path, pins: dict[str, Pin]
) -> None:
    if folder == settings.home / "plugins":  # The workspace is `~`.
        return
    pinned = {Path(path).name: pin for path, pin in pins.items() if Path(path).parent == folder}
    found: dict[str, FolderPlugin | None] = {loose.name: loose for loose in plugins_in(folder)}
    for name in dict.fromkeys([*found, *(name for name, pin in pinned.items() if pin.enabled)]):
        loose, pin = found.get(name), pinned.get(name)
        entry = PluginEntry(
            name, PluginOrigin.PROJECT, loose, PluginState.DISABLED, bool(pin and pin.required)
        )
        if pin and pin.enabled:
            try:
                entry = _loaded(entry, _unchanged(name, loose, pin), settings, entries)
            except UsageError as error:
                entry = _broken(entry, error, settings)
        entries.append(entry)


def _unchanged(name: str, loose: FolderPlugin | None, pin: Pin) -> FolderPlugin:
    if loose is None:
        fix = f"Put it back, or run `perdure plugins disable {name}` in the project's folder."
        raise UsageError("Its files are gone.", fix)
    if loose.version() != pin.sha256:
        fix = f"Read it, and then run `perdure plugins enable {name}` in the project's folder."
        raise UsageError(f"{loose.path} has changed since you enabled it.", fix)
    return loose


def _loaded(
    entry: PluginEntry, source: Source, settings: Settings, earlier: list[PluginEntry]
) -> PluginEntry:
    try:
        for other in earlier:
            if (
                other.name == entry.name
                and other.source
                and other.state is not PluginState.DISABLED
            ):
                raise UsageError(f"{other.source.where} has the same name.", "Remove one.")
        parts = parts_of(source, settings.profile_folder)
        _refuse_clashes(entry, parts, earlier)
    except UsageError as error:
        return _broken(entry, error, settings)
    return replace(entry, state=PluginState.ENABLED, parts=parts)


def _refuse_clashes(entry: PluginEntry, parts: Parts, earlier: list[PluginEntry]) -> None:
    for kind, name in parts.named:
        rivals = _SCHEMES if kind in _SCHEMES else (kind,)
        if any(is_taken(rival, name) for rival in rivals):
            raise UsageError(f"Perdure has a {kind} `{name}` of its own.", "Rename the plugin's.")
        if entry.origin is PluginOrigin.PROJECT and kind in _NOT_FROM_A_PROJECT:
            fix = "Move it to your own plugins folder, or install it."
            raise UsageError(f"A project's plugin cannot add a {kind}.", fix)
        for other in earlier:
            if any((rival, name) in other.parts.named for rival in rivals):
                cause = f"The plugin `{other.name}` has a {kind} `{name}` already."
                raise UsageError(cause, "Rename it, or disable one of the two.")


def _broken(entry: PluginEntry, error: UsageError, settings: Settings) -> PluginEntry:
    cause = one_line(settings.masker().text(error.cause), 1000)
    fix = error.fix or f"Fix it, or run `perdure plugins disable {entry.name}`."
    return replace(entry, state=PluginState.BROKEN, problem=f"{cause} {fix}")
