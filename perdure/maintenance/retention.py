"""Prunes a home, by hand or by its `retention` setting, in transactions that each stay short."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from perdure.config import host_name
from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.core.errors import PerdureError
from perdure.maintenance import expiry, principal_data, pruning, undo_data
from perdure.store import batches
from perdure.store.database import Store

log = logging.getLogger(__name__)

_SECONDS_BETWEEN = 3600


@dataclass(frozen=True)
class Pruned:
    before: datetime
    runs: int
    rows: dict[str, int]
    """How many rows were deleted outright, by table."""
    checkpoint_bytes: int | None
    """The bytes of undo data that were freed. None in a plan."""


async def prune(
    settings: Settings, store: Store, older_than: timedelta, *, plan: bool = False
) -> Pruned:
    before = now() - min(older_than, timedelta(days=36_500))
    due, rows = await store.read(pruning.due, before), {}
    if plan:
        for table, where in pruning.expired(before):
            rows[table.__tablename__] = await store.read(pruning.count, table, where)
        return Pruned(before, len(due), rows, None)
    runs = sum([await store.write(pruning.prune_run, run_id, before) for run_id in due])
    host = host_name.own(settings) if store.has_hosts else None
    for batch_id in await store.read(pruning.spent_batches, before, host):
        if (folder := batches.folder_of(settings, batch_id)).exists():
            await asyncio.to_thread(principal_data.remove, folder)
        await store.write(pruning.prune_batch, batch_id)
    for table, where in pruning.expired(before):
        rows[table.__tablename__] = 0
        while removed := await store.write(pruning.remove_some, table, where):
            rows[table.__tablename__] += removed
    freed = await asyncio.to_thread(undo_data.collect, settings, store, before)
    return Pruned(before, runs, rows, freed)


async def keep_pruning(settings: Settings, store: Store) -> None:
    while True:
        with _logging_errors():
            await asyncio.to_thread(undo_data.maintain, settings, store)
        with _logging_errors():
            await expiry.remove_idle_ticks(store, settings.config().retention.idle_ticks)
        with _logging_errors():
            if older_than := settings.config().retention.older_than:
                log.info("Pruned %d runs.", (await prune(settings, store, older_than)).runs)
        await asyncio.sleep(_SECONDS_BETWEEN)


@contextmanager
def _logging_errors() -> Iterator[None]:
    try:
        yield
    except PerdureError as error:
        log.warning("Pruning will be tried again: %s", error)
    except Exception:
        log.exception("Pruning will be tried again.")
