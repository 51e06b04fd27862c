"""The end of a run: seal it with its outcome, work out what follows, and close it."""

from collections.abc import Awaitable
from dataclasses import replace

from sqlmodel import Session
from temporalio import activity

from perdure.activities import time_limits, worktrees
from perdure.activities.delivering import any_left, mail_for
from perdure.activities.job import Activities, Job
from perdure.activities.payloads import Abort, Closing, Posting, Step
from perdure.activities.verifying import conclusion
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import RunId, short
from perdure.core.labels import one_line
from perdure.core.states import RunStatus
from perdure.effects import compensation, file_summary, lifecycle
from perdure.schedules import aftermath, lease
from perdure.store import runs
from perdure.store.tables import Run


class Ending(Activities):
    @activity.defn
    async def succeed(self, last: Step) -> None:
        job = await self.desk.job(last.run_id)
        if job.place.worktree and not (await self.store.read(runs.get, job.id)).outcome:
            await worktrees.commit(job, (await self.store.read(conclusion, last)).text)
        await self.store.write(_succeed, last)

    @activity.defn
    async def abort(self, abort: Abort) -> None:
        await self.store.write(seal_aborted, await self.desk.job(abort.run_id), abort)

    @activity.defn
    async def plan_closing(self, run_id: RunId) -> Closing:
        job = await self.desk.job(run_id)
        await self._stop_tools(job)
        await self._close_worktree(job)
        await self._clean_up_files(job, "Listing its changed files", file_summary.store(job.place))
        return await self.store.write(_plan, job)

    @activity.defn
    async def let_go(self, run_id: RunId) -> None:
        """Ends the lease. What this fails to start or to wake, the janitor finds in the rows."""
        await self._close_worktree(await self.desk.job(run_id))  # If it had claims to settle.
        dispatch = self.desk.dispatch
        for follower in await self.store.write(_let_go, run_id):
            await dispatch.start(follower)
        if waiting := await self.store.read(lease.next_in_line, run_id):
            await dispatch.wake(await self.store.write(_nudge, waiting.id))

    @activity.defn
    async def close(self, run_id: RunId) -> None:
        job, run = await self.desk.job(run_id), await self.store.read(runs.get, run_id)
        if run.roll_back:
            await self._stop_tools(job)  # And what the undo opened.
        if not run.has_let_go:
            await self.let_go(run_id)
        if not run.ended_at and await self.store.read(any_left, job, run.news or []):
            await self.desk.dispatch.post(run, Posting(run_id, run.news or [], was_tried=True))
        await self.store.write(lifecycle.close, run_id)
        self.desk.forget(run_id)

    async def _stop_tools(self, job: Job) -> None:
        seconds = time_limits.SECONDS_FOR_TOOLS
        await time_limits.clean_up(self.store, job.id, seconds, "Stopping its tools", job.let_go())

    async def _close_worktree(self, job: Job) -> None:
        await self._clean_up_files(job, "Committing its worktree", worktrees.close(job))

    async def _clean_up_files(self, job: Job, what: str, work: Awaitable[None]) -> None:
        await time_limits.clean_up(self.store, job.id, time_limits.SECONDS_FOR_FILES, what, work)


def seal_aborted(db: Session, job: Job, abort: Abort) -> Run:
    if not abort.may_roll_back:
        return _seal_in_place(db, job, abort)
    if abort.layer is None:
        return lifecycle.cancel(db, job.id, job.contract, abort.message)
    message = abort.message
    if abort.layer == Layer.BUDGET:
        last = max(runs.attempts(db, job.id), key=lambda each: each.created_at, default=None)
        if last and last.retry_delay:
            message += f" It was waiting to try the model again, after this: {last.error}"
    return lifecycle.fail(db, job.id, job.contract, RunFailure(Layer(abort.layer), message))


def _seal_in_place(db: Session, job: Job, abort: Abort) -> Run:
    reason, layer = abort.message, Layer(abort.layer) if abort.layer else None
    if job.contract.recovery.on_failure == "compensate" and compensation.undoable(db, job.id):
        reason += f" To undo its work: perdure compensate {short(job.id)}"
    outcome = RunStatus.FAILED if layer else RunStatus.CANCELLED
    return lifecycle.seal(db, job.id, outcome, layer=layer, reason=reason)


def _let_go(db: Session, run_id: RunId) -> list[Run]:
    run = runs.lock(db, run_id)
    if run.has_let_go:
        return []
    run.has_let_go = True
    return aftermath.followers(db, run)


def _nudge(db: Session, run_id: RunId) -> Run:
    run = runs.lock(db, run_id)
    lifecycle.decided(db, run)
    return run


def _succeed(db: Session, last: Step) -> None:
    ended = conclusion(db, last)
    if ended.is_quiet:
        lifecycle.seal(db, last.run_id, RunStatus.NOTHING_TO_REPORT, reason=ended.text)
    else:
        lifecycle.seal(db, last.run_id, RunStatus.SUCCEEDED, report=ended.text)


def _plan(db: Session, job: Job) -> Closing:
    run = aftermath.settle(db, job.id, job.contract)
    closing = Closing(str(run.outcome), run.failure_layer, one_line(run.reason or "", 1000))
    if run.ended_at:
        return closing
    return replace(
        closing,
        needs_compensation=compensation.is_owed(db, run),
        roll_back=run.roll_back,
        deliveries=mail_for(job, run.news or []),
    )
