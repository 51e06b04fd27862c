"""Gives a command its caller's settings, a client, and an event loop to use it in."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar

import typer

from perdure.cli import local_time
from perdure.core.errors import PerdureError, UsageError

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.config.settings import Settings

T = TypeVar("T")

TERMINAL = "a terminal"


@dataclass(frozen=True)
class GlobalOptions:
    """The options that come before the command's name."""

    principal: str
    profile: str


def settings_of(context: typer.Context) -> "Settings":
    from perdure.config.settings import Settings

    settings = Settings(profile=context.obj.profile)
    settings.require_profile()
    local_time.use(settings)
    return settings


def with_client(
    context: typer.Context, work: Callable[["Client"], Awaitable[T]], surface: str = TERMINAL
) -> T:
    import asyncio

    from temporalio.service import RPCError

    from perdure.cli.render.progress import fetch_progress
    from perdure.client import Client

    async def main() -> T:
        with fetch_progress() as on_progress:
            client = Client(settings_of(context), context.obj.principal, on_progress)
            client.surface = surface
            return await work(client)

    try:
        return asyncio.run(main())
    except RPCError as error:
        raise PerdureError(
            f"Temporal did not take the request: {error.message}",
            "What was asked for may be stored. See `perdure status`.",
        ) from error


def duration(option: str, text: str) -> timedelta:
    from perdure.core.durations import parse_duration
    from perdure.core.problems import BadValue

    try:
        return parse_duration(text)
    except BadValue as error:
        raise UsageError(f"{option}: {error.cause}", error.fix) from None
