"""Refreshes connections daily, since many servers end a refresh token that goes unused."""

import logging

from sqlmodel import Session, col, select

from perdure.config.settings import Settings
from perdure.connections.connection import Connection
from perdure.store import connections
from perdure.store.database import Store
from perdure.store.tables import ScheduleRow
from perdure.store.tables.connections import ConnectionRow

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LOOKS = 600

_KEPT_ALIVE = "kept alive"
"""The record that exists until the next refresh is due."""
_SECONDS_AFTER_FAILURE = 3600
_SECONDS_AFTER_SUCCESS = 24 * 3600


async def refresh(settings: Settings, store: Store) -> None:
    for row in await store.read(_needed_by_jobs):
        connection = Connection(settings.for_profile(row.profile), store, row.principal, row.name)
        records = connection.records
        try:
            connection.require_key(row)
            if await records.compare_and_set(_KEPT_ALIVE, None, "tried", _SECONDS_AFTER_FAILURE):
                await (await connection.flow(row.kind)).keep_alive(connection)
                await records.compare_and_set(_KEPT_ALIVE, "tried", "done", _SECONDS_AFTER_SUCCESS)
        except Exception as error:  # Whatever a plugin's flow raises, the others are refreshed.
            log.warning("The idle connection %s was not refreshed: %s", row.name, error)


def _needed_by_jobs(db: Session) -> list[ConnectionRow]:
    """Those of principals with a job that is not paused.

    A restore pauses every job. Its copy of a token may have been replaced, and a strict server
    that sees it again would end the original's sign-in too.
    """
    is_active = ~col(ScheduleRow.deleted) & col(ScheduleRow.paused).is_(None)
    principals = set(db.exec(select(ScheduleRow.principal).where(is_active)))
    return [row for row in connections.of(db) if row.principal in principals and not row.problem]
