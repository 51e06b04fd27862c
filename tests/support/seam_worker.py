"""A real worker whose store stops at the transactions that a test names.

    python -m tests.support.seam_worker FOLDER

It stops outside the transaction, since a process that is frozen inside one blocks every writer.
"""

import asyncio
import sys
from pathlib import Path

from temporalio import activity

from perdure import worker
from perdure.activities import compensation
from perdure.config.settings import Settings
from perdure.store.database import Store, StoreUnavailable
from tests.support.seam import Seam

_POLL_SECONDS = 0.2


class SeamStore(Store):
    folder: Path

    async def read(self, query, *args, **kwargs):
        return await self._pass(super().read, query, args, kwargs)

    async def write(self, change, *args, **kwargs):
        return await self._pass(super().write, change, args, kwargs)

    async def _pass(self, transact, function, args, kwargs):
        if not activity.in_activity():
            return await transact(function, *args, **kwargs)
        info = activity.info()
        contract = info.workflow_id.partition("/")[0]
        while (self.folder / f"{contract}.shut").exists():
            await asyncio.sleep(_POLL_SECONDS)
        seam = Seam(self.folder, contract, info.activity_type, function.__name__)
        if not seam.has("set") or seam.has("released"):
            return await transact(function, *args, **kwargs)
        asyncio.current_task().add_done_callback(lambda _: seam.mark("finished"))

        async def stop_and_go():
            await _stop(seam, "before")
            result = await transact(function, *args, **kwargs)
            await _stop(seam, "after")
            return result

        # As in a real store, whose thread goes on when its caller is cancelled.
        return await asyncio.shield(stop_and_go())


async def _stop(seam, side):
    if seam.has(side):
        seam.mark("reached")
        if seam.has("outage"):
            raise StoreUnavailable("The store cannot be used: database is locked.")
        while not seam.has("released"):
            await asyncio.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    compensation._PAGE = 2  # so that a compensation need not be long to have several pages
    SeamStore.folder = Path(sys.argv[1])
    asyncio.run(worker.serve(Settings(), SeamStore.open(Settings())))
