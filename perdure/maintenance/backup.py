"""Backs up a home while it is in use."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.maintenance import archive, old_checkpoints
from perdure.store import snapshot
from perdure.store.database import Store

_OF_THIS_MACHINE = (
    *("service", "logs", "processes", "background", "browsers", "cache", "tmp", "worktrees"),
    *("*.lock", "store.db*", "before-restore-*", ".restore-*"),
)


@dataclass(frozen=True)
class Backup:
    file: Path
    made_at: datetime
    bytes: int
    has_secrets: bool


def is_copied(name: str) -> bool:
    """Whether this top-level entry of the home is copied into a backup as it is."""
    return not any(map(Path(name).match, _OF_THIS_MACHINE))


def write(settings: Settings, store: Store, file: Path, *, secrets: bool) -> Backup:
    """Writes a backup of the home to `file`. This does blocking I/O."""
    home, file, made_at = settings.home, file.parent.resolve() / file.name, now()
    if file.is_relative_to(home):
        raise UsageError("A backup in the home would be lost with it.", "Name a file elsewhere.")
    env_files = {settings.for_profile(name).env_file for name in settings.profiles()}
    checkpoints = home / "checkpoints"

    def wanted(path: Path) -> bool:
        if path.parent == checkpoints:
            return path.is_dir()
        if path.parent == checkpoints / "files":
            return path.name in needed.copies
        return secrets or path not in env_files

    manifest = archive.Manifest(kind="backup", made_at=made_at, home=home)
    with (
        archive.writing(file, manifest) as zipped,
        TemporaryDirectory(prefix=".perdure-", dir=file.parent) as scratch,
    ):
        # The store goes first: whatever its rows need for an undo was on disk before they were.
        snapshot.snapshot(store, copy := Path(scratch, "store.db"))
        zipped.write(copy, copy.name)
        needed = store.read_now(old_checkpoints.needs, settings)
        for vault in sorted(checkpoints.glob("*.db")):
            copy.unlink()
            snapshot.copy_database(vault, copy)
            if needed.trim(settings, vault.name, copy):
                zipped.write(copy, f"home/checkpoints/{vault.name}")
        for path in sorted(home.iterdir()):
            if is_copied(path.name):
                archive.add_tree(zipped, home, path, wanted)
    return Backup(file, made_at, file.stat().st_size, secrets)
