"""Preconditions of what comes before a run's first step."""

from dataclasses import replace

from sqlmodel import Session

from perdure.activities.context import RunContext
from perdure.activities.payloads import ItemRef
from perdure.core.ids import RunId, SessionId
from perdure.core.labels import one_line, without_heading
from perdure.service.preconditions.base import ActivityRequest, require
from perdure.sources import reader
from perdure.store import events, runs
from perdure.store.tables import SourceSnapshotRow
from perdure.workflows import names


async def own_run(request: ActivityRequest, run_id: RunId) -> RunId:
    await request.own_context(run_id)
    return run_id


async def next_turn(request: ActivityRequest, session_id: SessionId) -> SessionId:
    require(request.workflow_id == names.session(session_id), "the session is another workflow's")
    return session_id


async def terminate_stale_child(request: ActivityRequest, child_id: str) -> str:
    parent = request.workflow_id.partition("/agent/")[0]
    require(child_id.startswith(f"{parent}/"), "that workflow is no child of this one")
    return child_id


async def make_worktree(request: ActivityRequest, run_id: RunId) -> RunId:
    await request.worker.store.read(_require_set_up, await request.own_context(run_id), 0)
    return run_id


async def run_setup(request: ActivityRequest, item: ItemRef) -> ItemRef:
    context = await request.own_context(item.run_id)
    require(item.position in range(_setup_commands(context)), "there is no such setup command")
    await request.worker.store.read(_require_set_up, context, item.position)
    return replace(
        item, label=one_line(without_heading(context.contract.setup[item.position].command))
    )


async def read_source(request: ActivityRequest, item: ItemRef) -> ItemRef:
    context = await request.own_context(item.run_id)
    require(item.position in range(len(context.contract.sources)), "there is no such source")
    await request.worker.store.read(_require_source_due, context, item)
    return replace(item, label=reader.label(context.contract.sources[item.position]))


async def write_first_prompt(request: ActivityRequest, run_id: RunId) -> RunId:
    context = await request.own_context(run_id)
    await request.worker.store.read(_require_set_up, context, _setup_commands(context))
    return run_id


async def next_item(request: ActivityRequest, run_id: RunId) -> RunId:
    context = await request.own_context(run_id)
    run = await request.worker.store.read(runs.get, run_id)
    require(
        context.has_items and (run.has_chosen_items or run.outcome), "the run has chosen no items"
    )
    return run_id


def _setup_commands(context: RunContext) -> int:
    return 0 if context.dry_run else len(context.contract.setup)


def _require_source_due(db: Session, context: RunContext, item: ItemRef) -> None:
    if db.get(SourceSnapshotRow, (context.run_id, item.position)) is None:
        require(runs.get(db, context.run_id).outcome is None, "the run has ended")
        _require_set_up(db, context, _setup_commands(context))


def _require_set_up(db: Session, context: RunContext, commands: int) -> None:
    """The run is admitted, and so many of its setup commands have run."""
    require(runs.get(db, context.run_id).admitted_at, "the run has not been admitted")
    if commands:
        done = {event.data.get("setup") for event in events.after(db, context.run_id, 0)}
        require(done >= set(range(commands)), "a setup command has not run")
