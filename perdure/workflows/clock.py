"""The time budget, as a timer. A workflow time-out would skip the clean-up."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from perdure.activities.payloads import TIME_IS_UP
from perdure.core.errors import Layer

T = TypeVar("T")


class Clock:
    def __init__(self, seconds: float) -> None:
        self._left = seconds
        self._running_since: float | None = None
        self._stops = 0

    @property
    def left(self) -> float:
        elapsed = 0 if self._running_since is None else workflow.time() - self._running_since
        return self._left - elapsed

    def set(self, seconds: float) -> None:
        """Takes the time over from a child that kept it while this clock was stopped."""
        self._left = seconds

    async def limit(self, work: Awaitable[T]) -> T:
        """Cancels the work, and fails in the budget layer, when the time is used up."""
        task = asyncio.ensure_future(work)
        try:
            while not task.done():
                await self._run_until_stopped(task)
                await workflow.wait_condition(lambda: task.done() or not self._stops)
        except (TimeoutError, asyncio.CancelledError) as error:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            if isinstance(error, asyncio.CancelledError):
                raise
            raise ApplicationError(TIME_IS_UP, type=Layer.BUDGET, non_retryable=True) from None
        return task.result()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Waiting for a person is not run time."""
        self._stops += 1
        try:
            yield
        finally:
            self._stops -= 1

    async def _run_until_stopped(self, task: asyncio.Future[T]) -> None:
        if self._left <= 0:
            raise TimeoutError
        self._running_since = workflow.time()
        try:
            await workflow.wait_condition(
                lambda: task.done() or self._stops > 0,
                timeout=self._left,
                timeout_summary="Time budget",
            )
        finally:
            self._left, self._running_since = self.left, None
