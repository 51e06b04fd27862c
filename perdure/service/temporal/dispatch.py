"""Starts and signals workflows to match what is in the store. Each call is safe to repeat."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle
from temporalio.common import (
    Priority,
    SearchAttributeKey,
    SearchAttributePair,
    TypedSearchAttributes,
    WorkflowIDConflictPolicy,
    WorkflowIDReusePolicy,
)
from temporalio.exceptions import WorkflowAlreadyStartedError

from perdure.activities.payloads import CompensationRequest, DeliveryRequest
from perdure.config.settings import Settings
from perdure.core import visibility
from perdure.core.labels import one_line
from perdure.core.states import RunCause, RunStatus
from perdure.effects import compensation, delivery, lifecycle
from perdure.service.temporal import schedules
from perdure.service.temporal.cluster import has_search_attributes, is_trusted, workflow_url
from perdure.service.temporal.rpc import unless_gone
from perdure.store import runs, transcript
from perdure.store.database import Store
from perdure.store.tables import EffectRow, RunRow, ScheduleRow
from perdure.store.tables.batches import BatchRow
from perdure.workflows import batch as batching
from perdure.workflows import names
from perdure.workflows.base import WakeableWorkflow
from perdure.workflows.compensation import CompensationWorkflow
from perdure.workflows.contract_run import ContractRunWorkflow
from perdure.workflows.delivery import DeliveryWorkflow
from perdure.workflows.session import SessionWorkflow

_BEHIND_OTHER_WORK = Priority(priority_key=4)
_PROBE_TIMEOUT = timedelta(seconds=5)


def workflow_id(run: RunRow) -> str:
    """The id of the workflow that is in charge of the run."""
    return names.session(run.session_id) if run.session_id else _parent(run)


def _parent(run: RunRow) -> str:
    """What the ids of the run's child workflows start with."""
    if run.session_id:
        return names.session_turn(run.session_id, run.id)
    return names.contract_run(run.contract, run.id)


