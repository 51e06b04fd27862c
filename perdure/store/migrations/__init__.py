"""Brings a database up to this release's schema."""

from pathlib import Path

import sqlalchemy as sa

from perdure.core.errors import PerdureError
from perdure.store import engines

FOLDER = Path(__file__).parent
_POSTGRES_LOCK = 0x70657264


def upgrade(engine: sa.Engine) -> None:
    """Migrates in one transaction, under a lock. Refuses a schema that it does not know."""
    with engine.connect() as connection:
        if _is_current(connection):
            return

    # Alembic is slow to import, and most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config

    with engine.begin() as connection:
        engines.begin(connection, writes=True)
        if engine.dialect.name == "postgresql":
            # Another process may be migrating.
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRES_LOCK)))
        if not _is_current(connection):
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
            command.upgrade(config, "head")


def revisions() -> list[str]:
    """The known revisions, oldest first. A migration's file name starts with its revision."""
    return sorted(file.name.partition("_")[0] for file in FOLDER.glob("versions/[0-9]*.py"))


def _is_current(connection: sa.Connection) -> bool:
    if not sa.inspect(connection).has_table("alembic_version"):
        return False
    found = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    known = revisions()
    if found is not None and found not in known:
        raise PerdureError(
            f"The store was written by a newer Perdure: its schema is {found}, "
            f"and this one knows up to {known[-1]}. Nothing was changed.",
            "Upgrade Perdure, or use another store: see PERDURE_HOME and PERDURE_DATABASE_URL.",
        )
    return bool(found == known[-1])
