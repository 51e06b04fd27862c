"""Calls to Temporal about something that may be gone."""

from collections.abc import Awaitable
from typing import TypeVar

from temporalio.service import RPCError, RPCStatusCode

T = TypeVar("T")


async def unless_gone(call: Awaitable[T]) -> T | None:
    """Awaits the call. Returns None if the workflow or schedule does not exist, or has ended."""
    try:
        return await call
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
