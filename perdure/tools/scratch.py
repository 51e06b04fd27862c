"""The folder that confined commands see as `/tmp`. It lasts for a run, or for a conversation."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from perdure.core.ids import derived_id
from perdure.core.settings import Settings
from perdure.tools import disk
from perdure.tools.base import Place
from perdure.tools.changes import storage
from perdure.tools.changes.trash import KEPT_DAYS, Trash

MOUNT_POINT = Path("/tmp")
CACHE_VARIABLES = {
    "XDG_CACHE_HOME": "/tmp/.cache",
    "XDG_STATE_HOME": "/tmp/.state",
    "npm_config_cache": "/tmp/.npm",
}
"""For a command whose home folder cannot be written."""

_MAY_HOLD_ORIGINALS = "unsupervised"


def folder(place: Place, *, is_supervised: bool) -> Path:
    """A command with no supervisor can move a file there without a copy being saved."""
    place.settings.folder("tmp")
    (path := _own(place) / "tmp").mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.touch()
    if not is_supervised:
        (path.parent / _MAY_HOLD_ORIGINALS).write_text(storage.run_name(place))
    return path


def clear_mount_points(scratch: Path, names: Iterable[str]) -> None:
    """A symlink that an earlier command left would lead a mount elsewhere."""
    for name in names:
        if (scratch / name).is_symlink():
            (scratch / name).unlink()


def remove(place: Place) -> None:
    _remove(place.settings, _own(place))


def remove_unused(settings: Settings) -> None:
    """Those of every run and conversation that has run no command for a long time."""
    for own in (settings.home / "tmp").glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - own.stat().st_mtime > KEPT_DAYS * 24 * 3600:
                _remove(settings, own)


def _remove(settings: Settings, own: Path) -> None:
    if (mark := own / _MAY_HOLD_ORIGINALS).exists() and any((own / "tmp").glob("*")):
        with disk.parent_of(own, own / "tmp") as parent:
            Trash(settings, mark.read_text()).take(parent, "tmp", "tmp")
    disk.remove_tree(own)


def _own(place: Place) -> Path:
    owner = derived_id(place.principal, place.session_id or place.run_id)
    return place.settings.home / "tmp" / owner
