"""The end of a run: seal it with its outcome, work out what follows, and close it."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace

from sqlmodel import Session
from temporalio import activity

from perdure.activities.context import ActivityGroup, RunContext
from perdure.activities.delivery import deliveries_for, has_unsent
from perdure.activities.payloads import AbortRequest, ClosingPlan, DeliveryRequest, StepRef
from perdure.activities.run import closing_limits, worktrees
from perdure.activities.run.verification import final_answer
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import RunId, short
from perdure.core.labels import one_line
from perdure.core.states import EffectRole, RunStatus
from perdure.effects import compensation, file_summary, lifecycle, workspace_changes
from perdure.schedules import lease, post_run
from perdure.store import effects, items, runs
from perdure.store.tables import RunRow
from perdure.tools.base import ToolError
from perdure.tools.files import report_files


class EndActivities(ActivityGroup):
    @activity.defn
    async def succeed(self, last: StepRef) -> None:
        context = await self.worker.run_context(last.run_id)
        if (
            context.tool_env.worktree
            and not (await self.store.read(runs.get, context.run_id)).outcome
        ):
            await worktrees.commit(context, (await self.store.read(final_answer, last)).text)
        await self.store.write(_succeed, last)

    @activity.defn
    async def abort(self, abort: AbortRequest) -> None:
        await self.store.write(seal_aborted, await self.worker.run_context(abort.run_id), abort)

    @activity.defn
    async def plan_closing(self, run_id: RunId) -> ClosingPlan:
        context = await self.worker.run_context(run_id)
        await self._stop_tools(context)
        if context.contract.consumer.files:
            await self._clean_up_files(context, "Copying its report's files", _save_files(context))
        await self._close_worktree(context)
        await self._clean_up_files(
            context, "Listing its changed files", file_summary.store(context.tool_env)
        )
        return await self.store.write(_plan, context)

    @activity.defn(name="let_go")
    async def release_lease(self, run_id: RunId) -> None:
        """Lets the next runs start. The janitor starts or wakes any that this fails to."""
        await self._close_worktree(
            await self.worker.run_context(run_id)
        )  # It is still open if the run had claims to settle.
        dispatch = self.worker.dispatch
        for follower in await self.store.write(_release_lease, run_id):
            await dispatch.start(follower)
        if waiting := await self.store.read(lease.next_in_line, run_id):
            await dispatch.wake(await self.store.write(_note_decision, waiting.id))

    @activity.defn
    async def close(self, run_id: RunId) -> None:
        context, run = (
            await self.worker.run_context(run_id),
            await self.store.read(runs.get, run_id),
        )
        if run.roll_back:
            await self._stop_tools(context)  # The undo may have started some again.
        if not run.has_let_go:
            await self.release_lease(run_id)
        if not run.ended_at and await self.store.read(has_unsent, context, run.news or []):
            await self.worker.dispatch.post(
                run, DeliveryRequest(run_id, run.news or [], was_tried=True)
            )
        await self.store.write(lifecycle.close, run_id)
        self.worker.forget(run_id)

    async def _stop_tools(self, context: RunContext) -> None:
        seconds = closing_limits.SECONDS_FOR_TOOLS
        await closing_limits.clean_up(
            self.store, context.run_id, seconds, "Stopping its tools", context.close_tools()
        )

    async def _close_worktree(self, context: RunContext) -> None:
        await self._clean_up_files(context, "Committing its worktree", worktrees.close(context))

    async def _clean_up_files(self, context: RunContext, what: str, work: Awaitable[None]) -> None:
        await closing_limits.clean_up(
            self.store, context.run_id, closing_limits.SECONDS_FOR_FILES, what, work
        )


async def _save_files(context: RunContext) -> None:
    run = await context.store.read(runs.get, context.run_id)
    if run.report is not None and not (run.dry_run or run.parent_id):
        tool_env, patterns = context.tool_env, context.contract.consumer.files
        calls = await context.store.read(effects.of_run, run.id, role=EffectRole.CALL)
        of_children = await context.store.read(items.calls_of_children, run)
        with suppress(OSError, ToolError):  # The report then says that its files are left out.
            wrote = await asyncio.to_thread(workspace_changes.authorship, tool_env, calls)
            changed = {path for each in of_children if each.state.stands for path in each.changes}
            await asyncio.to_thread(
                report_files.save, tool_env, patterns, lambda path: path in changed or wrote(path)
            )


def seal_aborted(db: Session, context: RunContext, abort: AbortRequest) -> RunRow:
    if not abort.may_roll_back:
        return _seal_without_undo(db, context, abort)
    if abort.layer is None:
        return lifecycle.cancel(db, context.run_id, context.contract, abort.message)
    message = abort.message
    if abort.layer == Layer.BUDGET:
        last = max(
            runs.attempts(db, context.run_id), key=lambda each: each.created_at, default=None
        )
        if last and last.retry_delay:
            message += f" It was waiting to try the model again, after this: {last.error}"
    return lifecycle.fail(
        db, context.run_id, context.contract, RunFailure(Layer(abort.layer), message)
    )


def _seal_without_undo(db: Session, context: RunContext, abort: AbortRequest) -> RunRow:
    reason, layer = abort.message, Layer(abort.layer) if abort.layer else None
    if context.contract.recovery.on_failure == "compensate" and compensation.undoable(
        db, context.run_id
    ):
        reason += f" To undo its work: perdure compensate {short(context.run_id)}"
    outcome = RunStatus.FAILED if layer else RunStatus.CANCELLED
    return lifecycle.seal(db, context.run_id, outcome, layer=layer, reason=reason)


def _release_lease(db: Session, run_id: RunId) -> list[RunRow]:
    run = runs.lock(db, run_id)
    if run.has_let_go:
        return []
    run.has_let_go = True
    return post_run.followers(db, run)


def _note_decision(db: Session, run_id: RunId) -> RunRow:
    run = runs.lock(db, run_id)
    lifecycle.decided(db, run)
    return run


def _succeed(db: Session, last: StepRef) -> None:
    answer = final_answer(db, last)
    if answer.is_quiet:
        lifecycle.seal(db, last.run_id, RunStatus.NOTHING_TO_REPORT, reason=answer.text)
    else:
        lifecycle.seal(db, last.run_id, RunStatus.SUCCEEDED, report=answer.text)


def _plan(db: Session, context: RunContext) -> ClosingPlan:
    run = post_run.settle(db, context.run_id, context.contract)
    closing = ClosingPlan(str(run.outcome), run.failure_layer, one_line(run.reason or "", 1000))
    if run.ended_at:
        return closing
    return replace(
        closing,
        needs_compensation=compensation.is_needed(db, run),
        roll_back=run.roll_back,
        has_open_items=items.has_queue(db, run),
        deliveries=deliveries_for(context, run.news or []),
    )
