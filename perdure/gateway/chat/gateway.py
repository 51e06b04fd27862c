"""Listens on every channel that is set up, and follows the settings as they change."""

import asyncio
import logging
from collections.abc import Iterable

from perdure.channels.chat import services
from perdure.client import Client
from perdure.config import outbound
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.gateway.chat.connection import ChannelConnection

log = logging.getLogger("perdure.gateway")

SETTINGS_POLL_SECONDS = 1.0
"""Seconds between two checks of the settings."""

_Setup = tuple[services.ChatService, object, object, object]


async def run(client: Client) -> None:
    """Until it is cancelled."""
    running: dict[str, tuple[_Setup, asyncio.Task[None]]] = {}
    last_error = None
    try:
        while True:
            try:
                wanted, last_error = await asyncio.to_thread(_wanted, client.settings), None
            except PerdureError as error:  # A typo in the file must not take the channels down.
                if last_error != (last_error := str(error)):
                    log.warning("The channels stay as they are. %s", last_error)
            else:
                stale = [name for name, (setup, _) in running.items() if setup != wanted.get(name)]
                await _end([running.pop(name)[1] for name in stale])
                for name in wanted.keys() - running.keys():
                    channel = ChannelConnection(client, wanted[name][0])
                    running[name] = wanted[name], asyncio.create_task(channel.run())
            await asyncio.sleep(SETTINGS_POLL_SECONDS)
    finally:
        await _end([task for _, task in running.values()])


def _wanted(settings: Settings) -> dict[str, _Setup]:
    """By channel, all that its adapter is made from."""
    route = outbound.variables(settings, passwords=True)
    return {
        each.name: (each, each.stated(settings), [settings.get(n) for n in each.secrets], route)
        for each in services.configured(settings)
    }


async def _end(tasks: Iterable[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
