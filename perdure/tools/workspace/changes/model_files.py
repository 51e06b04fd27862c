"""Remembers the paths at which any model has written, also after its run is pruned or erased.

Each path, and each folder above one, has an empty file in `model-files/`, named by its hash.
"""

from collections.abc import Iterable
from pathlib import Path

from perdure.config.settings import Settings
from perdure.core import disk
from perdure.core.ids import path_key
from perdure.tools.workspace.changes.generated import generated_folders
from perdure.tools.workspace.changes.record import FileChange

_FOLDER = "model-files"


def note(settings: Settings, changes: Iterable[FileChange], workspace: Path) -> None:
    """Records that a model made these changes. This does blocking I/O. Raises OSError."""
    if workspace.is_relative_to(settings.home / "worktrees"):
        return  # Its files reach a checkout only when their owner merges them.
    made = (c for c in changes if c.is_pending or (c.after and not c.after.is_folder))
    is_new = {str(workspace / c.path): c.before is None for c in made if "/.git/" not in c.path}
    generated = generated_folders(is_new)
    written = {Path(generated.get(path, path)) for path in is_new}
    folders = {folder for path in written for folder in path.parents}
    created = (f"new-{_marker(path)}" for path in written if is_new.get(str(path)))
    markers = settings.folder(_FOLDER)
    for name in (*map(_folder_marker, folders), *created, *map(_marker, written)):
        (markers / name).touch()


def has_created(settings: Settings, file: Path) -> bool:
    return (settings.home / _FOLDER / f"new-{_marker(disk.real(file.parent) / file.name)}").exists()


def has_written(settings: Settings, file: Path) -> bool:
    """Whether a model has written the file, or a symlink on the way to it."""
    steps = {step for path in (file, disk.real(file)) for step in (path, *path.parents)}
    places = (disk.real(step.parent) / step.name for step in steps)
    return any((settings.home / _FOLDER / _marker(place)).exists() for place in places)


def has_written_in(settings: Settings, folder: Path) -> bool:
    return (settings.home / _FOLDER / _folder_marker(disk.real(folder))).exists()


def _marker(path: Path) -> str:
    return path_key(disk.folded(str(path)))


def _folder_marker(folder: Path) -> str:
    return f"in-{_marker(folder)}"
