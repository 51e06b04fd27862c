"""Time limits on the closing of a run, which its time budget does not cover.

They are kept by the worker and not by Temporal, whose timers would count an outage.
"""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import RunId
from perdure.store import events
from perdure.store.database import Store

T = TypeVar("T")

SECONDS_FOR_TOOLS = 60.0
SECONDS_FOR_FILES = 240.0
SECONDS_FOR_AN_ACTIVITY = 600.0

LIMITED_ACTIVITIES = frozenset(
    {"abort", "plan_closing", "let_go", "close", "end_turn", "open_claims", "plan_undo"}
)
"""An undo or a delivery is not among them, since it has the time-out of its tool."""


class TookTooLong(RunFailure):
    def __init__(self, what: str, seconds: float) -> None:
        super().__init__(Layer.RUNTIME, f"{what} took over {seconds:g} s, and was given up.")


async def within(seconds: float, what: str, work: Awaitable[T]) -> T:
    """Unlike `asyncio.timeout`, it does not wait for work that ignores its cancellation."""
    task = asyncio.ensure_future(work)
    try:
        if not (await asyncio.wait([task], timeout=seconds))[0]:
            raise TookTooLong(what, seconds)
        return task.result()
    finally:
        task.cancel()


async def clean_up(
    store: Store, run_id: RunId, seconds: float, what: str, work: Awaitable[None]
) -> None:
    """Notes a clean-up that hangs in the run's events, and lets the run go on closing."""
    try:
        await within(seconds, what, work)
    except TookTooLong as failure:
        await store.write(events.lock_and_note, run_id, failure.message, ok=False)
