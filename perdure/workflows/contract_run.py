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
from perdure.workflows.base import (
    WakeableWorkflow,
    abort_request,
    gather_all,
    run_activity,
    run_child,
    uncancellable,
)
from perdure.workflows.clock import Clock, TimeLeft
from perdure.workflows.compensation import CompensationWorkflow
from perdure.workflows.items import run_items
from perdure.workflows.turn import TurnState, TurnWorkflow


@workflow.defn(name="ContractRun")
class ContractRunWorkflow(WakeableWorkflow):
    @workflow.run
    async def run(self, run_id: RunId) -> str:
        abort = None
        try:
            if admission := await run_activity(StartActivities.admit, run_id, "Admit the run"):
                if admission.is_queued:
                    await self.poll_activity(
                        StartActivities.acquire_lease, run_id, "Wait for the lease"
                    )
                self.clock = Clock(TimeLeft(admission.seconds))
                if not admission.has_chosen_items:
                    await self.within_budget(run_id, self._work(run_id, admission))
                if admission.has_items:  # Each has a time budget of its own.
                    await run_items(self, run_id, is_closing=False)
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error.__cause__, TerminatedError):
                raise  # As if the run itself had been terminated: the janitor closes it.
            abort = abort_request(run_id, error)
        closing = await uncancellable(self._close(run_id, abort))
        if closing.outcome == RunStatus.CANCELLED and workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        if RunStatus(closing.outcome).is_bad:
            kind = closing.layer or closing.outcome
            raise ApplicationError(closing.reason, type=kind, non_retryable=True)
        return closing.outcome

    async def _work(self, run_id: RunId, admission: Admission) -> None:
        if admission.has_worktree:
            await run_activity(SetupActivities.make_worktree, run_id, "Make the worktree")
        for command in admission.setup:
            workflow.set_current_details("Setting up the workspace.")
            await run_activity(SetupActivities.run_setup, command, f"Set up: {command.label}")
        workflow.set_current_details("Reading the sources.")
        await gather_all(
            [
                run_activity(StartActivities.read_source, s, f"Read {s.label}")
                for s in admission.sources
            ]
        )
        summary = "Choose the items" if admission.has_items else "Write the first prompt"
        goes_ahead = await run_activity(StartActivities.write_first_prompt, run_id, summary)
        if admission.has_items or not goes_ahead:
            return

        step = StepRef(run_id, admission.transcript_id, 1)
        for number in count():
            verification = VerificationRound(
                await self._turn(step, admission.model_name, is_repair=number > 0), number
            )
            if await self._verify(verification, admission.checks):
                break
            step = await run_activity(
                VerificationActivities.repair, verification, "Ask for a repair"
            )

        if admission.stages:
            workflow.set_current_details("Releasing the staged effects.")
            for effect in await run_activity(
                ToolActivities.list_staged, run_id, "List the staged effects"
            ):
                await self.poll_activity(ToolActivities.release, effect, f"Release {effect.label}")
        if not await self._verify(verification, admission.checks_after_release):
            await run_activity(
                VerificationActivities.repair,
                replace(verification, may_repair=False),
                "Report the failed checks",
            )
        await run_activity(EndActivities.succeed, verification.step, "Record the outcome")

    async def _turn(self, step: StepRef, model_name: str, *, is_repair: bool) -> StepRef:
        """Runs the agent loop, which counts the time itself, since it knows when it waits."""
        summary = "Repair" if is_repair else "Do the work"
        workflow.set_current_details(f"{summary}: see the child workflow.")
        with self.clock.stopped():
            start = TurnState.of(step, self.clock.left, model_name)
            end = await run_child(
                TurnWorkflow.run, start, names.turn(workflow.info().workflow_id), summary
            )
            self.clock.set(end.time_left)
        if workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError  # The SDK drops one that arrives with the child's result.
        return end.step

    async def _verify(self, verification: VerificationRound, checks: list[ItemRef]) -> bool:
        workflow.set_current_details("Verifying.")
        return all(
            [
                await run_activity(
                    VerificationActivities.check,
                    CheckRef(verification, c.position),
                    f"Verify {c.label}",
                )
                for c in checks
            ]
        )

    async def _close(self, run_id: RunId, abort: AbortRequest | None) -> ClosingPlan:
        if abort:
            await run_activity(
                EndActivities.abort, abort, "Record the failure" if abort.layer else "Cancel"
            )
        closing = await run_activity(EndActivities.plan_closing, run_id, "Plan the closing")
        if closing.has_open_items:
            await run_items(self, run_id, is_closing=True)
        if closing.needs_compensation:
            workflow.set_current_details("Compensating.")
            request = CompensationRequest(run_id, closing.roll_back)
            child_id = names.compensation(workflow.info().workflow_id)
            await run_child(CompensationWorkflow.run, request, child_id, "Compensate")
        if closing.deliveries:
            await run_activity(EndActivities.release_lease, run_id, "Let the next run start")
            await gather_all([self._deliver(ref) for ref in closing.deliveries])
        await run_activity(EndActivities.close, run_id, f"Close: {closing.outcome}")
        workflow.set_current_details(f"{closing.outcome}. {closing.reason}")
        if workflow.info().typed_search_attributes.get(_CONTRACT):
            workflow.upsert_search_attributes([_OUTCOME.value_set(closing.outcome)])
        return closing

    async def _deliver(self, ref: DeliveryRef) -> None:
        await self.poll_activity(
            DeliveryActivities.deliver, ref, f"Deliver {ref.topic} to {ref.label}"
        )


_CONTRACT = SearchAttributeKey.for_keyword(visibility.CONTRACT)
_OUTCOME = SearchAttributeKey.for_keyword(visibility.OUTCOME)
