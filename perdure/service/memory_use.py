"""Keeps a worker's memory at what its open runs need."""

import asyncio
import ctypes
import gc
import platform
from contextlib import suppress

from perdure.activities.context import WorkerContext
from perdure.core.errors import PerdureError
from perdure.store import runs

_SECONDS_BETWEEN_TRIMS = 20
_M_ARENA_MAX = -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def limit_arenas() -> None:
    """glibc gives threads heaps of their own, and each keeps the most that it ever held."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 2)


async def keep_trimming(worker: WorkerContext) -> None:
    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_TRIMS)
        with suppress(PerdureError):
            await forget_closed_runs(worker)
        gc.collect()  # It is quick, since what the imports made is frozen.
        if _GLIBC:
            await asyncio.to_thread(_GLIBC.malloc_trim, 0)


async def forget_closed_runs(worker: WorkerContext) -> None:
    """A worker forgets a run when it closes it. These are the runs that another has closed."""
    if known := worker.known_runs():
        for run_id in await worker.store.read(runs.closed_among, known):
            worker.forget(run_id)
