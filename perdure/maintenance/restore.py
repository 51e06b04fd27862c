"""Restores a backup. It is unpacked and checked first, and the existing data is set aside."""

import os
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import sqlalchemy as sa

from perdure.config import host_name
from perdure.config.edit import set_variable
from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.core.errors import PerdureError, UsageError
from perdure.maintenance import archive, backup, quarantine, relocation
from perdure.store import snapshot
from perdure.store.database import Store

_OF_THE_OLD_SERVICE = re.compile(r"TEMPORAL_.*|PERDURE_(DATABASE_URL|TEMPORAL_BIN|CACHE)")
"""These variables are not restored, or the home would use the original's database and server."""


@dataclass(frozen=True)
class Restored(quarantine.Quarantined):
    made_at: datetime
    set_aside: Path | None


def restore(settings: Settings, file: Path, *, replace: bool, keep_access: bool) -> Restored:
    """Restores the backup into the home. This does blocking I/O, and the service must be down."""
    home = settings.folder()
    try:
        with TemporaryDirectory(prefix=".restore-", dir=home) as name:
            staged = Path(name)
            manifest = archive.unpack(file, staged)
            (staged / "home").mkdir(exist_ok=True)
            halted = _prepare(file, staged, manifest.home or home, home, keep_access=keep_access)
            if (is_used := _is_used(settings)) and not replace:
                raise UsageError(
                    f"{home} has data already.",
                    "Restore into a new PERDURE_HOME, or add --replace to set that data aside.",
                )
            _merge_secrets(settings, staged / "home")
            aside = _swap(settings, staged, is_used=is_used)
    except (OSError, sqlite3.Error) as error:
        fix = f"Restore again with --replace. What was moved is in {home}/before-restore-*."
        raise PerdureError(f"The restore stopped: {error}.", fix) from None
    return Restored(**vars(halted), made_at=manifest.made_at, set_aside=aside)


def _prepare(
    file: Path, staged: Path, was_at: Path, home: Path, *, keep_access: bool
) -> quarantine.Quarantined:
    database = staged / "store.db"
    try:
        with closing(sqlite3.connect(database)) as db:
            db.execute("SELECT uuid FROM identity")
            if db.execute("PRAGMA quick_check").fetchone() != ("ok",):
                raise archive.unusable(file, "its store fails SQLite's check")
        with closing(snapshot.open_file(database)) as store:
            if was_at != home:
                store.write_now(relocation.follow, was_at, home, staged=staged / "home")
            return store.write_now(quarantine.halt, keep_access=keep_access)
    except (sqlite3.Error, sa.exc.SQLAlchemyError):
        raise archive.unusable(file, "its store cannot be read") from None


def _is_used(settings: Settings) -> bool:
    if any(_is_replaced(path) and path.name != host_name.FILE for path in settings.home.iterdir()):
        return True
    is_sqlite = not settings.get("PERDURE_DATABASE_URL")
    if is_sqlite and not (settings.home / "store.db").exists():
        return False
    try:
        with closing(Store.open(settings)) as store:
            return store.read_now(snapshot.has_data)
    except PerdureError:
        if is_sqlite:
            return True  # A damaged store is what a restore is for.
        raise


def _is_replaced(path: Path) -> bool:
    return backup.is_copied(path.name) and path.name != ".env"


def _merge_secrets(settings: Settings, staged: Path) -> None:
    """Merges the backup's `.env` files into the home's.

    A value that the home has is newer, and wins.
    """
    for profile in settings.profiles()[1:]:
        own, folder = settings.for_profile(profile).env_file, staged / "profiles" / profile
        if own.is_file() and folder.is_dir() and folder.resolve() == folder:
            (folder / own.name).unlink(missing_ok=True)
            shutil.copy(own, folder)
    saved = Settings({"PERDURE_HOME": str(staged)})
    for name, value in saved.dotenv().items():
        if not (_OF_THE_OLD_SERVICE.fullmatch(name) or name in settings.dotenv()):
            set_variable(settings, name, value)


def _swap(settings: Settings, staged: Path, *, is_used: bool) -> Path | None:
    home, aside = settings.home, None
    old = [*filter(_is_replaced, home.iterdir()), *home.glob("service/temporal.db*")]
    if is_used:
        aside = Path(mkdtemp(prefix=f"before-restore-{now():%Y%m%d-%H%M%S}-", dir=home))
    if settings.get("PERDURE_DATABASE_URL"):
        with (
            closing(Store.open(settings)) as target,
            closing(snapshot.open_file(staged / "store.db")) as source,
        ):
            if aside:
                snapshot.snapshot(target, aside / "store.db")
            snapshot.replace_rows(source, target)
    else:
        old += home.glob("store.db*")
    for path in old:
        if aside:
            (moved := aside / path.relative_to(home)).parent.mkdir(exist_ok=True)
            path.rename(moved)
        else:
            path.unlink()
    for path in filter(_is_replaced, sorted((staged / "home").iterdir())):
        path.rename(home / path.name)
    if not settings.get("PERDURE_DATABASE_URL"):
        with (staged / "store.db").open("rb") as database:
            os.fsync(database.fileno())
        (staged / "store.db").rename(home / "store.db")
    return aside
