"""OpenAI's Chat Completions, for chat front ends. A profile is a model."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from perdure.client import Client
from perdure.core.access import TokenScope
from perdure.core.errors import NotFound, UsageError
from perdure.core.ids import random_id
from perdure.core.messages import JsonObject
from perdure.gateway.http.callers import ApiCaller, ChatCaller
from perdure.gateway.http.chat_request import ChatRequest
from perdure.gateway.http.errors import ApiError
from perdure.gateway.http.reply_stream import CompletionStream
from perdure.gateway.http.routing import api_router
from perdure.gateway.http.streams import EVENT_STREAM, frame, stream, while_allowed

router = api_router("openai", is_foreign=True)


@dataclass(frozen=True)
class ModelObject:
    id: str
    object: str = "model"
    created: int = 0
    owned_by: str = "perdure"


@dataclass(frozen=True)
class ModelList:
    data: list[ModelObject]
    object: str = "list"


@router.get("/models")
async def list_models(caller: ChatCaller) -> ModelList:
    return ModelList([ModelObject(name) for name in caller.profiles()])


@router.get("/models/{model}")
async def show_model(caller: ChatCaller, model: str) -> ModelObject:
    return ModelObject(client_for(caller, model).settings.profile)


@router.post("/chat/completions", responses={200: {"content": {EVENT_STREAM: {}}}})
async def complete(caller: ChatCaller, body: ChatRequest, request: Request) -> Response:
    """Continues the session whose history matches, or else starts one with this history.

    Of several sessions with that history, the newest with the same system messages goes on. A time
    of day in them is not compared. If none has them and theirs differ, a new session starts.
    Otherwise system messages may change within a chat, so only `user` keeps people apart. A history
    with no answer in it may be a new chat, so it finds a session for only an hour. A regenerated
    answer starts a new session, whose model is told which calls still stand, unless that answer
    ended in a wait: it then joins that turn.

    A stream has all that the agent says, and otherwise the answer is the final reply. With
    `stream_options.include_usage`, a last chunk counts every model call of the turn. A single
    unstreamed message that starts with `### Task:`, as Open WebUI sends for titles, runs with no
    tools.

    Histories are matched by a digest, so the session stays durable and no second copy of its text
    is kept.
    """
    client, may_decide = client_for(caller, body.model), caller.may(TokenScope.DECIDE)
    try:
        asked = await asyncio.to_thread(body.asked)
        thread_reply = await client.threads.ask(
            asked, may_decide=may_decide, with_tools=not body.is_metadata_request
        )
    except UsageError as error:
        raise ApiError(400, error.cause, error.fix) from None
    completion = CompletionStream(
        client, thread_reply, live=bool(body.stream), may_decide=may_decide
    )
    headers = {"Perdure-Session": thread_reply.session}
    head = {
        "id": f"chatcmpl-{random_id()}",
        "created": int(time.time()),
        "model": client.settings.profile,
    }
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        chunks = _chunks(completion, head | {"object": "chat.completion.chunk"}, with_usage)
        return stream(caller, chunks, lambda api_error: frame(api_error.problem), headers)
    await wait_for_whole(caller, completion, request)
    message = {"role": "assistant", "content": completion.text}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    whole = {"object": "chat.completion", "choices": choices, "usage": completion.usage}
    return JSONResponse(head | whole, headers=headers)


async def wait_for_whole(caller: ApiCaller, completion: CompletionStream, request: Request) -> None:
    async for _ in while_allowed(caller, completion.pieces()):
        if await request.is_disconnected():
            raise ClientDisconnect
    await completion.conclude()


async def _chunks(
    completion: CompletionStream, head: JsonObject, with_usage: bool
) -> AsyncIterator[str]:
    def chunk(finish_reason: str | None = None, **delta: str) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return frame(head | {"choices": [choice]})

    yield chunk(role="assistant", content="")
    async for piece in completion.pieces():
        yield piece and chunk(content=piece)
    await completion.conclude()
    usage = frame(head | {"choices": [], "usage": completion.usage}) if with_usage else ""
    yield f"{chunk('stop')}{usage}data: [DONE]\n\n"


def client_for(caller: ApiCaller, model: str) -> Client:
    try:
        return caller.under(model)
    except NotFound as error:
        cause = f"There is no model `{model[:80]}`: here a model is a profile."
        raise ApiError(404, cause, error.fix, code="model_not_found", param="model") from None
