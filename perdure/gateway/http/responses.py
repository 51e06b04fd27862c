"""OpenAI's Responses API. A profile is a model, and a response has one message."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from itertools import count
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from perdure.core.access import TokenScope
from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.gateway.http.callers import ChatCaller
from perdure.gateway.http.completions import client_for, wait_for_whole
from perdure.gateway.http.errors import ApiError, api_error_for
from perdure.gateway.http.reply_stream import CompletionStream
from perdure.gateway.http.responses_request import ResponsesRequest
from perdure.gateway.http.routing import JsonRoute, api_router
from perdure.gateway.http.streams import EVENT_STREAM, frame, stream
from perdure.sessions.response_ids import UnknownResponse


class _Route(JsonRoute):
    """Answers a wrong field as OpenAI does: with 400, and its name in `param`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as error:
                found = api_error_for(error).problem.error
                raise ApiError(400, found.cause, found.fix, param=found.param) from None

        return handler


router = api_router("openai", is_foreign=True)
router.route_class = _Route


@router.post("/responses", responses={200: {"content": {EVENT_STREAM: {}}}})
async def respond(caller: ChatCaller, body: ResponsesRequest, request: Request) -> Response:
    """Answers as Chat Completions does, in the shapes of the Responses API.

    If `previous_response_id` names a session's latest response, that session goes on. An earlier
    one starts a new session, with the messages and replies up to it.

    Tool results are not carried into a new session. An unknown id gives 400
    `previous_response_not_found`. `instructions` hold for one request. In a stream, a failed turn
    ends with `response.failed`.

    The session is kept even with `store: false`, and is read or deleted under `/v1/sessions`.
    `background`, `conversation`, item references and files give 400. Cached and reasoning tokens
    are not counted apart.
    """
    client, may_decide = client_for(caller, body.model), caller.may(TokenScope.DECIDE)
    try:
        asked = await asyncio.to_thread(body.asked)
        reply = await client.threads.ask(
            asked, may_decide=may_decide, after=body.previous_response_id
        )
    except UnknownResponse as error:
        code, param = "previous_response_not_found", "previous_response_id"
        raise ApiError(400, error.cause, error.fix, code=code, param=param) from None
    except UsageError as error:
        raise ApiError(400, error.cause, error.fix) from None
    completion = CompletionStream(client, reply, live=bool(body.stream), may_decide=may_decide)
    writer = _ResponseWriter(reply.response_id, client.settings.profile, body, completion)
    headers = {"Perdure-Session": reply.session}
    if body.stream:
        return stream(caller, writer.events(), writer.error_event, headers)
    await wait_for_whole(caller, completion, request)
    return JSONResponse(writer.response("completed"), headers=headers)


class _ResponseWriter:
    def __init__(
        self, response_id: str, model: str, body: ResponsesRequest, completion: CompletionStream
    ) -> None:
        self._completion, self._numbers = completion, count()
        self._item_id = response_id.replace("resp_", "msg_", 1)
        self._head: JsonObject = {
            "id": response_id,
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "instructions": body.instructions,
            "previous_response_id": body.previous_response_id,
            "metadata": body.metadata or {},
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }

    def response(self, status: str) -> JsonObject:
        if status == "in_progress":
            return self._head | {"status": status, "output": [], "usage": None}
        usage = self._completion.usage
        usage |= {
            "input_tokens": usage.pop("prompt_tokens"),
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage.pop("completion_tokens"),
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        item = self._item("completed" if status == "completed" else "incomplete", self._part())
        return self._head | {"status": status, "output": [item], "usage": usage}

    async def events(self) -> AsyncIterator[str]:
        event, completion = self._event, self._completion
        at = {"item_id": self._item_id, "output_index": 0, "content_index": 0}
        yield (
            event("response.created", response=self.response("in_progress"))
            + event("response.in_progress", response=self.response("in_progress"))
            + event("response.output_item.added", output_index=0, item=self._item("in_progress"))
            + event("response.content_part.added", **at, part=self._part())
        )
        async for piece in completion.pieces():
            yield piece and event("response.output_text.delta", **at, delta=piece, logprobs=[])
        try:
            await completion.conclude()
        except ApiError as failure:
            error = {"code": "server_error", "message": failure.problem.error.message}
            yield event("response.failed", response=self.response("failed") | {"error": error})
            return
        whole = self.response("completed")
        yield (
            event("response.output_text.done", **at, text=completion.text, logprobs=[])
            + event("response.content_part.done", **at, part=self._part())
            + event("response.output_item.done", output_index=0, item=whole["output"][0])
            + event("response.completed", response=whole)
        )

    def error_event(self, api_error: ApiError) -> str:
        """OpenAI documents the flat fields, and its SDK raises only if `error` is there."""
        error = api_error.problem.error
        return self._event(
            "error", code=error.code, message=error.message, param=error.param, error=error
        )

    def _event(self, kind: str, /, **fields: object) -> str:
        return frame({"type": kind, "sequence_number": next(self._numbers), **fields}, kind)

    def _item(self, status: str, *content: JsonObject) -> JsonObject:
        head = {"id": self._item_id, "type": "message", "role": "assistant"}
        return head | {"status": status, "content": list(content)}

    def _part(self) -> JsonObject:
        return {"type": "output_text", "text": self._completion.text, "annotations": []}
