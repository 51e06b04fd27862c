"""One conversation. Temporal allows one workflow for each id, so one turn runs at a time."""

import asyncio
from dataclasses import replace

from temporalio import workflow

from perdure.activities.model.compression import CompressionActivities
from perdure.activities.payloads import CompensationRequest, SessionTask, TurnEnd
from perdure.activities.session import SessionActivities
from perdure.core.ids import SessionId
from perdure.workflows import names
from perdure.workflows.base import (
    WakeableWorkflow,
    abort_request,
    history_is_long,
    run_activity,
    run_child,
    uncancellable,
)
from perdure.workflows.compensation import CompensationWorkflow
from perdure.workflows.turn import TurnState, TurnWorkflow

_IDLE_SECONDS = 600
_LONG_HISTORY = 1000
"""Shorter than a turn's, because a person waits while a cold worker replays it."""


@workflow.defn(name="Session")
class SessionWorkflow(WakeableWorkflow):
    @workflow.run
    async def run(self, session_id: SessionId) -> None:
        while not history_is_long(_LONG_HISTORY):
            seen = self.wakes
            if task := await run_activity(
                SessionActivities.next_turn, session_id, "Take the next message"
            ):
                await self._run_turn(task, names.session_turn(session_id, task.run_id))
                continue
            workflow.set_current_details("Waiting for a message.")
            await self.sleep_unless_woken(_IDLE_SECONDS, "Wait for a message", seen)
            if self.wakes == seen:
                return
        workflow.continue_as_new(session_id)

    async def _run_turn(self, task: SessionTask, parent: str) -> None:
        workflow.set_current_details(f"Turn {task.run_id}")
        ended = TurnEnd(task.run_id)
        try:
            await _run_task(task, parent)
        except (Exception, asyncio.CancelledError) as error:
            ended = replace(ended, abort=abort_request(task.run_id, error))
        await uncancellable(_end_turn(ended, parent))
        if workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError


async def _run_task(task: SessionTask, parent: str) -> None:
    if task.step:
        start = TurnState(task.step, task.seconds, task.model_name)
        await run_child(TurnWorkflow.run, start, names.turn(parent), "Answer")
    elif task.compression:
        await run_activity(CompressionActivities.compress, task.compression, "Compress the history")
    elif task.undoes:
        request = CompensationRequest(task.undoes, request=task.run_id)
        await run_child(
            CompensationWorkflow.run, request, names.compensation(parent), "Undo the last turn"
        )


async def _end_turn(ended: TurnEnd, parent: str) -> None:
    if request := await run_activity(SessionActivities.end_turn, ended, "End the turn"):
        await run_child(
            CompensationWorkflow.run, request, names.compensation(parent), "Settle open claims"
        )
        await run_activity(
            SessionActivities.end_turn, replace(ended, is_settled=True), "End the turn"
        )
