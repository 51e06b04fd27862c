"""Back up, restore and prune the home. Only its owner may."""

import asyncio
from datetime import timedelta
from pathlib import Path

from perdure import service
from perdure.client.base import Resource
from perdure.client.home import readiness
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER
from perdure.maintenance import backup, restore, retention
from perdure.tools.workspace.changes import trash


class Data(Resource):
    async def backup(self, file: Path, *, secrets: bool = False) -> backup.Backup:
        home = self._home()
        if not readiness.has_store(home):
            raise UsageError(f"{home.home} has no store to back up.", "Check PERDURE_HOME.")
        return await asyncio.to_thread(backup.write, home, self.store, file, secrets=secrets)

    async def restore(
        self, file: Path, *, replace: bool = False, keep_access: bool = False
    ) -> restore.Restored:
        found = service.status(home := self._home())
        if found.supervisor_pid or found.workers or found.gateways:
            raise UsageError(
                "This home's service is running.",
                "Run `perdure down`, and stop each `perdure worker` and `perdure serve`.",
            )
        return await asyncio.to_thread(
            restore.restore, home, file, replace=replace, keep_access=keep_access
        )

    async def prune(
        self, older_than: timedelta | None = None, *, plan: bool = False
    ) -> retention.Pruned:
        home = self._home()
        if older_than is None and (older_than := home.config().retention.older_than) is None:
            fix = "Add `--older-than 90d`, or set `retention.older_than`."
            raise UsageError("Nothing says how old a run must be to be pruned.", fix)
        return await retention.prune(home, self.store, older_than, plan=plan)

    async def empty_trash(self, older_than: timedelta | None = None, *, plan: bool = False) -> int:
        """Returns the bytes that it frees."""
        home, age = self._home(), older_than or timedelta(0)
        size = await asyncio.to_thread(trash.size, home, age)
        if not plan:
            await asyncio.to_thread(trash.expire, home, age)
        return size

    def _home(self) -> Settings:
        if self.principal != OWNER:
            raise UsageError("Only the owner may do this to the whole home.", "Leave out --as.")
        return self.settings.for_profile(DEFAULT_PROFILE)
