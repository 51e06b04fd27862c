"""Ends a run's worktree, and puts the branch that it leaves into the ledger."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sqlmodel import Session

from perdure.activities.job import Job
from perdure.context.catalogue import built_ins
from perdure.contracts.model import HttpCall
from perdure.contracts.templates import render
from perdure.core.clock import now
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import short
from perdure.core.labels import call_label, one_line
from perdure.core.states import EffectState, Role
from perdure.effects import branches, ledger
from perdure.effects.intent import Intent
from perdure.store import effects, events, runs
from perdure.store.tables import Effect
from perdure.tools import protection
from perdure.tools.changes.items import named
from perdure.tools.worktrees import lifecycle
from perdure.tools.worktrees.branch import Branch
from perdure.tools.worktrees.state import State, Worktree

_LONGEST_SUBJECT = 72
_LONGEST_BODY = 10_000


async def commit(job: Job, report: str) -> None:
    """For a run that has passed its checks. Raises RunFailure."""
    if not (worktree := job.place.worktree):
        return
    await job.let_go()
    try:
        protected = await asyncio.to_thread(protection.protected_globs, job.place)
        if changed := await asyncio.to_thread(lifecycle.changed_protected, worktree, protected):
            raise RunFailure(Layer.AUTHORITY, f"The run changed protected files: {named(changed)}.")
        state = await asyncio.to_thread(lifecycle.finish, worktree, _message(job, report))
    except OSError as error:
        raise RunFailure(Layer.RUNTIME, f"Its changes could not be committed: {error}.") from None
    await job.place.require_store().write(_record_branch, job, worktree, state)


async def close(job: Job) -> None:
    """For a sealed run, once no call is at work. Nothing that goes wrong keeps it from closing."""
    if not (worktree := job.place.worktree):
        return
    store = job.place.require_store()
    if await store.read(effects.of_run, job.id, EffectState.STARTED, role=Role.CALL):
        return
    try:
        message = _message(job, "The run did not succeed.", prefix="Unfinished: ")
        state = await asyncio.to_thread(lifecycle.finish, worktree, message)
    except OSError as error:
        state, where = State(), str(worktree.top)
        with suppress(OSError):
            state = await asyncio.to_thread(lifecycle.abandon, worktree)
            where = f"the trash: perdure recover {short(job.id)}"
        note = f"Its worktree could not be committed: {error}. The files are in {where}"
        await store.write(events.tell, job.id, job.place.masker().text(note), ok=False)
    await store.write(_record_branch, job, worktree, state)


@asynccontextmanager
async def reopened_for(job: Job, effect: Effect) -> AsyncIterator[None]:
    """Gives an undo that the author wrote a worktree to run in."""
    action = job.contract.actions.get(effect.tool)
    is_own = effect.tool in built_ins() or effect.id == branches.effect_id(job.id)
    if not job.place.worktree or is_own or (action and isinstance(action.undo, HttpCall)):
        yield
        return
    with suppress(OSError):  # The undo then says that its folder is missing.
        await asyncio.to_thread(lifecycle.reopen, job.place.worktree)
    yield
    await close(job)


def _message(job: Job, report: str, prefix: str = "") -> str:
    subject = one_line(prefix + render(job.contract.outcome, job.values), _LONGEST_SUBJECT)
    body = job.place.masker().text(report)[:_LONGEST_BODY].strip()
    parts = (job.place.masker().text(subject), body, f"Perdure-Run: {job.id}")
    text = "\n\n".join(filter(None, parts)).replace("\0", "")
    return text.encode(errors="replace").decode() + "\n"


def _record_branch(db: Session, job: Job, worktree: Worktree, state: State) -> None:
    run, effect_id = runs.lock(db, job.id), branches.effect_id(job.id)
    if not state.commit or effects.get(db, effect_id):
        return
    call = job.call(effect_id, {"name": worktree.branch})
    effect = ledger.add(db, run, Intent(effect_id, job.id, job.contract, Branch(), call))
    effect.state, effect.claimed_at, effect.settled_at = EffectState.DONE, now(), now()
    effect.result = f"Committed as {state.commit[:10]}, in {worktree.checkout}."
    label = call_label(effect.tool, effect.arguments)
    events.add(db, job.id, events.Kind.RESULT, label=label, text=effect.result, ok=True)
