"""Hands a command's variables to a service that started before they were exported."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from perdure.core.errors import PerdureError, UsageError
from perdure.service.lifecycle import ensure
from perdure.service.supervisor import variable_socket
from perdure.service.supervisor.processes import POLL
from perdure.service.supervisor.state import ServiceFolder

if TYPE_CHECKING:
    from perdure.config.settings import Settings

LARGEST_VARIABLE = 100_000
"""The limit in bytes. With a variable over 128 KiB, Linux could not start another worker."""

_TIMEOUT = 60


async def share(
    settings: Settings, values: Mapping[str, str | None], *, may_start: bool = True
) -> None:
    """Sets variables in the background worker and in its successors. None removes one."""
    for name, value in values.items():
        _check(name, value or "")
    if not values:
        return
    try:
        async with asyncio.timeout(_TIMEOUT):
            while not await _deliver(ServiceFolder(settings.home), values):
                if not (may_start or ServiceFolder(settings.home).read_state().supervised()):
                    return  # Workers that someone else runs use their own variables.
                await asyncio.sleep(POLL)
                if may_start:
                    await ensure(settings)
    except TimeoutError:
        raise PerdureError(
            f"The service did not answer within {_TIMEOUT} s.",
            "Run `perdure down` and try again. Runs resume where they were.",
        ) from None


async def _deliver(folder: ServiceFolder, values: Mapping[str, str | None]) -> bool:
    with suppress(OSError):
        # The supervisor comes first: a worker that it starts from then on inherits the values,
        # and any earlier one is in the state by then.
        with suppress(TimeoutError):  # A frozen one reads them when it thaws.
            async with asyncio.timeout(variable_socket.ANSWER_SECONDS):
                await variable_socket.send(folder.supervisor_socket, values)
        if worker := folder.read_state().worker.live():
            await variable_socket.send(folder.worker_socket(worker), values)
            return True
    return False


def _check(name: str, value: str) -> None:
    if not name or "=" in name or "\0" in name + value:
        raise UsageError(
            f"{name!r} cannot be an environment variable.",
            "A name cannot be empty or hold `=`, and neither name nor value can hold a NUL.",
        )
    if len(os.fsencode(name + value)) > LARGEST_VARIABLE:
        raise UsageError(
            f"{name} is longer than {LARGEST_VARIABLE:,} bytes.", "Put it in the home's `.env`."
        )
