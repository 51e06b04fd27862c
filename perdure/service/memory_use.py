"""Keeps a worker's memory at what its open runs need."""

import asyncio
import ctypes
import gc
import platform
import sys
from contextlib import suppress

from perdure.activities.context import WorkerContext
from perdure.core.errors import PerdureError
from perdure.store import runs

_SECONDS_BETWEEN_TRIMS = 20
_MANY_MODULES = 100
_FEW_RUNS = 10
_M_ARENA_MAX = -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def limit_arenas() -> None:
    """glibc gives threads heaps of their own, and each keeps the most that it ever held."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 2)


async def keep_trimming(worker: WorkerContext) -> None:
    modules = len(sys.modules)
    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_TRIMS)
        with suppress(PerdureError):
            await forget_closed_runs(worker)
        modules = collect(modules, len(worker.known_runs()))
        if _GLIBC:
            await asyncio.to_thread(_GLIBC.malloc_trim, 0)


def collect(frozen_modules: int, open_runs: int) -> int:
    """Collects garbage, and returns how many modules the next collection need not walk.

    A library that is imported late, such as a provider's, would slow every collection, so it is
    frozen too. That waits until few runs are open, since their cycles are frozen with it.
    """
    gc.collect()
    if len(sys.modules) - frozen_modules < _MANY_MODULES or open_runs > _FEW_RUNS:
        return frozen_modules
    gc.freeze()
    return len(sys.modules)


async def forget_closed_runs(worker: WorkerContext) -> None:
    """A worker forgets a run when it closes it. These are the runs that another has closed."""
    if known := worker.known_runs():
        for run_id in await worker.store.read(runs.closed_among, known):
            worker.forget(run_id)
