"""One run of a contract: admit, read, work, verify, release, deliver. On failure, compensate."""

import asyncio
from dataclasses import replace
from itertools import count

from temporalio import workflow
from temporalio.common import SearchAttributeKey
from temporalio.exceptions import (
    ApplicationError,
    TerminatedError,
)

from perdure.activities.delivery import DeliveryActivities
from perdure.activities.payloads import (
    AbortRequest,
    Admission,
    CheckRef,
    ClosingPlan,
    CompensationRequest,
    DeliveryRef,
    ItemRef,
    StepRef,
    VerificationRound,
)
from perdure.activities.run.end import EndActivities
from perdure.activities.run.setup import SetupActivities
from perdure.activities.run.start import StartActivities
from perdure.activities.run.verification import VerificationActivities
from perdure.activities.tools.calls import ToolActivities
from perdure.core import visibility
from perdure.core.ids import RunId
from perdure.core.states import RunStatus
from perdure.workflows import names
from perdure.workflows.base import WakeableWorkflow, call, together
from perdure.workflows.children import abort_for, child, uncancellable
from perdure.workflows.clock import Clock, TimeLeft
from perdure.workflows.compensation import CompensationWorkflow
from perdure.workflows.turn import TurnState, TurnWorkflow


@workflow.defn(name="ContractRun")
class ContractRunWorkflow(WakeableWorkflow):
    @workflow.run
    async def run(self, run_id: RunId) -> str:
        abort = None
        try:
            if admission := await call(StartActivities.admit, run_id, "Admit the run"):
                if admission.is_queued:
                    await self.poll_activity(StartActivities.take_turn, run_id, "Take its turn")
                self.clock = Clock(TimeLeft(admission.seconds))
                await self.within_budget(run_id, self._work(run_id, admission))
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error.__cause__, TerminatedError):
                raise  # As if the run itself had been terminated: the janitor closes it.
            abort = abort_for(run_id, error)
        closing = await uncancellable(self._close(run_id, abort))
        if closing.outcome == RunStatus.CANCELLED and workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        if RunStatus(closing.outcome).is_bad:
            kind = closing.layer or closing.outcome
            raise ApplicationError(closing.reason, type=kind, non_retryable=True)
        return closing.outcome

    async def _work(self, run_id: RunId, job: Admission) -> None:
        if job.has_worktree:
            await call(SetupActivities.make_worktree, run_id, "Make the worktree")
        for command in job.setup:
            workflow.set_current_details("Setting up the workspace.")
            await call(SetupActivities.run_setup, command, f"Set up: {command.label}")
        workflow.set_current_details("Reading the sources.")
        await together(
            [call(StartActivities.read_source, s, f"Read {s.label}") for s in job.sources]
        )
        if not await call(StartActivities.brief, run_id, "Write the brief"):
            return

        step = StepRef(run_id, job.transcript_id, 1)
        for number in count():
            verdict = VerificationRound(
                await self._turn(step, job.thinker, is_repair=number > 0), number
            )
            if await self._verify(verdict, job.checks):
                break
            step = await call(VerificationActivities.repair, verdict, "Hand the evidence back")

        if job.stages:
            workflow.set_current_details("Releasing the staged effects.")
            for effect in await call(ToolActivities.staged, run_id, "List the staged effects"):
                await self.poll_activity(ToolActivities.release, effect, f"Release {effect.label}")
        if not await self._verify(verdict, job.checks_after_release):
            await call(
                VerificationActivities.repair,
                replace(verdict, may_repair=False),
                "Weigh the evidence",
            )
        await call(EndActivities.succeed, verdict.step, "Record the outcome")

    async def _turn(self, step: StepRef, thinker: str, *, is_repair: bool) -> StepRef:
        """The turn keeps the time while it runs, because it knows when it waits for a person."""
        summary = "Repair" if is_repair else "Do the work"
        workflow.set_current_details(f"{summary}: see the child workflow.")
        with self.clock.stopped():
            start = TurnState.of(step, self.clock.left, thinker)
            end = await child(
                TurnWorkflow.run, start, names.turn(workflow.info().workflow_id), summary
            )
            self.clock.set(end.left)
        if workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError  # The SDK drops one that arrives with the child's result.
        return end.step

    async def _verify(self, verdict: VerificationRound, checks: list[ItemRef]) -> bool:
        workflow.set_current_details("Verifying.")
        return all(
            [
                await call(
                    VerificationActivities.check, CheckRef(verdict, c.position), f"Verify {c.label}"
                )
                for c in checks
            ]
        )

    async def _close(self, run_id: RunId, abort: AbortRequest | None) -> ClosingPlan:
        if abort:
            await call(
                EndActivities.abort, abort, "Record the failure" if abort.layer else "Cancel"
            )
        closing = await call(EndActivities.plan_closing, run_id, "Look at what is left to do")
        if closing.needs_compensation:
            workflow.set_current_details("Compensating.")
            order = CompensationRequest(run_id, closing.roll_back)
            child_id = names.compensation(workflow.info().workflow_id)
            await child(CompensationWorkflow.run, order, child_id, "Compensate")
        if closing.deliveries:
            await call(EndActivities.let_go, run_id, "Let the next run start")
            await together([self._deliver(mail) for mail in closing.deliveries])
        await call(EndActivities.close, run_id, f"Close: {closing.outcome}")
        workflow.set_current_details(f"{closing.outcome}. {closing.reason}")
        if workflow.info().typed_search_attributes.get(_CONTRACT):
            workflow.upsert_search_attributes([_OUTCOME.value_set(closing.outcome)])
        return closing

    async def _deliver(self, mail: DeliveryRef) -> None:
        await self.poll_activity(
            DeliveryActivities.deliver, mail, f"Deliver {mail.topic} to {mail.label}"
        )


_CONTRACT = SearchAttributeKey.for_keyword(visibility.CONTRACT)
_OUTCOME = SearchAttributeKey.for_keyword(visibility.OUTCOME)
