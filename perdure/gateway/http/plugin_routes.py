"""`/v1/plugins/NAME`: the routes that plugins add. Each is looked up when it is requested."""

import asyncio
import json
from typing import Any

from fastapi import Request, Response

from perdure import plugins
from perdure.core.errors import NotFound
from perdure.gateway.http.callers import ApiCaller, Reader, Runner
from perdure.gateway.http.errors import ApiError, log
from perdure.gateway.http.routing import api_router
from perdure.registry.callbacks import CallbackError
from perdure.registry.plugin import Route

router = api_router("plugins")


@router.get("/plugins/{name}", include_in_schema=False)
async def get_plugin_route(name: str, request: Request, caller: Reader) -> Response:
    return await _answer(name, request, caller, None)


@router.post("/plugins/{name}", include_in_schema=False)
async def post_plugin_route(name: str, request: Request, caller: Runner) -> Response:
    body = await request.json() if await request.body() else None
    return await _answer(name, request, caller, body)


async def _answer(name: str, request: Request, caller: ApiCaller, body: Any) -> Response:
    settings = caller.under(None).settings
    route: Route | None = (await asyncio.to_thread(plugins.provided, settings, "route")).get(name)
    if route is None or route.method != request.method:
        cause = f"No plugin answers {request.method} /v1/plugins/{name[:80]}."
        raise NotFound(cause, "See `perdure plugins list`.")
    facts = {
        "principal": caller.token.principal,
        "profile": settings.profile,
        "secret": settings.get,
        "query": dict(request.query_params),
        "body": body,
    }
    masker = settings.masker()
    try:
        answer = await route.callback.call(facts, route.timeout, masker)
        content = json.dumps(masker.data(answer), allow_nan=False)
    except (CallbackError, TypeError, ValueError, RecursionError) as error:
        why = error if isinstance(error, CallbackError) else "returned what is not JSON"
        log.warning("The route `%s` %s.", name, why)
        fix = "The gateway's log says why."
        raise ApiError(500, f"The plugin's route `{name}` failed.", fix) from None
    return Response(content, media_type="application/json")
