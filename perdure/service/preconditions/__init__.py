"""Checks each activity's argument against the rows, before the activity runs.

Whoever reaches Temporal can start any workflow, complete any activity with any result, and, as a
worker, schedule any activity with any argument. So a workflow's word proves nothing: not that a
check passed, that a step is next, or that somebody asked for an undo.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from perdure.activities import payload_digests
from perdure.activities.context import WorkerContext
from perdure.activities.payloads import ModelStep
from perdure.service.preconditions import agent_loop, run_end, run_start, verification
from perdure.service.preconditions.base import ActivityRequest, Skip

Precondition = Callable[[ActivityRequest, Any], Awaitable[Any]]
"""Returns the argument, with its labels read from the store. Raises UnsupportedRequest or Skip."""


async def _checks_itself(_request: ActivityRequest, argument: object) -> object:
    return argument


PRECONDITIONS: dict[str, Precondition] = {
    "tick": _checks_itself,
    "advance_batch": _checks_itself,
    "downtime": _checks_itself,
    "next_turn": run_start.next_turn,
    "admit": run_start.own_run,
    "take_turn": run_start.own_run,
    "take_over": run_start.terminate_stale_child,
    "make_worktree": run_start.make_worktree,
    "run_setup": run_start.run_setup,
    "read_source": run_start.read_source,
    "brief": run_start.write_first_prompt,
    "next_item": run_start.next_item,
    "think": agent_loop.call_model,
    "compress": agent_loop.compress,
    "act": agent_loop.call_tool,
    "read_file": agent_loop.call_tool,
    "gather": agent_loop.collect_subagents,
    "check": verification.check,
    "repair": verification.repair,
    "staged": run_start.own_run,
    "release": verification.release,
    "succeed": verification.succeed,
    "abort": run_end.abort,
    "end_turn": run_end.end_turn,
    "plan_closing": run_end.plan_closing,
    "let_go": run_end.close,
    "close": run_end.close,
    "open_claims": run_end.open_claims,
    "settle": run_end.settle,
    "plan_undo": run_end.plan_undo,
    "undo": run_end.undo,
    "deliver": run_end.deliver,
    "unsent": run_end.delivery_request,
    "any_left": run_end.delivery_request,
}
"""The precondition of each activity type, as histories name it. An unlisted one does not run."""


class Preconditions(Interceptor):
    def __init__(self, worker: WorkerContext) -> None:
        self._worker = worker

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Checked(next, self._worker)


class _Checked(ActivityInboundInterceptor):
    def __init__(self, inner: ActivityInboundInterceptor, worker: WorkerContext) -> None:
        super().__init__(inner)
        self._worker = worker

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info, [argument] = activity.info(), input.args
        request = ActivityRequest(self._worker, info.workflow_id or "")
        try:
            input.args = [await PRECONDITIONS[info.activity_type](request, argument)]
        except Skip as skip:
            return skip.result
        result = await self.next.execute_activity(input)
        if isinstance(result, ModelStep) and (requested := result.compression):
            digest = payload_digests.of_compression(requested)
            await self._worker.store.write(payload_digests.add, requested.step.run_id, digest)
        return result
