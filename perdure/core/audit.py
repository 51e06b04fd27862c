"""Lets any code report an address that it fetches, or a refusal, to the run that it works for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Refusal(Exception):
    """An error that comes from a rule, and not from a fault."""


class Recorder(Protocol):
    async def addresses(self, refused_by_address: Mapping[str, bool]) -> None: ...
    async def refusal(self, reason: str) -> None: ...


current: ContextVar[Recorder | None] = ContextVar("audit", default=None)


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    token = current.set(recorder)
    try:
        yield
    finally:
        current.reset(token)


async def address(url: str, *, refused: bool = False) -> None:
    """Records a URL. Call this before the request, so that no crash can hide one that was sent."""
    if recorder := current.get():
        await recorder.addresses({url: refused})


async def refusal(reason: str) -> None:
    if recorder := current.get():
        await recorder.refusal(reason)


async def if_refusal(error: Exception) -> None:
    if isinstance(error, Refusal):
        await refusal(str(error))
