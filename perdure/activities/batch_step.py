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
        """How far it is, or None once it has ended. Returns when there is more to do."""
        batch, under_way = await self.store.write(_advance, batch_id)
        if batch.status is not BatchStatus.RUNNING:
            return None
        for trial, run in under_way:
            if run is None:
                await self._start(batch, trial)
            elif run.admitted_at is None and activity.info().attempt > 1:
                await self.worker.dispatch.start(run)
        going = {trial.position for trial, _ in under_way}
        for _ in range(_POLLS):
            if activity.is_worker_shutdown() or await self.store.read(_has_news, batch_id, going):
                break
            await asyncio.sleep(_POLL_SECONDS)
        return f"{batch.passed} passed and {batch.failed} failed, of {batch.total}."

    async def _start(self, batch: BatchRow, trial: BatchRunRow) -> None:
        workspace = batches.folder_of(self.worker.settings, batch.id) / str(trial.run_id)
        try:
            await asyncio.to_thread(_copy_template, workspace)
        except OSError as error:
            reason = f"A row's workspace cannot be made: {error}"[:500]
            await self.store.write(batches.stop, batch.id, batch.resumes, reason)
            raise PerdureError(reason) from error
        if run := await self.store.write(_create_run, trial, workspace):
            await self.worker.dispatch.start(run)


def _copy_template(workspace: Path) -> None:
    if workspace.exists():
        return
    with TemporaryDirectory(dir=workspace.parent) as scratch:
        draft = shutil.copytree(workspace.with_name(TEMPLATE), Path(scratch, "copy"), symlinks=True)
        try:
            draft.rename(workspace)
        except OSError:
            if not workspace.exists():  # Else an overtaken attempt has made it.
                raise


def _has_news(db: Session, batch_id: str, going: Container[int]) -> bool:
    """Rows that were cancelled, and wait for a place, are no news."""
    found = [run for trial, run in batches.under_way(db, batch_id) if trial.position in going]
    return not found or any(run is None or run.ended_at for run in found)


def count_closed(db: Session, batch: BatchRow) -> list[tuple[BatchRunRow, RunRow | None]]:
    """Adds the closed runs to the locked batch's counters. Returns what is still under way."""
    left: list[tuple[BatchRunRow, RunRow | None]] = []
    for trial, run in batches.under_way(db, batch.id):
        if run is None or run.ended_at is None:
            left.append((trial, run))
            continue
        batch.micro_usd += run.micro_usd
        batch.tokens += run.input_tokens + run.output_tokens
        batch.unknown_micro_usd += run.unknown_micro_usd
        batch.unknown_tokens += run.unknown_tokens
        if run.status is RunStatus.CANCELLED and run.reason == CANCELLED:
            trial.run_id = RunId(random_id())
            left.append((trial, None))
        else:
            trial.is_over = True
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
    going = [pair for pair in left if pair[1]]
    queued = [trial for trial, run in left if run is None]
    shortfall = None
    for _ in range(_MOST_AT_A_STEP):
        if len(going) >= batch.concurrency or not (queued or batch.taken < batch.total):
            break
        if shortfall := _shortfall(batch, budget, len(going) + 1):
            break
        if not (trial := queued.pop(0) if queued else _take(db, batch)).is_over:
            going.append((trial, None))
    if batch.passed + batch.failed == batch.total:
        batch.status = BatchStatus.FINISHED
    elif shortfall and not going:
        batch.status, batch.reason = BatchStatus.STOPPED, shortfall
    return batch, going


def _shortfall(batch: BatchRow, budget: Budget, at_once: int) -> str | None:
    """Each run holds the whole of its own cap, so the total never cuts a row short."""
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
    trial = BatchRunRow(batch_id=batch.id, position=batch.taken, principal=batch.principal)
    batch.taken += 1
    if db.get_one(BatchInputRow, (batch.id, at.row)).error:
        trial.is_over = True
        batch.failed += 1
    else:
        trial.run_id = RunId(random_id())
    db.add(trial)
    return trial


def _create_run(db: Session, trial: BatchRunRow, workspace: Path) -> RunRow | None:
    batch = batches.lock(db, trial.batch_id)
    if batch.status is not BatchStatus.RUNNING or trial.run_id is None:
        return None
    at = batches.coordinates(batch, trial.position)
    row = db.get_one(BatchInputRow, (batch.id, at.row))
    version = _moved(db.get_one(ContractVersionRow, batch.version_id), workspace)
    run = RunRow(
        id=trial.run_id,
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


def _moved(version: ContractVersionRow, workspace: Path) -> ContractVersionRow:
    """The copies of its scripts are pinned, and so protected, as the originals are."""
    if version.body.get("worktree"):
        return version
    copies = {
        str(workspace / Path(path).relative_to(version.workspace)): digest
        for path, digest in version.pins.items()
        if Path(path).is_relative_to(version.workspace)
    }
    own = derived_id(version.id, workspace)
    return version.but(id=own, workspace=str(workspace), pins=version.pins | copies)
