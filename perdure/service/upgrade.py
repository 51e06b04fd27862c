"""Waits for a moment in which the worker can be replaced without leaving an effect in doubt."""

import asyncio
import logging
import time
from contextlib import closing

from sqlmodel import Session, col, select

from perdure.config import host_name
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.core.ids import short
from perdure.core.labels import one_line
from perdure.core.states import EffectState
from perdure.service.supervisor.processes import Process
from perdure.store.database import Store
from perdure.store.tables import ContractVersionRow, EffectRow, RunRow
from perdure.tools.base import EffectClass

log = logging.getLogger(__name__)

_MOST_SECONDS = 600
_POLL_SECONDS = 0.2


async def wait_for_effects(settings: Settings, worker: Process) -> None:
    began, is_announced = time.monotonic(), False
    with closing(await asyncio.to_thread(Store.open, settings)) as store:
        host = host_name.own(settings) if store.has_hosts else None
        while worker.alive() and (effect := await store.read(_under_way, host)):
            cause = (
                "The service runs another version or installation of Perdure, and replacing it "
                f"would interrupt {one_line(effect.tool)} in run {short(effect.run_id)}."
            )
            if time.monotonic() - began > _MOST_SECONDS:
                raise PerdureError(cause, "Try again later, or run `perdure down` to interrupt it.")
            if not is_announced:
                log.warning("%s Waiting for that to end.", cause)
                is_announced = True
            await asyncio.sleep(_POLL_SECONDS)


def _under_way(db: Session, host: str | None) -> EffectRow | None:
    """An effect that has begun, and can neither be repeated nor checked."""
    query = select(EffectRow).where(
        EffectRow.state == EffectState.STARTED, EffectRow.effect_class == EffectClass.OPAQUE
    )
    query = query.join(RunRow).where(col(RunRow.ended_at).is_(None))
    if host:
        query = query.join(ContractVersionRow).where(ContractVersionRow.host == host)
    return db.exec(query.limit(1)).first()
