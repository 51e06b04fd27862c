"""Health checks. They need no token, and so say nothing but yes or no."""

import asyncio
import time
from dataclasses import dataclass

from fastapi import APIRouter
from sqlmodel import select
from temporalio.service import RPCError

from perdure.client import Client
from perdure.core.errors import PerdureError
from perdure.gateway.http.errors import ErrorResponse, unavailable

_TIMEOUT_SECONDS = 5
_KEPT_SECONDS = 1


@dataclass(frozen=True)
class Health:
    ok: bool = True


def router_for(client: Client) -> APIRouter:
    router = APIRouter(tags=["health"])
    looking, is_ready, looked_at = asyncio.Lock(), False, float("-inf")

    # Uptime monitors ask with HEAD.
    @router.head("/healthz", include_in_schema=False)
    @router.get("/healthz")
    async def live() -> Health:
        """This process answers."""
        return Health()

    @router.head("/readyz", include_in_schema=False)
    @router.get("/readyz", responses={503: {"model": ErrorResponse}})
    async def ready() -> Health:
        """The store and Temporal answer too."""
        nonlocal is_ready, looked_at
        async with looking:  # Anyone may ask, and must not be able to load the store by it.
            if time.monotonic() - looked_at > _KEPT_SECONDS:
                is_ready, looked_at = await _is_ready(client), time.monotonic()
        if not is_ready:
            raise unavailable("Perdure is not ready.", "See `perdure status`.")
        return Health()

    return router


async def _is_ready(client: Client) -> bool:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            dispatch = await client.dispatch()
            await client.store.read(lambda db: db.exec(select(1)).one())
            await dispatch.temporal.service_client.check_health()
    except (PerdureError, RPCError, TimeoutError):
        return False
    return True
