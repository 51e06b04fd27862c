"""Finds, exports and erases one principal's data, in every table and folder."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

import sqlalchemy as sa
from pydantic_core import to_json
from sqlmodel import Session, SQLModel, col, select

from perdure.agent.skills.library import private_folder
from perdure.config.settings import Settings
from perdure.connections import local_files
from perdure.core.ids import OWNER, PrincipalId, derived_id
from perdure.store import batches, search
from perdure.store.tables import ContractVersionRow, RunRow, SessionRow, TranscriptRow

SHARED_TABLES = frozenset({"identity", "knocks", "listeners", "heartbeats", "uptimes"})
"""The tables that hold nothing of any principal."""

_CREDENTIALS = frozenset(
    {"tokens.digest", "sign_ins.link_hash", "sign_ins.cookie_hash", "connection_records.value"}
)


def owned(table: sa.Table, principal: PrincipalId) -> sa.ColumnElement[bool]:
    """Matches the rows that name the principal, or that refer to a row which is theirs."""
    if "principal" in table.c:
        return table.c.principal == principal
    if table.name == ContractVersionRow.__tablename__:
        return sa.or_(*(table.c.id.in_(_of(user, principal)) for user in _version_columns()))
    ways = [key.parent.in_(_of(key.column, principal)) for key in table.foreign_keys]
    if table.name == TranscriptRow.__tablename__:
        ways.append(table.c.id.in_(_of(_table(SessionRow).c.transcript_id, principal)))
    if not ways:
        raise LookupError(f"Nothing says whose the rows of {table.name} are.")
    return sa.or_(*ways)


def export(db: Session, principal: PrincipalId, archive: ZipFile) -> dict[str, int]:
    """Writes a file of JSON lines for each table, and returns how many rows each has."""
    counts: dict[str, int] = {}
    for table in _tables():
        shown = [column for column in table.c if str(column) not in _CREDENTIALS]
        query = sa.select(*shown).where(owned(table, principal)).order_by(*table.primary_key)
        with archive.open(f"tables/{table.name}.jsonl", "w", force_zip64=True) as file:
            for row in db.connection().execute(query.execution_options(yield_per=200)):
                file.write(to_json(row._asdict()) + b"\n")
                counts[table.name] = counts.get(table.name, 0) + 1
    return counts


def count(db: Session, principal: PrincipalId) -> dict[str, int]:
    found = {
        table.name: db.exec(
            select(sa.func.count()).select_from(table).where(owned(table, principal))
        ).one()
        for table in _tables()
    }
    return {name: rows for name, rows in found.items() if rows}


def erase(db: Session, principal: PrincipalId) -> None:
    """Deletes all of the principal's rows. Their runs must be over."""
    # A late activity locks its run before it writes, and will then find that the run is gone.
    db.exec(select(RunRow.id).where(RunRow.principal == principal).with_for_update()).all()
    sessions = db.exec(select(SessionRow).where(SessionRow.principal == principal)).all()
    for session in sessions:
        search.forget(db, session)
    # Collect these first, since only the rows that are about to be deleted link them to the
    # principal.
    transcripts = [session.transcript_id for session in sessions]
    versions = db.exec(
        select(ContractVersionRow.id).where(owned(_table(ContractVersionRow), principal))
    ).all()
    execute = db.connection().execute
    order = [
        t for t in reversed(_tables()) if t not in (_table(ContractVersionRow), _table(SessionRow))
    ]
    order.insert(order.index(_table(TranscriptRow)), _table(SessionRow))
    for table in order:
        execute(table.delete().where(owned(table, principal)))
    for transcript in transcripts:
        execute(sa.delete(TranscriptRow).where(col(TranscriptRow.id) == transcript))
    for version in versions:
        unused = (~sa.exists().where(user == version) for user in _version_columns())
        execute(sa.delete(ContractVersionRow).where(col(ContractVersionRow.id) == version, *unused))


def folders(db: Session, settings: Settings, principal: PrincipalId) -> list[Path]:
    """The folders in the home that hold the principal's data."""
    query = select(RunRow.profile, sa.func.coalesce(RunRow.session_id, RunRow.id))
    own = db.exec(query.where(RunRow.principal == principal))
    jobs = {(profile, str(job)) for profile, job in own}
    of_batches = (batches.folder_of(settings, each.id) for each in batches.of(db, principal))
    trash = (settings.home / "trash" / run for run in run_ids(db, principal))
    found = {*_folders(settings, principal, jobs), *of_batches, *trash}
    return sorted(path for path in found if path.exists())


def run_ids(db: Session, principal: PrincipalId) -> set[str]:
    return set(db.exec(select(RunRow.id).where(RunRow.principal == principal)))


def remove(folder: Path) -> None:
    """Deletes a folder, even if a tool left parts of it read-only."""
    if folder.is_symlink():
        folder.unlink()
        return
    for path in (folder, *folder.rglob("*")):
        if path.is_dir() and not path.is_symlink():
            path.chmod(0o700)
    shutil.rmtree(folder)


def _folders(settings: Settings, principal: str, of: set[tuple[str, str]]) -> Iterator[Path]:
    home = settings.home
    yield local_files.folder_of(settings, principal)
    for profile in {*settings.profiles(), *(profile for profile, _ in of)}:
        private = private_folder(settings.for_profile(profile), principal)
        yield from (
            (private / "skills", private / "skill-history") if principal == OWNER else [private]
        )
        yield home / "workspaces" / derived_id(principal, profile)
    for profile, job in of:
        yield home / "background" / derived_id(principal, job)
        yield home / "tmp" / derived_id(principal, job)
        yield home / "browsers" / derived_id(principal, profile, job)


def _tables() -> list[sa.Table]:
    return [table for table in SQLModel.metadata.sorted_tables if table.name not in SHARED_TABLES]


def _table(model: type[SQLModel]) -> sa.Table:
    return SQLModel.metadata.tables[str(model.__tablename__)]


def _of(column: sa.Column[str], principal: PrincipalId) -> sa.Select[str]:
    return sa.select(column).where(owned(column.table, principal))


def _version_columns() -> list[sa.Column[str]]:
    """The columns that refer to a contract version. Principals who run the same file share one."""
    keys = (key for table in _tables() for key in table.foreign_keys)
    return [key.parent for key in keys if key.references(_table(ContractVersionRow))]
