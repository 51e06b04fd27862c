"""Imports one plugin and calls its `register`, once for each version and profile."""

import re
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from perdure.config.sections.models import ProviderConfig
from perdure.core import user_code
from perdure.core.errors import PerdureError, UsageError
from perdure.plugins import packages
from perdure.plugins.folders import FolderPlugin
from perdure.plugins.packages import PackagePlugin
from perdure.registry.plugin import NAME, NAME_FIX, Parts, Plugin, registered

LOAD_SECONDS = 20
_RETRY_SECONDS = 300

Source = PackagePlugin | FolderPlugin


@dataclass(frozen=True)
class _LoadAttempt:
    outcome: Parts | UsageError
    version: object
    environment: packages.Stamp
    at: float

    def is_current_for(self, source: Source) -> bool:
        if self.version != source.version():
            return False
        # A failed load is tried again, since what it lacked may have been installed or restored.
        return isinstance(self.outcome, Parts) or (
            self.environment == packages.environment()
            and time.monotonic() - self.at < _RETRY_SECONDS
        )


_attempts: dict[tuple[str, str, Path], _LoadAttempt] = {}
_loading = threading.Lock()


def parts_of(source: Source, profile_folder: Path) -> Parts:
    """The plugin's parts, loaded if necessary. This does blocking I/O, and raises UsageError."""
    if not re.fullmatch(NAME, source.name):
        raise UsageError("That cannot be a plugin's name.", NAME_FIX)
    key = source.name, source.where, profile_folder
    if not ((last := _attempts.get(key)) and last.is_current_for(source)):
        with _loading:
            if not ((last := _attempts.get(key)) and last.is_current_for(source)):
                outcome = _load(source, profile_folder / "plugin-data" / source.name)
                last = _LoadAttempt(
                    outcome, source.version(), packages.environment(), time.monotonic()
                )
                _attempts[key] = last
    if isinstance(last.outcome, UsageError):
        raise UsageError(last.outcome.cause, last.outcome.fix)
    return last.outcome


def _load(source: Source, folder: Path) -> Parts | UsageError:
    def work() -> Parts:
        found = source.load()
        register = getattr(found, "register", found)
        if not callable(register):
            raise UsageError("It has no `register` function.", "Add `def register(plugin):`.")
        parts = registered(register, Plugin(source.name, folder))
        for name, fields in parts.of("provider").items():
            _check_provider(name, fields)
        return parts

    try:
        with user_code.output_to_stderr():
            parts, error = user_code.start(work, f"plugin {source.name}").result(LOAD_SECONDS)
    except TimeoutError:
        fix = "Do slow work when it is used, and not when it is imported."
        return UsageError(f"It did not load in {LOAD_SECONDS} s.", fix)
    return _explained(error, source) if error else parts


def _check_provider(name: str, fields: object) -> None:
    try:
        ProviderConfig.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        said = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
        raise UsageError(f"Its provider `{name}` is wrong. {said.rstrip('.')}.") from None


def _explained(error: BaseException, source: Source) -> UsageError:
    if isinstance(error, PerdureError):
        return UsageError(error.cause, error.fix)
    files = (Path(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(error.__traceback__))
    file = next((file for file in files if _is_the_authors(file)), None)
    cause = user_code.explain_error(error, file).rstrip(".")
    fixes = []
    if isinstance(error, ModuleNotFoundError):
        fixes.append(f"Install what it lacks for the Python that runs Perdure, {sys.executable}.")
    if isinstance(error, ImportError) and isinstance(source, PackagePlugin):
        fixes.append("If it works in a new command, restart the service with `perdure down`.")
    return UsageError(f"{file.name}: {cause}." if file else f"{cause}.", " ".join(fixes) or None)


def _is_the_authors(file: Path) -> bool:
    is_ours = file.is_relative_to(Path(__file__).parents[1])
    return not (is_ours or file.name.startswith("<") or file.parent.name == "importlib")
