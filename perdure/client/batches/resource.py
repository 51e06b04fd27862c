"""Start, follow, resume and cancel batches."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import datetime

from sqlmodel import Session

from perdure import service
from perdure.activities import batch_step
from perdure.client.base import Resource
from perdure.client.batches import results
from perdure.client.batches.plan import BatchLimits, BatchPlan, BatchRequest
from perdure.client.batches.results import RowResult
from perdure.client.runs import submission
from perdure.config import run_variables
from perdure.contracts.model import Contract
from perdure.core.errors import UsageError
from perdure.core.ids import RunId
from perdure.core.states import RunStatus
from perdure.effects import lifecycle
from perdure.maintenance import pruning
from perdure.policy.budget import MICRO
from perdure.store import batches, runs
from perdure.store.database import take_turns
from perdure.store.tables import ContractVersionRow
from perdure.store.tables.batches import BatchRow, BatchStatus
from perdure.workflows import names

_POLL_SECONDS = 0.25
_PAGE = 200


@dataclass(frozen=True)
class BatchView:
    id: str
    contract: str
    status: BatchStatus
    reason: str | None
    dry_run: bool
    total: int
    passed: int
    failed: int
    running: list[RunId]
    waiting: list[RunId]
    """The runs that wait for a person."""
    usd: float
    tokens: int
    unknown_usd: float
    unknown_tokens: int
    """The most that may have been billed besides, for requests that reported no usage."""
    created_at: datetime
    ui_url: str | None


class Batches(Resource):
    async def start(self, request: BatchRequest, limits: BatchLimits) -> BatchView:
        """Starts a batch. The same request again resumes the batch that it made."""
        plan = await asyncio.to_thread(
            lambda: BatchPlan(request, limits, self.settings, self.principal, self.store.uuid)
        )
        _set_limits(plan.batch, plan.version, limits)
        template = batches.folder_of(self.settings, plan.batch.id) / batch_step.TEMPLATE
        await asyncio.to_thread(plan.keep_template, template)
        await self._share_variables(plan.batch)
        await self.store.write(_create, plan)
        return await self.resume(plan.batch.id, limits)

    async def resume(self, prefix: str, limits: BatchLimits) -> BatchView:
        batch = await self.store.read(batches.find, self.principal, prefix)
        if batch.status is not BatchStatus.FINISHED:
            await self._share_variables(batch)
            batch = await self.store.write(_resume, batch.id, limits)
            await (await self.client.dispatch()).start_batch(batch)
        return await self.get(batch.id)

    async def cancel(self, prefix: str) -> BatchView:
        batch = await self.store.read(batches.find, self.principal, prefix)
        for run_id in await self.store.write(_cancel, batch.id):
            await self.client.wake(run_id)
        return await self.get(batch.id)

    async def get(self, prefix: str) -> BatchView:
        return await self.store.read(
            lambda db: self._view(db, batches.find(db, self.principal, prefix))
        )

    async def newest(self, limit: int) -> list[BatchView]:
        return await self.store.read(
            lambda db: [self._view(db, each) for each in batches.newest(db, self.principal, limit)]
        )

    async def follow(self, batch_id: str) -> AsyncIterator[BatchView]:
        while True:
            yield (view := await self.get(batch_id))
            if view.status is not BatchStatus.RUNNING:
                return
            await asyncio.sleep(_POLL_SECONDS)

    def results(self, prefix: str) -> Iterator[RowResult]:
        """One result for each row, model and repeat, in that order. This does blocking I/O."""
        batch = self.store.read_now(batches.find, self.principal, prefix)
        folder = batches.folder_of(self.settings, batch.id)
        for first in range(0, batch.total, _PAGE):
            positions = range(first, min(first + _PAGE, batch.total))
            yield from self.store.read_now(results.page, batch, positions, folder)

    def is_whole(self, batch_id: str) -> bool:
        """False once one of the batch's runs has been pruned. This does blocking I/O."""
        return not self.store.read_now(pruning.has_pruned_runs, batch_id)

    async def _share_variables(self, batch: BatchRow) -> None:
        await self.client.dispatch()
        settings = self.settings.for_profile(batch.profile)
        for model in batch.models:
            await self.client.share(run_variables.to_share(model["variables"], settings))

    def _view(self, db: Session, batch: BatchRow) -> BatchView:
        uncounted = [run for _, run in batches.under_way(db, batch.id) if run]
        unknown = batch.unknown_micro_usd + sum(run.unknown_micro_usd for run in uncounted)
        return BatchView(
            id=batch.id,
            contract=batch.contract,
            status=batch.status,
            reason=batch.reason,
            dry_run=batch.models[0]["dry_run"],
            total=batch.total,
            passed=batch.passed,
            failed=batch.failed,
            running=[run.id for run in uncounted if run.status is RunStatus.RUNNING],
            waiting=[run.id for run in uncounted if run.status is RunStatus.WAITING],
            usd=(batch.micro_usd + sum(run.micro_usd for run in uncounted)) / MICRO,
            tokens=batch.tokens + sum(run.input_tokens + run.output_tokens for run in uncounted),
            unknown_usd=unknown / MICRO,
            unknown_tokens=batch.unknown_tokens + sum(run.unknown_tokens for run in uncounted),
            created_at=batch.created_at,
            ui_url=service.workflow_url(self.settings, names.batch(batch.id, batch.resumes)),
        )


def _create(db: Session, plan: BatchPlan) -> None:
    take_turns(db, plan.batch.id)
    if db.get(BatchRow, plan.batch.id):
        return
    submission.grant_tools(db, plan.batch.principal, plan.checked)
    runs.keep_version(db, plan.version)
    db.add(plan.batch)
    for row in plan.rows():
        db.add(row)
        if row.number % _PAGE == 0:
            db.flush()


def _set_limits(batch: BatchRow, version: ContractVersionRow, limits: BatchLimits) -> None:
    for name in ("usd", "tokens"):
        if getattr(limits, name) is not None and version.body["budget"][name] is None:
            raise UsageError(
                f"--{name} sets aside each row's own cap before it starts, and there is none.",
                f"Give the contract a `budget.{name}`. For a prompt that began without --{name}, "
                "start anew with --fresh.",
            )
    batch.concurrency = limits.concurrency or batch.concurrency
    batch.max_tokens = limits.tokens or batch.max_tokens
    if limits.usd is not None:
        batch.max_micro_usd = round(limits.usd * MICRO)


def _resume(db: Session, batch_id: str, limits: BatchLimits) -> BatchRow:
    batch = batches.lock(db, batch_id)
    _set_limits(batch, db.get_one(ContractVersionRow, batch.version_id), limits)
    if batch.status in (BatchStatus.STOPPED, BatchStatus.CANCELLED):
        batch.status, batch.reason, batch.resumes = BatchStatus.RUNNING, None, batch.resumes + 1
    return batch


def _cancel(db: Session, batch_id: str) -> list[RunId]:
    batch = batches.lock(db, batch_id)
    if batch.status is BatchStatus.FINISHED:
        raise UsageError("This batch has finished already.")
    batch.status, batch.reason = BatchStatus.CANCELLED, "The batch was cancelled."
    contract = Contract.model_validate(db.get_one(ContractVersionRow, batch.version_id).body)
    going = [run.id for _, run in batch_step.count_closed(db, batch) if run]
    for run_id in going:
        lifecycle.decided(db, lifecycle.cancel(db, run_id, contract, batch_step.CANCELLED))
    return going
