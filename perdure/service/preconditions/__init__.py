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
from perdure.service.preconditions import endings, starts, steps, verdicts
from perdure.service.preconditions.base import ActivityRequest, Skip

Precondition = Callable[[ActivityRequest, Any], Awaitable[Any]]
"""Returns the argument to go on with, with labels from the rows. Raises Unsupported or Skip."""


async def _checks_itself(_request: ActivityRequest, argument: object) -> object:
    return argument


PRECONDITIONS: dict[str, Precondition] = {
    "tick": _checks_itself,
    "advance_batch": _checks_itself,
    "downtime": _checks_itself,
    "next_turn": starts.next_turn,
    "admit": starts.own_run,
    "take_turn": starts.own_run,
    "take_over": starts.take_over,
    "make_worktree": starts.make_worktree,
    "run_setup": starts.run_setup,
    "read_source": starts.read_source,
    "brief": starts.brief,
    "think": steps.think,
    "compress": steps.compress,
    "act": steps.act,
    "gather": steps.gather,
    "check": verdicts.check,
    "repair": verdicts.repair,
    "staged": starts.own_run,
    "release": verdicts.release,
    "succeed": verdicts.succeed,
    "abort": endings.abort,
    "end_turn": endings.end_turn,
    "plan_closing": endings.plan_closing,
    "let_go": endings.close,
    "close": endings.close,
    "open_claims": endings.open_claims,
    "settle": endings.settle,
    "plan_undo": endings.plan_undo,
    "undo": endings.undo,
    "deliver": endings.deliver,
    "unsent": endings.posting,
    "any_left": endings.posting,
}
"""By activity. One that is not listed does not run."""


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
        if isinstance(result, ModelStep) and (order := result.squeeze):
            digest = payload_digests.of_compression(order)
            await self._worker.store.write(payload_digests.add, order.step.run_id, digest)
        return result
