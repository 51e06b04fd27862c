"""Contracts, and their runs."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field, StrictBool

from perdure.client.runs.available_contracts import AvailableContract
from perdure.client.runs.events import RunEvent
from perdure.client.runs.views import RunView
from perdure.core.messages import JsonObject, Message
from perdure.core.states import RunStatus
from perdure.effects.undo_plan import UndoPlanView
from perdure.effects.undo_status import UndoReport
from perdure.gateway.http.callers import Decider, Follower, Reader, Runner
from perdure.gateway.http.paging import Page
from perdure.gateway.http.routing import Body, Id, Key, api_router
from perdure.gateway.http.streams import EVENT_STREAM, frame, stream

router = api_router("runs")

NOT_IN_EVENT_DATA = ("id", "size", "tail", "edit")


class StartBody(Body):
    contract: str = Field(max_length=200)
    """Its name, as `/v1/contracts` lists it."""
    inputs: JsonObject = Field(default_factory=dict)
    dry_run: StrictBool = False


class CompensateBody(Body):
    plan: StrictBool = False
    """Say what would be undone, and undo nothing."""


@router.get("/contracts")
async def list_contracts(caller: Reader) -> list[AvailableContract]:
    return await caller.client.contracts.all()


@router.get("/contracts/{name}")
async def show_contract(caller: Reader, name: str) -> AvailableContract:
    return await caller.client.contracts.get(name)


@router.post("/runs", status_code=202)
async def start_run(
    caller: Runner, body: StartBody, response: Response, key: Key = None
) -> RunView:
    """Answers at once. The same key and body give the same run, for ever."""
    run = await caller.client.contracts.start(
        body.contract, body.inputs, dry_run=body.dry_run, key=key
    )
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return run


@router.get("/runs")
async def list_runs(
    caller: Reader,
    page: Page,
    contract: Annotated[str | None, Query(max_length=200)] = None,
    status: RunStatus | None = None,
) -> list[RunView]:
    found = await caller.client.runs.newest(
        contract=contract, status=status, limit=page.fetch, after=page.after
    )
    return page.of(found, lambda run: (run.created_at, run.id))


@router.get("/runs/{run}")
async def show_run(caller: Follower, run: Id) -> RunView:
    client, run_id = await caller.run(run, or_turn=True)
    return await client.runs.open(run_id)


@router.get("/runs/{run}/transcript")
async def show_transcript(caller: Follower, run: Id) -> list[Message]:
    client, run_id = await caller.run(run, or_turn=True)
    return await client.runs.transcript(run_id)


@router.get(
    "/runs/{run}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {EVENT_STREAM: {}}}},
)
async def follow_run(
    caller: Follower,
    run: Id,
    seen: Annotated[int, Header(alias="Last-Event-ID", ge=0, le=2**53)] = 0,
) -> StreamingResponse:
    """From the first event, or from after `Last-Event-ID`, until the run has ended."""
    client, run_id = await caller.run(run, or_turn=True)

    async def frames() -> AsyncIterator[str]:
        sent_state = None
        async for update in client.runs.follow(run_id, seen):
            text = "".join(map(_event_frame, update.events))
            state = {
                "status": update.status,
                "approvals": update.approvals,
                "doubts": update.doubts,
            }
            if update.status.is_open and state != sent_state:
                text += frame(sent_state := state, "status")
            yield text
        yield frame(await client.runs.open(run_id), "end")

    return stream(caller, frames(), lambda api_error: frame(api_error.problem, "error"))


def _event_frame(event: RunEvent) -> str:
    data = {name: value for name, value in vars(event).items() if name not in NOT_IN_EVENT_DATA}
    return frame(data, event.kind, event.id)


@router.post("/runs/{run}/cancel", status_code=202)
async def cancel_run(caller: Runner, run: Id) -> RunView:
    """Answers at once. The run stays open until it has settled its effects."""
    client, run_id = await caller.run(run)
    await client.runs.cancel(run_id)
    return await client.runs.get(run_id)


@router.post("/runs/{run}/compensate")
async def compensate_run(
    caller: Decider, run: Id, body: CompensateBody | None = None
) -> UndoReport | UndoPlanView:
    """Cancels the run if it is open, and answers once its effects are undone."""
    client, run_id = await caller.run(run)
    if body and body.plan:
        return await client.effects.plan(run_id)
    return await client.effects.compensate(run_id)
