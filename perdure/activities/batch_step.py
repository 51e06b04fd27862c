"""A batch's step: count the runs that have closed, and start those that there is room for."""

import asyncio
import shutil
from collections.abc import Container, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlmodel import Session
from temporalio import activity

from perdure.activities.context import ActivityGroup
from perdure.config.limits import Budget
from perdure.core.errors import PerdureError
from perdure.core.ids import RunId, derived_id, random_id, short
from perdure.core.labels import unknown_spend
from perdure.core.states import RunCause, RunStatus
from perdure.policy.budget import MICRO
from perdure.store import batches, runs
from perdure.store.tables import ContractVersionRow, RunRow
from perdure.store.tables.batches import BatchInputRow, BatchRow, BatchRunRow, BatchStatus

CANCELLED = "Its batch was cancelled."
PASSING = (RunStatus.SUCCEEDED, RunStatus.NOTHING_TO_REPORT)
TEMPLATE = "template"

_POLL_SECONDS = 0.15
_POLLS = 400
_MOST_AT_A_STEP = 200
"""A file of bad rows must not hold the store's lock for long."""


class BatchActivities(ActivityGroup):
    @activity.defn
    async def advance_batch(self, batch_id: str) -> str | None:
        """Starts rows, and waits until one ends. Returns the progress, or None at the end."""
        batch, under_way = await self.store.write(_advance, batch_id)
        if batch.status is not BatchStatus.RUNNING:
            return None
        for batch_run, run in under_way:
            if run is None:
                await self._start(batch, batch_run)
            elif run.admitted_at is None and activity.info().attempt > 1:
                await self.worker.dispatch.start(run)
        running = {batch_run.position for batch_run, _ in under_way}
        for _ in range(_POLLS):
            if activity.is_worker_shutdown() or await self.store.read(_has_work, batch_id, running):
                break
            await asyncio.sleep(_POLL_SECONDS)
        return f"{batch.passed} passed and {batch.failed} failed, of {batch.total}."

    async def _start(self, batch: BatchRow, batch_run: BatchRunRow) -> None:
        workspace = batches.folder_of(self.worker.settings, batch.id) / str(batch_run.run_id)
        try:
            await asyncio.to_thread(_copy_template, workspace)
        except OSError as error:
            reason = f"A row's workspace cannot be made: {error}"[:500]
            await self.store.write(batches.stop, batch.id, batch.resumes, reason)
            raise PerdureError(reason) from error
        if run := await self.store.write(_create_run, batch_run, workspace):
            await self.worker.dispatch.start(run)


def _copy_template(workspace: Path) -> None:
    if workspace.exists():
        return
    with TemporaryDirectory(dir=workspace.parent) as scratch:
        draft = shutil.copytree(workspace.with_name(TEMPLATE), Path(scratch, "copy"), symlinks=True)
        try:
            draft.rename(workspace)
        except OSError:
            if not workspace.exists():  # Otherwise an earlier attempt has made it.
                raise


def _has_work(db: Session, batch_id: str, running: Container[int]) -> bool:
    """Whether one of these rows has ended or lacks its run, or none of them is left."""
    found = [
        run for batch_run, run in batches.under_way(db, batch_id) if batch_run.position in running
    ]
    return not found or any(run is None or run.ended_at for run in found)


def count_closed(db: Session, batch: BatchRow) -> list[tuple[BatchRunRow, RunRow | None]]:
    """Adds the closed runs to the locked batch's counters. Returns what is still under way."""
    left: list[tuple[BatchRunRow, RunRow | None]] = []
    for batch_run, run in batches.under_way(db, batch.id):
        if run is None or run.ended_at is None:
            left.append((batch_run, run))
            continue
        batch.micro_usd += run.micro_usd
        batch.tokens += run.input_tokens + run.output_tokens
        batch.unknown_micro_usd += run.unknown_micro_usd
        batch.unknown_tokens += run.unknown_tokens
        if run.status is RunStatus.CANCELLED and run.reason == CANCELLED:
            batch_run.run_id = RunId(random_id())
            left.append((batch_run, None))
        else:
            batch_run.is_over = True
            batch.passed += run.status in PASSING
            batch.failed += run.status not in PASSING
    return left