class Dispatch:
    def __init__(self, settings: Settings, store: Store, temporal: Client) -> None:
        self.settings = settings
        self.store = store
        self.temporal = temporal

    async def start(self, run: RunRow, *, only_to_close: bool = False) -> None:
        _, version = await self.store.read(runs.with_version, run.id)
        summary = (
            "Close a run whose workflow was ended" if only_to_close else version.body["outcome"]
        )
        with suppress(WorkflowAlreadyStartedError):
            await self.temporal.start_workflow(
                ContractRunWorkflow.run,
                run.id,
                id=names.closing(workflow_id(run)) if only_to_close else workflow_id(run),
                task_queue=self.store.task_queue(version.host),
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                search_attributes=await self._attributes(run),
                static_summary=one_line(summary, 180),
                static_details=f"It was {run.woke}. For its effects: `perdure runs show {run.id}`",
                priority=_BEHIND_OTHER_WORK if run.cause is RunCause.BATCH else Priority.default,
            )

    async def start_batch(self, batch: BatchRow) -> None:
        with suppress(WorkflowAlreadyStartedError):
            await self.temporal.start_workflow(
                batching.BatchWorkflow.run,
                batch.id,
                id=names.batch(batch.id, batch.resumes),
                task_queue=self.store.task_queue(await self._host(batch)),
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                search_attributes=await self._attributes(batch),
                static_summary=f"{batch.total} runs of {batch.contract}",
                static_details=f"For its results: `perdure batch show {batch.id}`",
            )

    async def compensate(
        self, run: RunRow, *, only_branch: bool = False
    ) -> WorkflowHandle[CompensationWorkflow, None]:
        request = await self.store.write(compensation.request_undo, run.id, only_branch)
        return await self.temporal.start_workflow(
            CompensationWorkflow.run,
            CompensationRequest(run.id, request=request, only_branch=only_branch),
            id=names.compensation(_parent(run)),
            task_queue=self.store.task_queue(await self._host(run)),
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            search_attributes=await self._attributes(run),
            static_summary="Compensate, by hand",
        )

    async def wake(self, run: RunRow) -> None:
        """Signals the run to reread its rows, after an answer, a ruling or a cancellation."""
        turn = names.turn(_parent(run))
        if run.outcome is None:
            if run.admitted_at:
                agents = await self.store.read(transcript.sub_agents, run.id)
                for waiting in (turn, *(names.agent(turn, agent) for agent in agents)):
                    await unless_gone(self._handle(waiting).signal(WakeableWorkflow.wake))
            if run.session_id:
                await self.signal_with_start(run)
            else:
                await unless_gone(self._handle(workflow_id(run)).signal(WakeableWorkflow.wake))
        elif run.outcome is RunStatus.CANCELLED and run.ended_at is None:
            await unless_gone(self._handle(turn if run.session_id else workflow_id(run)).cancel())
        await self.store.write(lifecycle.signalled, run.id, run.decisions)

    async def wake_after_sign_in(self, run: RunRow) -> None:
        """Reaches a run that is closing too, whose undo or delivery may be what waits."""
        if run.outcome is None:
            await self.wake(run)
            return
        for parent in (workflow_id(run), names.closing(workflow_id(run))):
            for waiting in (parent, names.compensation(parent)):
                await unless_gone(self._handle(waiting).signal(WakeableWorkflow.wake))

    async def signal_with_start(self, run: RunRow) -> None:
        """Wakes the session of a turn, and starts its workflow if it has none."""
        assert run.session_id
        await self.temporal.start_workflow(
            SessionWorkflow.run,
            run.session_id,
            id=workflow_id(run),
            task_queue=self.store.chat_queue(await self._host(run)),
            start_signal="wake",
            search_attributes=await self._attributes(run),
            static_summary="A conversation",
            static_details=f"To read it: `perdure sessions show {run.session_id}`",
        )

    def _handle(self, workflow: str) -> WorkflowHandle[Any, Any]:
        return self.temporal.get_workflow_handle(workflow)

    async def status_of(self, workflow: str) -> WorkflowExecutionStatus | None:
        found = await unless_gone(self._handle(workflow).describe())
        return found.status if found else None

    async def probe(self) -> None:
        """Raises RPCError unless Temporal answers from its database. No workflow has this id."""
        await unless_gone(self._handle("perdure-probe").describe(rpc_timeout=_PROBE_TIMEOUT))

    async def post(
        self, run: RunRow, request: DeliveryRequest, *, occasion: str = "", host: str | None = None
    ) -> None:
        """Starts a delivery workflow, once for each `occasion`, on `host` or else on the run's
        host.
        """
        with suppress(WorkflowAlreadyStartedError):
            await self.temporal.start_workflow(
                DeliveryWorkflow.run,
                request,
                id=names.delivery(workflow_id(run), request.topics) + occasion,
                task_queue=self.store.task_queue(host or await self._host(run)),
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                search_attributes=await self._attributes(run),
            )

    async def send_again(self, send: EffectRow) -> None:
        """Resends a notification that a person has ruled undelivered, once for each ruling."""
        run = await self.store.read(runs.get, send.run_id)
        if topic := await self.store.read(delivery.topic_of, send):
            await self.post(
                run, DeliveryRequest(run.id, [topic]), occasion=f"/again/{send.position}"
            )

    async def reconcile(self, schedule: ScheduleRow) -> ScheduleRow:
        """Sends a schedule's pending change to Temporal, or records one that was made there."""
        tags = await self._attributes(schedule)
        return await schedules.reconcile(
            self.temporal, self.store, schedule, tags, may_resume=self.is_trusted()
        )

    def is_trusted(self) -> bool:
        return is_trusted(self.settings)

    def link(self, run: RunRow) -> str | None:
        return workflow_url(self.settings, workflow_id(run))

    async def _host(self, of: RunRow | BatchRow) -> str:
        return await self.store.read(runs.host_of, of.version_id) if self.store.has_hosts else ""

    async def _attributes(
        self, of: RunRow | ScheduleRow | BatchRow
    ) -> TypedSearchAttributes | None:
        if not await has_search_attributes(self.settings, self.temporal):
            return None
        values = {visibility.CONTRACT: of.contract, visibility.PRINCIPAL: of.principal}
        return TypedSearchAttributes(
            [SearchAttributePair(SearchAttributeKey.for_keyword(k), v) for k, v in values.items()]
        )
