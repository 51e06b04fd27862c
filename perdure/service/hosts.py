"""Sends this host's heartbeats, and notifies consumers when another host is offline."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from sqlmodel import Session, and_, col, or_, select
from temporalio.service import RPCError

from perdure.activities.payloads import DeliveryRequest
from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.errors import PerdureError
from perdure.core.ids import PrincipalId, random_id
from perdure.core.states import RunStatus
from perdure.effects import delivery
from perdure.schedules import notifications
from perdure.service.temporal.dispatch import Dispatch
from perdure.store import effects, heartbeats, runs
from perdure.store.tables import ContractVersionRow, RunRow
from perdure.store.tables.hosts import HeartbeatRow

log = logging.getLogger(__name__)

_TIME_FOR_A_RESTART = timedelta(minutes=2)


@asynccontextmanager
async def sending_heartbeats(dispatch: Dispatch, host: str) -> AsyncIterator[None]:
    if not dispatch.store.has_hosts:
        yield
        return
    own = HeartbeatRow(id=random_id(), host=host, machine=socket.gethostname(), pid=os.getpid())
    await dispatch.store.write(heartbeats.beat, own)
    beating = asyncio.create_task(_keep_beating(dispatch, own))
    try:
        yield
    finally:
        beating.cancel()
        try:
            await dispatch.store.write(heartbeats.beat, own, has_stopped=True)
        except PerdureError as error:
            log.warning("The store does not know that this worker has stopped: %s", error)


async def _keep_beating(dispatch: Dispatch, own: HeartbeatRow) -> None:
    unbroken_since = last_beat = now()
    while True:
        await asyncio.sleep(heartbeats.SECONDS_BETWEEN_BEATS)
        try:
            await dispatch.store.write(heartbeats.beat, own)
        except PerdureError as error:
            log.warning("The heartbeat failed: %s", error)
            unbroken_since = now()
            continue
        # A database that stalls raises nothing: the beat only comes late.
        if now() - last_beat > _TIME_FOR_A_RESTART / 2:
            unbroken_since = now()
        last_beat = now()
        # Just after an outage of the database, every other host looks as if it were gone.
        if now() - unbroken_since > _TIME_FOR_A_RESTART / 2:
            await notify_of_offline_hosts(dispatch, own.host)


async def notify_of_offline_hosts(dispatch: Dispatch, own_host: str) -> None:
    try:
        for run, topic in await dispatch.store.read(_unsent_notices):
            await dispatch.post(run, DeliveryRequest(run.id, [topic]), host=own_host)
    except (RPCError, PerdureError) as error:
        log.warning("Consumers will be told of offline hosts later: %s", error)
    except Exception:
        log.exception("Consumers will be told of offline hosts later.")


def _unsent_notices(db: Session) -> list[tuple[RunRow, str]]:
    """The notifications about offline hosts that are still to be sent.

    There is one for each contract and absence, attached to the first run that waited or was missed.
    """
    first: dict[tuple[str, PrincipalId, str], tuple[RunRow, ContractVersionRow, str]] = {}
    for host in heartbeats.hosts(db):
        if host.workers or (host.last_seen and now() - host.last_seen < _TIME_FOR_A_RESTART):
            continue
        was_missed = and_(
            RunRow.status == RunStatus.MISSED, col(RunRow.slot) > (host.last_seen or now())
        )
        query = (
            select(RunRow, ContractVersionRow)
            .join(ContractVersionRow)
            .where(ContractVersionRow.host == host.name, runs.is_real())
        )
        query = query.where(or_(col(RunRow.status).in_(runs.OPEN), was_missed))
        for run, version in db.exec(query.order_by(col(RunRow.created_at), col(RunRow.id))):
            if host.last_seen or now() - run.created_at > _TIME_FOR_A_RESTART:
                topic = notifications.topic_of_absence(host)
                first.setdefault((host.name, run.principal, run.contract), (run, version, topic))
    return [
        (run, topic)
        for run, version, topic in first.values()
        if _is_unsent(db, run, version, topic)
    ]


def _is_unsent(db: Session, run: RunRow, version: ContractVersionRow, topic: str) -> bool:
    targets = delivery.targets(Contract.model_validate(version.body), topic)
    return any(effects.get(db, delivery.effect_id(run.id, topic, at)) is None for at, _ in targets)