def _advance(
    db: Session, batch_id: str
) -> tuple[BatchRow, Sequence[tuple[BatchRunRow, RunRow | None]]]:
    batch = batches.lock(db, batch_id)
    left = count_closed(db, batch)
    if batch.status is not BatchStatus.RUNNING:
        return batch, []
    budget = Budget.model_validate(db.get_one(ContractVersionRow, batch.version_id).body["budget"])
    running = [pair for pair in left if pair[1]]
    queued = [batch_run for batch_run, run in left if run is None]
    shortfall = None
    for _ in range(_MOST_AT_A_STEP):
        if len(running) >= batch.concurrency or not (queued or batch.taken < batch.total):
            break
        if shortfall := _shortfall(batch, budget, len(running) + 1):
            break
        if not (batch_run := queued.pop(0) if queued else _take(db, batch)).is_over:
            running.append((batch_run, None))
    if batch.passed + batch.failed == batch.total:
        batch.status = BatchStatus.FINISHED
    elif shortfall and not running:
        batch.status, batch.reason = BatchStatus.STOPPED, shortfall
    return batch, running


def _shortfall(batch: BatchRow, budget: Budget, at_once: int) -> str | None:
    """Returns why the batch's budget cannot cover the full cap of so many runs, if it cannot."""
    unknown = unknown_spend(batch.unknown_tokens, batch.unknown_micro_usd / MICRO)
    note = f" That allows for requests of unknown cost: {unknown}." if unknown else ""
    if batch.max_micro_usd is not None and budget.usd is not None:
        left = batch.max_micro_usd - batch.micro_usd - batch.unknown_micro_usd
        if left < at_once * round(budget.usd * MICRO):
            need = f"a row may need ${budget.usd:.4f}"
            return f"${left / MICRO:.4f} of --usd is left, and {need}.{note}"
    if batch.max_tokens is not None and budget.tokens is not None:
        left = batch.max_tokens - batch.tokens - batch.unknown_tokens
        if left < at_once * budget.tokens:
            return f"{left:,} of --tokens are left, and a row may need {budget.tokens:,}.{note}"
    return None


def _take(db: Session, batch: BatchRow) -> BatchRunRow:
    at = batches.coordinates(batch, batch.taken)
    batch_run = BatchRunRow(batch_id=batch.id, position=batch.taken, principal=batch.principal)
    batch.taken += 1
    if db.get_one(BatchInputRow, (batch.id, at.row)).error:
        batch_run.is_over = True
        batch.failed += 1
    else:
        batch_run.run_id = RunId(random_id())
    db.add(batch_run)
    return batch_run


def _create_run(db: Session, batch_run: BatchRunRow, workspace: Path) -> RunRow | None:
    batch = batches.lock(db, batch_run.batch_id)
    if batch.status is not BatchStatus.RUNNING or batch_run.run_id is None:
        return None
    at = batches.coordinates(batch, batch_run.position)
    row = db.get_one(BatchInputRow, (batch.id, at.row))
    version = _with_workspace(db.get_one(ContractVersionRow, batch.version_id), workspace)
    run = RunRow(
        id=batch_run.run_id,
        principal=batch.principal,
        profile=batch.profile,
        contract=batch.contract,
        version_id=version.id,
        inputs=row.inputs,
        cause=RunCause.BATCH,
        woke=f"started for row {at.row + 1} of batch {short(batch.id)}",
        **batch.models[at.model],
    )
    return runs.create(db, run, version)


def _with_workspace(version: ContractVersionRow, workspace: Path) -> ContractVersionRow:
    """Returns the contract's version for a row's workspace, with its copied scripts pinned."""
    if version.body.get("worktree"):
        return version
    copies = {
        str(workspace / Path(path).relative_to(version.workspace)): digest
        for path, digest in version.pins.items()
        if Path(path).is_relative_to(version.workspace)
    }
    own = derived_id(version.id, workspace)
    return version.but(id=own, workspace=str(workspace), pins=version.pins | copies)
