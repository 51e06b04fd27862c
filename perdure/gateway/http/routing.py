"""What the API's routes share: how a body is read, and the parameters that recur."""

import asyncio
import base64
import json
import math
import re
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Path, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict

from perdure.client.runs.idempotency import LONGEST_KEY
from perdure.core.errors import UsageError
from perdure.core.images import image_of
from perdure.core.messages import Image
from perdure.gateway.http.errors import ApiError, ErrorResponse

DEEPEST = 64

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_TOO_DEEP = f"It is nested more than {DEEPEST} deep"

Id = Annotated[str, Path(max_length=200, description="An id, or enough of its start.")]
Key = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=LONGEST_KEY)]


class Body(BaseModel):
    """A misspelt `dry_run` must not start a real run."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class _JsonRequest(Request):
    async def json(self) -> Any:
        return await asyncio.to_thread(_parsed, await self.body())


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            # `curl -d` calls everything a form. The API has no cookies, so the type is ignored.
            others = [each for each in request.scope["headers"] if each[0] != b"content-type"]
            request.scope["headers"] = [*others, (b"content-type", b"application/json")]
            return await handle(_JsonRequest(request.scope, request.receive))

        return handler


async def _refuse_a_query(request: Request) -> None:
    """`?dry_run=true` must not start a real run, nor `?plan=true` undo one."""
    if request.method != "GET" and request.query_params:
        cause = f"A {request.method} takes nothing after a `?`."
        raise UsageError(cause, "Send its fields in the body, as JSON.")


def api_router(tag: str, *, is_foreign: bool = False) -> APIRouter:
    """The clients of a foreign protocol send what they like, such as `?api-version`."""
    errors: dict[int | str, dict[str, Any]] = {
        "4XX": {"model": ErrorResponse},
        "5XX": {"model": ErrorResponse},
    }
    checks = [] if is_foreign else [Depends(_refuse_a_query)]
    return APIRouter(
        prefix="/v1", tags=[tag], route_class=JsonRoute, responses=errors, dependencies=checks
    )


def image_from(url: str, *, decode: bool = True) -> Image:
    """Nothing is fetched: a caller could otherwise aim the server at its own network."""
    if not (start := re.match(r"data:[^,]{0,200};base64,", url, re.IGNORECASE)):
        raise UsageError("An image must be a data URL.", "Write `data:image/png;base64,…`.")
    try:
        return image_of(base64.b64decode(url[start.end() :]), "An image", decode=decode)
    except ValueError:
        raise UsageError("An image is not in base64.", "Encode it again.") from None


def _parsed(body: bytes) -> Any:
    try:
        return _storable(json.loads(body), DEEPEST)
    except (ValueError, RecursionError) as error:
        why = _TOO_DEEP if isinstance(error, RecursionError) else str(error).partition(";")[0]
        raise ApiError(400, f"The body cannot be read as JSON. {why}.", "Correct it.") from None


def _storable(value: Any, depth: int) -> Any:
    """A front end that cuts an emoji in two would otherwise be refused for the rest of the chat."""
    if depth < 0:
        raise ValueError(_TOO_DEEP)
    match value:
        case str():
            return _UNSTORABLE.sub("\ufffd", value)
        case list():
            return [_storable(item, depth - 1) for item in value]
        case dict():
            return {_storable(k, depth): _storable(item, depth - 1) for k, item in value.items()}
        case int() | float() if not (abs(value) < 1e300 and math.isfinite(value)):
            raise ValueError("A number is too large, or no number")
    return value
