"""Updates the absolute paths in rows when a home is restored to another folder."""

import json
import os
from pathlib import Path

from sqlmodel import Session, select

from perdure.config import host_name
from perdure.config.settings import Settings
from perdure.store.tables import ContractVersionRow, SessionRow
from perdure.store.tables.pairings import PairingRow
from perdure.tools.workspace.changes.checkpoints import file_name
from perdure.tools.workspace.changes.record import JOURNAL_LOG


def follow(db: Session, old: Path, new: Path, *, staged: Path) -> None:
    """Rewrites the paths under `old` to `new`. The home's files are in `staged` for now."""

    def moved(path: str) -> str:
        return str(new / Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path

    # Another host's home may be at the same path, and has not moved.
    host = host_name.own(Settings({"PERDURE_HOME": str(staged)}))
    versions = db.exec(select(ContractVersionRow).where(ContractVersionRow.host == host)).all()
    sessions = db.exec(select(SessionRow).where(SessionRow.host == host)).all()
    rows: list[ContractVersionRow | SessionRow | PairingRow] = [
        *versions,
        *sessions,
        *db.exec(select(PairingRow)),
    ]
    for workspace in {row.workspace for row in rows}:
        if (checkpoints := staged / "checkpoints" / file_name(Path(workspace))).exists():
            checkpoints.rename(checkpoints.with_name(file_name(Path(moved(workspace)))))
    for log in staged.glob(f"undo/journals/*/{JOURNAL_LOG}"):
        if log.resolve() == log:
            _move_journal(log, old, new)
    for row in rows:
        row.workspace = moved(row.workspace)
    for version in versions:
        version.path = moved(version.path)
        version.pins = {moved(path): digest for path, digest in version.pins.items()}


def _move_journal(log: Path, old: Path, new: Path) -> None:
    """Rewrites the paths in a running command's journal.

    It keeps the mtime, which says when it last ran.
    """
    status = log.stat()
    was, will_be = (json.dumps(f"{home}/")[:-1].encode() for home in (old, new))
    log.write_bytes(log.read_bytes().replace(was, will_be))
    os.utime(log, ns=(status.st_atime_ns, status.st_mtime_ns))
