"""Preconditions of what comes before a run's first step."""

from dataclasses import replace

from sqlmodel import Session

from perdure.activities.job import Job
from perdure.activities.payloads import Item
from perdure.core.ids import RunId, SessionId
from perdure.core.labels import one_line, without_heading
from perdure.service.preconditions.base import Request, require
from perdure.sources import reading
from perdure.store import events, runs
from perdure.store.tables import Snapshot
from perdure.workflows import names


async def own_run(request: Request, run_id: RunId) -> RunId:
    await request.own_job(run_id)
    return run_id


async def next_turn(request: Request, session_id: SessionId) -> SessionId:
    require(request.workflow_id == names.session(session_id), "the session is another workflow's")
    return session_id


async def take_over(request: Request, child_id: str) -> str:
    parent = request.workflow_id.partition("/agent/")[0]
    require(child_id.startswith(f"{parent}/"), "that workflow is no child of this one")
    return child_id


async def make_worktree(request: Request, run_id: RunId) -> RunId:
    await request.desk.store.read(_require_set_up, await request.own_job(run_id), 0)
    return run_id


async def run_setup(request: Request, item: Item) -> Item:
    job = await request.own_job(item.run_id)
    require(item.position in range(_setup_commands(job)), "there is no such setup command")
    await request.desk.store.read(_require_set_up, job, item.position)
    return replace(item, label=one_line(without_heading(job.contract.setup[item.position].command)))


async def read_source(request: Request, item: Item) -> Item:
    job = await request.own_job(item.run_id)
    require(item.position in range(len(job.contract.sources)), "there is no such source")
    await request.desk.store.read(_require_source_due, job, item)
    return replace(item, label=reading.label(job.contract.sources[item.position]))


async def brief(request: Request, run_id: RunId) -> RunId:
    job = await request.own_job(run_id)
    await request.desk.store.read(_require_set_up, job, _setup_commands(job))
    return run_id


def _setup_commands(job: Job) -> int:
    return 0 if job.dry_run else len(job.contract.setup)


def _require_source_due(db: Session, job: Job, item: Item) -> None:
    if db.get(Snapshot, (job.id, item.position)) is None:
        require(runs.get(db, job.id).outcome is None, "the run has ended")
        _require_set_up(db, job, _setup_commands(job))


def _require_set_up(db: Session, job: Job, commands: int) -> None:
    """The run is admitted, and so many of its setup commands have run."""
    require(runs.get(db, job.id).admitted_at, "the run has not been admitted")
    if commands:
        done = {event.data.get("setup") for event in events.after(db, job.id, 0)}
        require(done >= set(range(commands)), "a setup command has not run")
