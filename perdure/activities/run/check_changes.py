"""Puts what a sandboxed check changes in the workspace into the ledger, so that undo covers it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlmodel import Session

from perdure.activities.context import RunContext
from perdure.activities.payloads import CheckRef
from perdure.contracts.model import CommandCheck
from perdure.core.clock import now
from perdure.core.ids import EffectId, derived_id
from perdure.core.states import EffectState
from perdure.effects import ledger, lifecycle
from perdure.policy.intent import Intent
from perdure.store import effects, runs
from perdure.tools.contract_commands.check_tool import CheckChanges
from perdure.tools.shell.launch import LaunchData
from perdure.tools.workspace.globs import is_cache


@asynccontextmanager
async def recorded(
    context: RunContext, ref: CheckRef, check: CommandCheck, launch_data: LaunchData | None
) -> AsyncIterator[None]:
    """The row comes first, since a run that is cancelled does not wait for its check."""
    if context.tool_env.worktree or not (launch_data and launch_data["supervised"]):
        yield
        return
    store, tool = context.tool_env.require_store(), CheckChanges()
    effect_id = EffectId(derived_id(context.id, "check", ref.round.number, ref.position))
    launch_data["record"] = effect_id
    arguments = {"command": check.command, "timeout": check.timeout.total_seconds()}
    call = context.call(effect_id, arguments, dict(launch_data))
    await store.write(_add, intent := Intent(effect_id, context.id, context.contract, tool, call))
    yield
    records = await asyncio.to_thread(tool.records, call, None)
    if not any(each.git or not all(is_cache(c.path) for c in each.changes) for each in records):
        await store.write(_remove, intent)


def _add(db: Session, intent: Intent) -> None:
    lifecycle.require_open(run := runs.lock(db, intent.run_id))
    if effects.get(db, intent.id) is None:
        effect = ledger.add(db, run, intent)
        effect.state, effect.prepared = EffectState.DONE, intent.call.prepared
        effect.claimed_at = effect.settled_at = now()
        effect.result = "What this check changed in the workspace."


def _remove(db: Session, intent: Intent) -> None:
    if runs.lock(db, intent.run_id).outcome is None and (effect := effects.get(db, intent.id)):
        db.delete(effect)
