"""Trims `checkpoints/`, the undo data of store format 1, which has copies of whole workspaces."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sqlmodel import Session, col, select

from perdure.config.settings import Settings
from perdure.core import disk
from perdure.core.states import EffectState
from perdure.store.database import Store
from perdure.store.tables import ContractVersionRow, EffectRow, RunRow
from perdure.tools.base import ToolEnvironment
from perdure.tools.workspace.changes import checkpoints


@dataclass
class NeededCheckpoints:
    """What the stored effects would need for their undo."""

    copies: set[str] = field(default_factory=set)
    """The names in `checkpoints/files`."""
    commands: defaultdict[Path, set[checkpoints.Span]] = field(
        default_factory=lambda: defaultdict(set)
    )
    """The checkpoints before and after each command, by workspace."""

    def trim(self, settings: Settings, name: str, file: Path) -> bool:
        """Trims `file`, which is the database `name` or a copy of it.

        False if none of it is needed.
        """
        for workspace, spans in self.commands.items():
            if checkpoints.file_name(workspace) == name:
                checkpoints.trim(file, ToolEnvironment(settings, workspace), spans)
                return True
        return False


def needs(db: Session, settings: Settings) -> NeededCheckpoints:
    found = NeededCheckpoints()
    if not (settings.home / "checkpoints").is_dir():
        return found
    ends = _ends_of_background_commands(settings)
    query = (
        select(
            EffectRow.prepared, EffectRow.receipt, RunRow.session_id, ContractVersionRow.workspace
        )
        .join(RunRow, col(RunRow.id) == EffectRow.run_id)
        .join(ContractVersionRow, col(ContractVersionRow.id) == RunRow.version_id)
        .where(col(EffectRow.prepared)["before"].as_string().is_not(None))
        .where(EffectRow.state != EffectState.FAILED)
    )
    for prepared, receipt, session_id, workspace in db.exec(query.execution_options(yield_per=500)):
        if "path" in prepared:
            found.copies.add(prepared["before"])
        elif isinstance(prepared["before"], str):
            after = receipt.get("after") if isinstance(receipt, dict) else None
            after = after or (None if session_id else ends.get(prepared.get("process", "")))
            found.commands[disk.real(Path(workspace))].add((prepared["before"], after))
    return found


def trim(settings: Settings, store: Store) -> int:
    """Deletes unneeded checkpoints, and returns the bytes freed.

    This does blocking I/O, and raises OSError or sqlite3.Error.
    """
    folder, freed = settings.home / "checkpoints", 0
    needed = store.read_now(needs, settings)
    for copy in folder.glob("files/*"):
        if copy.name not in needed.copies:
            with suppress(FileNotFoundError):
                freed += copy.stat().st_size
                copy.unlink()
    for file in folder.glob("*.db"):
        with suppress(FileNotFoundError):  # Another worker was quicker.
            size = file.stat().st_size
            if needed.trim(settings, file.name, file):
                size -= file.stat().st_size
            else:
                for suffix in (".lock", ".db-journal", ".db"):
                    file.with_suffix(suffix).unlink(missing_ok=True)
            freed += size
    return freed


def belong_to(db: Session, settings: Settings) -> bool:
    """Whether the checkpoints are this store's.

    They are not if the store is newer than they are.
    """
    written = [file.stat().st_mtime for file in settings.home.glob("checkpoints/**/*")]
    if not written:
        return False
    first = db.exec(select(RunRow.created_at).order_by(col(RunRow.created_at)).limit(1)).first()
    return first is not None and first.timestamp() <= max(written)


def _ends_of_background_commands(settings: Settings) -> dict[str, str | None]:
    ends = {}
    for state in settings.home.glob("background/*/*.json"):
        with suppress(FileNotFoundError, ValueError):
            ends[state.stem] = json.loads(state.read_bytes()).get("after")
    return ends
