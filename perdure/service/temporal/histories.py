"""Deletes the histories of idle ticks, and of sessions, which hold call labels and errors."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client

from perdure.core import visibility
from perdure.core.ids import RunId, SessionId, TranscriptId
from perdure.core.states import RunStatus
from perdure.service.temporal.rpc import unless_gone
from perdure.workflows import names

T = TypeVar("T")

_CONCURRENCY = 16
_POLL_SECONDS = 0.2


class _Execution(NamedTuple):
    workflow: str
    run: str | None = None
    """None means the workflow's latest run."""


async def delete(
    temporal: Client, session_id: SessionId, agents: Mapping[RunId, Sequence[TranscriptId]]
) -> None:
    """Ends and deletes a session's workflows, and waits until they are gone. It has no timeout."""
    await delete_family(temporal, names.session(session_id), _workflow_ids(session_id, agents))


async def delete_family(temporal: Client, first: str, known: Iterable[str]) -> None:
    """Ends and deletes all workflows whose ids start with `first`, and waits for that."""
    named = {_Execution(workflow) for workflow in known}
    query = f"WorkflowId STARTS_WITH '{first}'"

    async def listed() -> set[_Execution]:
        return {_Execution(each.id, each.run_id) async for each in temporal.list_workflows(query)}

    async def exists(each: _Execution) -> bool:
        handle = temporal.get_workflow_handle(each.workflow, run_id=each.run)
        return await unless_gone(handle.describe()) is not None

    # Temporal's list lags behind. So start from the ids in the store too, and follow each execution
    # back to its parent and its earlier runs.
    while found := await _with_ancestors(temporal, named | await listed()):
        await _for_each(partial(_remove, temporal), found)
        for each in found:
            while await exists(each):
                await asyncio.sleep(_POLL_SECONDS)
        named = {_Execution(first)}


async def delete_idle(
    temporal: Client, queue: str, since: datetime | None, before: datetime, *, by_outcome: bool
) -> None:
    """Deletes the histories of slots and skipped runs that ended in this period.

    The store has all that they record. Without `by_outcome` it deletes only those of slots, for a
    namespace that lacks our search attributes.
    """
    kind = "WorkflowType = 'Slot'"
    if by_outcome:
        kind = f"({kind} OR {visibility.OUTCOME} = '{RunStatus.SKIPPED}')"
    query = f"TaskQueue = '{queue}' AND {kind} AND ExecutionStatus = 'Completed'"
    query += f" AND CloseTime < '{before.isoformat()}'"
    if since:
        query += f" AND CloseTime > '{since.isoformat()}'"
    async for each in temporal.list_workflows(query):
        await _remove(temporal, _Execution(each.id, each.run_id))


async def _remove(temporal: Client, each: _Execution) -> None:
    execution = WorkflowExecution(workflow_id=each.workflow, run_id=each.run or "")
    request = DeleteWorkflowExecutionRequest(
        namespace=temporal.namespace, workflow_execution=execution
    )
    await unless_gone(temporal.workflow_service.delete_workflow_execution(request, retry=True))


def _workflow_ids(
    session_id: SessionId, agents: Mapping[RunId, Sequence[TranscriptId]]
) -> Iterator[str]:
    yield names.session(session_id)
    for run_id, below in agents.items():
        parent = names.session_turn(session_id, run_id)
        yield from (names.turn(parent), names.compensation(parent))
        yield from (names.agent(names.turn(parent), agent) for agent in below)


async def _with_ancestors(temporal: Client, start: set[_Execution]) -> set[_Execution]:
    """The given executions that exist, with their parents and the runs that they continued."""
    found: set[_Execution] = set()

    async def ancestors(each: _Execution) -> list[_Execution]:
        handle = temporal.get_workflow_handle(each.workflow, run_id=each.run)
        if (about := await unless_gone(handle.describe())) is None:
            return []
        found.add(_Execution(about.id, about.run_id))
        earlier = [_Execution(about.parent_id, about.parent_run_id)] if about.parent_id else []
        if about.raw_info.first_run_id != about.run_id:
            history = temporal.get_workflow_handle(about.id, run_id=about.run_id)
            if first := await unless_gone(anext(history.fetch_history_events(page_size=1))):
                before = first.workflow_execution_started_event_attributes
                earlier.append(_Execution(about.id, before.continued_execution_run_id or None))
        return earlier

    asked: set[_Execution] = set()
    while start := start - asked - found:
        asked |= start
        start = {each for some in await _for_each(ancestors, start) for each in some}
    return found


async def _for_each(
    work: Callable[[_Execution], Awaitable[T]], executions: Iterable[_Execution]
) -> list[T]:
    semaphore = asyncio.Semaphore(_CONCURRENCY)

    async def one(each: _Execution) -> T:
        async with semaphore:
            return await work(each)

    return await asyncio.gather(*map(one, executions))
