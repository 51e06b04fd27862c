"""Tells the supervisor, which reads no configuration, whether to run a gateway and where."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from perdure.core.errors import PerdureError
from perdure.core.ids import DEFAULT_PROFILE
from perdure.service.supervisor.processes import POLL
from perdure.service.supervisor.state import ServiceFolder

if TYPE_CHECKING:
    from perdure.config.settings import Settings

_START_TIMEOUT = 60


def renew(settings: Settings) -> None:
    """Writes the gateway's settings for the supervisor. An unreadable configuration is ignored."""
    with suppress(PerdureError, OSError):
        config = settings.for_profile(DEFAULT_PROFILE).config()
        has_channel = config.channels.is_any_on
        wanted = f"{config.serve.host} {config.serve.port}" if config.serve.port else ""
        folder = ServiceFolder(settings.home)
        wanted = wanted or ("loopback" if folder.http_request.exists() else "")
        folder.set_wanted_gateway(wanted or ("chat" if has_channel else ""))


def ask_for_http(settings: Settings) -> None:
    """Until the service is stopped, a gateway with no `serve.port` answers HTTP on loopback."""
    settings.config()  # `renew` would pass over a mistake in it.
    settings.folder("service")
    ServiceFolder(settings.home).http_request.touch()


async def wait_until_applied(settings: Settings) -> None:
    """Waits until the gateway matches its settings. Raises PerdureError if it does not start."""
    folder = ServiceFolder(settings.home)
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_TIMEOUT):
            while True:
                state = folder.read_state()
                gateway, wanted = state.gateway.live(), state.gateway_build(folder.wanted_gateway())
                if not (wanted or gateway):
                    return
                if gateway and state.gateway.build == wanted and folder.has_gateway(gateway):
                    return
                if wanted and state.gateway.failed_starts:
                    break
                await asyncio.sleep(POLL)
    raise PerdureError("The gateway did not start.", "`perdure logs gateway` says why.")
