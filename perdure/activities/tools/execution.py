"""Runs the executor in an activity, so that cancelling the activity does not abandon the effect."""

import asyncio
from contextlib import suppress

from temporalio import activity

from perdure.effects.executor import Executor, Pause
from perdure.policy.intent import Intent
from perdure.store import runs
from perdure.store.database import Store, StoreUnavailable
from perdure.store.tables import EffectRow

POLL_SECONDS = 0.2


async def execute(store: Store, intent: Intent, effect: EffectRow | None) -> EffectRow | Pause:
    task = asyncio.create_task(Executor(store, intent).advance(effect))
    try:
        if intent.call.tool_env.session_id:  # An interrupt must not wait for a heartbeat.
            await _wait_for_effect(store, intent, task)
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        try:
            await _wait_for_effect(store, intent, task)
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        raise


async def _wait_for_effect(
    store: Store, intent: Intent, task: asyncio.Task[EffectRow | Pause]
) -> None:
    """Waits until the effect has ended and is recorded, unless the worker is shutting down.

    Temporal also cancels an activity whose heartbeat was late, or whose workflow was reset. So the
    tool is interrupted only if the run's row has an outcome.
    """
    while not activity.is_worker_shutdown():
        await asyncio.wait([task], timeout=POLL_SECONDS)
        if task.done():
            return
        with suppress(StoreUnavailable):
            if (await store.read(runs.get, intent.run_id)).outcome and intent.decision:
                intent.call.interrupt.set()
