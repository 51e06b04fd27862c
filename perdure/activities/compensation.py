"""The activities of compensation. Nothing that goes wrong with one effect stops the others."""

from collections.abc import Sequence

from sqlmodel import Session
from temporalio import activity

from perdure.activities.context import ActivityGroup, RunContext
from perdure.activities.payloads import CompensationRequest, EffectRef, Progress, UndoPage
from perdure.activities.run import closing_limits, worktrees
from perdure.activities.tools.execution import execute
from perdure.core.errors import RunFailure
from perdure.core.labels import one_line
from perdure.core.states import EffectRole, EffectState
from perdure.effects import compensation, file_summary, ledger, receipts, workspace_changes
from perdure.effects.executor import Pause
from perdure.policy.intent import Intent
from perdure.store import effects, events, items, runs
from perdure.store.tables import EffectRow
from perdure.tools.base import Tool
from perdure.tools.files.edits import FileEdit
from perdure.tools.shell.terminal import CommandTool
from perdure.tools.tool_names import built_ins
from perdure.tools.workspace.worktrees.branch import Branch

_PAGE = 100


class CompensationActivities(ActivityGroup):
    @activity.defn
    async def open_claims(self, request: CompensationRequest) -> list[EffectRef]:
        started = EffectState.STARTED
        claims = await self.store.read(
            effects.of_run, request.run_id, started, role=EffectRole.CALL
        )
        return await self._refs(claims, request)

    @activity.defn
    async def settle(self, ref: EffectRef) -> Progress:
        context, effect = await self._load(ref)
        try:
            tool = await _tool(context, effect, ref)
        except RunFailure as failure:
            await self.store.write(
                ledger.doubt, effect, failure.message, context.contract.authority.wait
            )
            return Progress()
        # A resend shows what became of a claim that was interrupted. After an attempt that met an
        # error it may instead cause the effect, so it is made only if that will be undone.
        run = await self.store.read(runs.get, context.run_id)
        will_undo = bool(run.roll_back or ref.request) and compensation.obstacle(effect) is None
        call, may_resend = (
            context.invocation(effect.id, effect.arguments),
            will_undo or bool(effect.holder),
        )
        intent = Intent(
            effect.id, context.run_id, context.contract, tool, call, may_resend=may_resend
        )
        if isinstance(state := await execute(self.store, intent, effect), Pause):
            return Progress(pause=state)
        seconds, what = closing_limits.SECONDS_FOR_FILES, "Listing its changed files"
        await closing_limits.clean_up(
            self.store, context.run_id, seconds, what, file_summary.store(context.tool_env)
        )
        return Progress()

    @activity.defn
    async def plan_undo(self, request: CompensationRequest) -> UndoPage:
        if request.request and (page := await self.store.read(_page_of_children, request)):
            return page
        await worktrees.close(await self.worker.run_context(request.run_id))
        todo = [
            effect
            for effect in await self.store.read(compensation.undoable, request.run_id)
            if (request.before is None or effect.position < request.before)
            and (not request.only_branch or is_on_branch(effect))
        ]
        more_before = todo[_PAGE - 1].position if len(todo) > _PAGE else None
        return UndoPage(await self._refs(todo[:_PAGE], request), more_before)

    @activity.defn
    async def undo(self, ref: EffectRef) -> Progress:
        context, effect = await self._load(ref)
        async with worktrees.reopened_for(context, effect):
            return await self._undo(context, effect, ref)

    async def _undo(self, context: RunContext, effect: EffectRow, ref: EffectRef) -> Progress:
        if not ledger.needs_undo(effect):
            return Progress()
        try:
            tool = await _tool(context, effect, ref)
        except RunFailure as failure:
            await self.store.write(compensation.cannot_undo, effect, failure.message)
        else:
            original = context.invocation(effect.id, effect.arguments, effect.prepared)
            reversal = compensation.UndoTool(tool, original, effect.receipt)
            undo_id, undo = await self.store.read(compensation.undo_of, effect.id, ref.request)
            call = context.invocation(undo_id, {})
            intent = Intent(
                undo_id,
                context.run_id,
                context.contract,
                reversal,
                call,
                EffectRole.UNDO,
                undoes=effect.id,
            )
            if isinstance(state := await execute(self.store, intent, undo), Pause):
                return Progress(pause=state)
        await self.store.write(_add_undo_event, ref)
        return Progress()

    async def _refs(
        self, chosen: Sequence[EffectRow], request: CompensationRequest
    ) -> list[EffectRef]:
        labels = receipts.labels(await self.store.read(effects.of_run, request.run_id))
        return [EffectRef(request.run_id, e.id, labels[e.id], request.request) for e in chosen]

    async def _load(self, ref: EffectRef) -> tuple[RunContext, EffectRow]:
        effect = await self.store.read(lambda db: db.get_one(EffectRow, ref.effect_id))
        return await self.worker.run_context(ref.run_id), effect


async def _tool(context: RunContext, effect: EffectRow, ref: EffectRef) -> Tool:
    """Loads an effect's tool. Its scripts may have changed only if a person asked for the undo."""
    if tool := workspace_changes.own_tool(effect) or built_ins().get(effect.tool):
        return tool
    if not ref.request:
        await context.check_pins()
    loading = context.tool_of(effect, reload=True)
    return await closing_limits.within(
        closing_limits.SECONDS_FOR_FILES, f"Loading {effect.tool}", loading
    )


def _page_of_children(db: Session, request: CompensationRequest) -> UndoPage | None:
    """A run with items undoes theirs, newest first. Here `before` counts children."""
    if not (children := items.children(db, runs.get(db, request.run_id))):
        return None
    refs: list[EffectRef] = []
    for index, child in reversed([*enumerate(children[: request.before])]):
        labels = receipts.labels(effects.of_run(db, child.id))
        refs += [
            EffectRef(child.id, effect.id, labels[effect.id], request.request)
            for effect in compensation.undoable(db, child.id)
            if not request.only_branch or is_on_branch(effect)
        ]
        if len(refs) >= _PAGE and index:
            return UndoPage(refs, index)
    return UndoPage(refs, None)


def is_on_branch(effect: EffectRow) -> bool:
    return isinstance(workspace_changes.own_tool(effect), Branch | FileEdit | CommandTool)


def _add_undo_event(db: Session, ref: EffectRef) -> None:
    runs.lock(db, ref.run_id)
    effect = db.get_one(EffectRow, ref.effect_id)
    undone = ledger.is_undone(effect)
    label, text = f"undo {ref.label}", one_line(effect.reason or "", 400)
    events.add(db, ref.run_id, events.EventKind.RESULT, label=label, text=text, ok=undone)
