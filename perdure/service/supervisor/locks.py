"""File locks that end with their last holder, however it dies, and that a child can inherit."""

import asyncio
import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import BinaryIO

from perdure.service.supervisor.processes import POLL


def try_lock(path: Path) -> BinaryIO | None:
    """The open file that holds the lock, or None if someone else has it."""
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


@asynccontextmanager
async def locked(path: Path, timeout: float | None = None) -> AsyncIterator[BinaryIO]:
    try:
        async with asyncio.timeout(timeout):
            while (file := try_lock(path)) is None:
                await asyncio.sleep(POLL)
    except TimeoutError:
        raise TimeoutError(f"another process holds {path}") from None
    with file:
        yield file
