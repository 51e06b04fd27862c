"""Stores the last lines of a running command, for the person in the conversation to see."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from perdure.core.errors import PerdureError
from perdure.core.ids import RunId
from perdure.core.labels import last_lines
from perdure.tools.sensitive import git_output
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.capture import Capture
from perdure.tools.shell.launch import OUTPUT_LIMIT, CommandLaunch
from perdure.tools.shell.process import LiveProcess

_PAUSE_SECONDS = 0.5
_SHOWS_OLD_VERSIONS = re.compile(r"\b(git|diff)\b")


@asynccontextmanager
async def watching(launch: CommandLaunch, script: str) -> AsyncIterator[LiveProcess | None]:
    """Yields the `watch` for the command, or None outside a conversation."""
    if not (launch.tool_env.session_id and launch.tool_env.store):
        yield None
        return
    watch, ended = LiveProcess(Capture(OUTPUT_LIMIT)), asyncio.Event()
    storing = asyncio.create_task(_store_until(ended, launch, script, watch.output))
    try:
        yield watch
    finally:
        ended.set()
        await storing


async def _store_until(
    ended: asyncio.Event, launch: CommandLaunch, script: str, output: Capture
) -> None:
    from perdure.store import events  # Imported late, since `validate` must not load the store.

    store, run_id, size = launch.tool_env.require_store(), RunId(launch.tool_env.run_id), 0
    while not ended.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(ended.wait(), _PAUSE_SECONDS)
        with suppress(PerdureError):  # The command goes on even if this is not stored.
            if ended.is_set() and size:
                await store.write(events.set_output, run_id, "")
            elif not ended.is_set() and output.size > size:
                size = output.size
                text = await asyncio.to_thread(_masked_end, launch, script, output.copy())
                await store.write(events.set_output, run_id, text)


def _masked_end(launch: CommandLaunch, script: str, output: Capture) -> str:
    text = launch.own_output(output.text(launch.tool_env.settings))
    if _SHOWS_OLD_VERSIONS.search(script):  # Their secrets are recognised only in whole lines.
        text = text[: text.rfind("\n") + 1]
    masked, _ = run_masker(launch.tool_env).split_stream(git_output.masked(script, text))
    return last_lines(masked)
