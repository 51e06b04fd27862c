"""The time budget, as a timer. A workflow time-out would skip the clean-up.

Temporal's timers run on through an outage. So the clock keeps the periods that it has counted, and
when its time seems to be up, it first gets back the part of them in which no worker could work.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from perdure.activities.payloads import TIME_IS_UP, Periods
from perdure.core.errors import Layer

T = TypeVar("T")

_MOST_PERIODS = 100


@dataclass(frozen=True)
class TimeLeft:
    seconds: float
    counted: Periods = ()
    """The periods that were subtracted, and have not been checked for outages yet."""

    def after(self, start: float, end: float) -> "TimeLeft":
        """Only the longest periods are kept, which are those that can hold an outage."""
        periods = sorted([*self.counted, (start, end)], key=lambda each: each[0] - each[1])
        return TimeLeft(self.seconds - (end - start), tuple(periods[:_MOST_PERIODS]))


class Clock:
    def __init__(self, left: TimeLeft) -> None:
        self._left = left
        self._running_since: float | None = None
        self._stops = 0

    @property
    def left(self) -> TimeLeft:
        if self._running_since is None:
            return self._left
        return self._left.after(self._running_since, workflow.time())

    def set(self, left: TimeLeft) -> None:
        """Sets the time that is left, after a child workflow has counted it."""
        self._left = left

    async def limit(self, work: Awaitable[T], downtime: Callable[[Periods], Awaitable[float]]) -> T:
        """Cancels the work, and fails in the budget layer, when the time is used up."""
        task = asyncio.ensure_future(work)
        try:
            while not task.done():
                try:
                    await self._run_until_stopped(task)
                except TimeoutError:
                    has_time = await self._refund_outages(downtime)
                    if not (has_time or (task.done() and workflow.patched("outages"))):
                        raise
                await workflow.wait_condition(lambda: task.done() or not self._stops)
        except (Exception, asyncio.CancelledError) as error:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            if not isinstance(error, TimeoutError):
                raise
            raise ApplicationError(TIME_IS_UP, type=Layer.BUDGET, non_retryable=True) from None
        return task.result()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Stops counting, for example while the run waits for a person."""
        self._stops += 1
        try:
            yield
        finally:
            self._stops -= 1

    async def _run_until_stopped(self, task: asyncio.Future[T]) -> None:
        if self._left.seconds <= 0:
            raise TimeoutError
        self._running_since = workflow.time()
        try:
            await workflow.wait_condition(
                lambda: task.done() or self._stops > 0,
                timeout=self._left.seconds,
                timeout_summary="Time budget",
            )
        finally:
            self._left, self._running_since = self.left, None

    async def _refund_outages(self, downtime: Callable[[Periods], Awaitable[float]]) -> bool:
        """Adds the outages to the time that is left. False if the time is up all the same."""
        left = self._left
        if not (left.counted and workflow.patched("outages")):
            return False
        seconds = left.seconds + await downtime(left.counted)
        if workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError  # The SDK drops one that arrives with the result.
        if self._left is not left:  # A child workflow has set the time meanwhile.
            return True
        self._left = TimeLeft(seconds)
        return seconds > 0
