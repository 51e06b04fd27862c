"""Removes the checkpoints and the copies of files that no effect refers to any more."""

import json
import re
import sqlite3
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from sqlmodel import Session, select

from perdure.core.errors import PerdureError
from perdure.core.settings import Settings
from perdure.store.database import Store
from perdure.store.tables import Effect
from perdure.tools.changes import checkpoints

_DIGEST = re.compile(r"\b[0-9a-f]{32}(?:[0-9a-f]{32})?\b")


def collect(settings: Settings, store: Store, before: datetime) -> int:
    """Returns the bytes freed. What was saved since `before` stays: its row may be on its way."""
    folder, freed = settings.home / "checkpoints", 0
    if not folder.is_dir():
        return 0
    wanted = store.read_now(_referred_to)
    try:
        for state in settings.home.glob("background/**/*.json"):
            with suppress(FileNotFoundError):
                wanted.update(_DIGEST.findall(state.read_text(errors="replace")))
        for copy in folder.glob("files/*"):
            with suppress(FileNotFoundError):
                if (
                    copy.name not in wanted
                    and (status := copy.stat()).st_mtime < before.timestamp()
                ):
                    copy.unlink()
                    freed += status.st_size
        for vault in folder.glob("*.db"):
            freed += checkpoints.prune(vault, wanted)
    except (OSError, sqlite3.Error) as error:
        fix = "Check that it is intact and that its disk has room, and try again."
        raise PerdureError(f"{folder} could not be pruned: {error}.", fix) from None
    return freed


def forget(settings: Settings, folder: Path) -> None:
    """Removes the checkpoints of a workspace that is about to go, or of a batch's workspaces."""
    for workspace in (folder, *folder.glob("*/")):
        vault = settings.home / "checkpoints" / checkpoints.file_name(workspace)
        for suffix in (".db", ".db-journal", ".lock"):
            vault.with_suffix(suffix).unlink(missing_ok=True)


def _referred_to(db: Session) -> set[str]:
    query = select(Effect.prepared, Effect.receipt).execution_options(yield_per=500)
    return {found for row in db.exec(query) for found in _DIGEST.findall(json.dumps(tuple(row)))}
