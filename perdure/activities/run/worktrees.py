"""Ends a run's worktree, and puts the branch that it leaves into the ledger."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sqlmodel import Session

from perdure.activities.context import RunContext
from perdure.contracts.model import HttpCall
from perdure.contracts.templates import render
from perdure.core.clock import now
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import short
from perdure.core.labels import call_label, one_line
from perdure.core.states import EffectRole, EffectState
from perdure.effects import branches, ledger
from perdure.policy.intent import Intent
from perdure.store import effects, events, runs
from perdure.store.tables import EffectRow
from perdure.tools.files import protection
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.tool_names import built_ins
from perdure.tools.workspace.changes.items import named
from perdure.tools.workspace.worktrees import lifecycle
from perdure.tools.workspace.worktrees.branch import Branch
from perdure.tools.workspace.worktrees.state import Worktree, WorktreeState

_LONGEST_SUBJECT = 72
_LONGEST_BODY = 10_000


async def commit(context: RunContext, report: str) -> None:
    """For a run that has passed its checks. Raises RunFailure."""
    if not (worktree := context.tool_env.worktree):
        return
    await context.close_tools()
    try:
        protected = await asyncio.to_thread(protection.protected_globs, context.tool_env)
        if changed := await asyncio.to_thread(lifecycle.changed_protected, worktree, protected):
            raise RunFailure(Layer.AUTHORITY, f"The run changed protected files: {named(changed)}.")
        state = await asyncio.to_thread(lifecycle.finish, worktree, _message(context, report))
    except OSError as error:
        raise RunFailure(Layer.RUNTIME, f"Its changes could not be committed: {error}.") from None
    await context.store.write(_record_branch, context, worktree, state)


async def close(context: RunContext) -> None:
    """For a sealed run, once no call is at work. Nothing that goes wrong keeps it from closing."""
    if not (worktree := context.tool_env.worktree):
        return
    store = context.store
    if await store.read(effects.of_run, context.run_id, EffectState.STARTED, role=EffectRole.CALL):
        return
    try:
        message = _message(context, "The run did not succeed.", prefix="Unfinished: ")
        state = await asyncio.to_thread(lifecycle.finish, worktree, message)
    except OSError as error:
        state, where = WorktreeState(), str(worktree.top)
        with suppress(OSError):
            state = await asyncio.to_thread(lifecycle.abandon, worktree)
            where = f"the trash: perdure recover {short(context.run_id)}"
        note = f"Its worktree could not be committed: {error}. The files are in {where}"
        await store.write(
            events.lock_and_note, context.run_id, run_masker(context.tool_env).text(note), ok=False
        )
    await store.write(_record_branch, context, worktree, state)


@asynccontextmanager
async def reopened_for(context: RunContext, effect: EffectRow) -> AsyncIterator[None]:
    """Gives an undo that the author wrote a worktree to run in."""
    action = context.contract.actions.get(effect.tool)
    is_own = effect.tool in built_ins() or effect.id == branches.effect_id(context.run_id)
    only_requests = action and all(isinstance(each, HttpCall) for each in action.calls.values())
    if not context.tool_env.worktree or is_own or only_requests:
        yield
        return
    with suppress(OSError):  # The undo then says that its folder is missing.
        await asyncio.to_thread(lifecycle.reopen, context.tool_env.worktree)
    yield
    await close(context)


def _message(context: RunContext, report: str, prefix: str = "") -> str:
    subject = one_line(prefix + render(context.contract.outcome, context.values), _LONGEST_SUBJECT)
    body = run_masker(context.tool_env).text(report)[:_LONGEST_BODY].strip()
    parts = (run_masker(context.tool_env).text(subject), body, f"Perdure-Run: {context.run_id}")
    text = "\n\n".join(filter(None, parts)).replace("\0", "")
    return text.encode(errors="replace").decode() + "\n"


def _record_branch(
    db: Session, context: RunContext, worktree: Worktree, state: WorktreeState
) -> None:
    run, effect_id = runs.lock(db, context.run_id), branches.effect_id(context.run_id)
    if not state.commit or effects.get(db, effect_id):
        return
    call = context.invocation(effect_id, {"name": worktree.branch})
    effect = ledger.add(
        db, run, Intent(effect_id, context.run_id, context.contract, Branch(), call)
    )
    effect.state, effect.claimed_at, effect.settled_at = EffectState.DONE, now(), now()
    effect.result = f"Committed as {state.commit[:10]}, in {worktree.checkout}."
    label = call_label(effect.tool, effect.arguments)
    events.add(
        db, context.run_id, events.EventKind.RESULT, label=label, text=effect.result, ok=True
    )
