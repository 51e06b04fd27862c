"""Keeps Temporal's database from growing. Every worker runs this."""

import asyncio
import logging
from datetime import timedelta

from temporalio.service import RPCError

from perdure.config import host_name
from perdure.core.clock import now
from perdure.core.errors import PerdureError
from perdure.maintenance import expiry
from perdure.service.temporal import cluster, histories, namespace
from perdure.service.temporal.dispatch import Dispatch

log = logging.getLogger(__name__)

_SECONDS_BETWEEN = 60
IDLE_TICK_HISTORIES_KEPT = timedelta(minutes=5)


async def keep_expiring(dispatch: Dispatch) -> None:
    while True:
        try:
            await expire(dispatch)
        except (RPCError, PerdureError) as error:
            log.warning("Old histories will be removed later: %s", error)
        except Exception:
            log.exception("Old histories will be removed later.")
        await asyncio.sleep(_SECONDS_BETWEEN)


async def expire(dispatch: Dispatch, kept: timedelta = IDLE_TICK_HISTORIES_KEPT) -> None:
    """Sets the embedded server's retention, and deletes the histories of idle ticks.

    An external cluster's retention is left to its operator. Histories from before an upgrade stay.
    """
    settings, store, temporal = dispatch.settings, dispatch.store, dispatch.temporal
    if not cluster.is_external(settings):
        wanted = settings.config().retention.histories
        if await namespace.retention(temporal) != wanted:
            await namespace.set_retention(temporal, wanted)
    await histories.delete_idle(
        temporal,
        store.task_queue(host_name.own(settings)),
        since=await store.read(expiry.starts_at),
        before=now() - kept,
        by_outcome=await cluster.has_search_attributes(settings, temporal),
    )
