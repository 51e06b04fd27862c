"""List, read, search, export and delete conversations."""

import asyncio
from pathlib import Path

from sqlmodel import Session

from perdure import service
from perdure.client.base import Resource
from perdure.client.sessions import views
from perdure.client.sessions.views import SessionDetail, SessionView
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import ProfileId, SessionId, short
from perdure.maintenance import undo_data
from perdure.service.supervisor.state import ServiceFolder
from perdure.service.temporal import histories
from perdure.sessions import deletion, threads
from perdure.store import search, sessions, vacuum
from perdure.store.paging import Cursor
from perdure.store.search import SessionMatch
from perdure.store.tables import SessionRow
from perdure.tools.base import ToolEnvironment
from perdure.tools.shell.background import Processes

_TURN_WAIT_SECONDS = 120
_TEMPORAL_WAIT_SECONDS = 600
_POLL_SECONDS = 0.05


class Sessions(Resource):
    async def newest(self, limit: int = 20, after: Cursor | None = None) -> list[SessionView]:
        profile = self.settings.profile
        return await self.store.read(views.newest, self.principal, profile, limit, after)

    async def locate(self, prefix: str, within: ProfileId | None) -> tuple[SessionId, ProfileId]:
        """A session of this principal, under that profile or else under any."""
        session = await self.store.read(sessions.find, self.principal, within, prefix)
        return session.id, session.profile

    async def get(self, prefix: str) -> SessionView:
        return await self.store.read(lambda db: views.session_view(db, self._find(db, prefix)))

    async def record(self, prefix: str) -> SessionDetail:
        def read(db: Session) -> SessionDetail:
            if (session := self._find(db, prefix)).is_deleted:
                raise UsageError(
                    f"Session {short(session.id)} is being deleted.", _again(session.id)
                )
            return views.record(db, session)

        return await self.store.read(read)

    async def search(self, query: str, limit: int = 20) -> list[SessionMatch]:
        owner = self.principal, self.settings.profile
        return await self.store.read(search.find, *owner, query, limit, undone=True)

    async def delete(self, prefix: str) -> SessionId:
        """Deletes permanently. If interrupted, the session stays listed for another try."""
        session = await self.store.read(self._find, prefix)
        session_id = session.id
        dispatch = await self.client.dispatch()
        for run in await self.store.write(deletion.begin, session_id):
            await dispatch.wake(run)
        try:
            async with asyncio.timeout(_TURN_WAIT_SECONDS):
                while await self.store.read(sessions.open_turns, session_id):
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            cause = "A turn of the session has not ended yet. `perdure status` may say why."
            raise PerdureError(cause, _again(session_id)) from None
        tool_env = ToolEnvironment(
            self.settings, Path(session.workspace), principal=self.principal, session_id=session_id
        )
        await Processes(tool_env).erase()
        # The histories go first, because their ids are found from the rows.
        agents = await self.store.read(deletion.agents, session_id)
        try:
            async with asyncio.timeout(_TEMPORAL_WAIT_SECONDS):
                await histories.delete(dispatch.temporal, session_id, agents)
        except TimeoutError:
            cause = "Temporal has not deleted all of the session's histories yet."
            raise PerdureError(cause, _again(session_id)) from None
        await asyncio.to_thread(undo_data.erase, self.settings, agents.keys())
        await self.store.write(threads.forget, session_id)
        await self.store.write(deletion.empty, session_id)
        await asyncio.to_thread(undo_data.trim_old_checkpoints, self.settings, self.store)
        for file in self._database_files():
            await asyncio.to_thread(vacuum.scrub, file)
        await self.store.write(deletion.finish, session_id)
        return session_id

    def _find(self, db: Session, prefix: str) -> SessionRow:
        return sessions.find(db, self.principal, self.settings.profile, prefix)

    def _database_files(self) -> list[Path]:
        url = self.store.engine.url
        files = [Path(str(url.database))] if url.get_backend_name() == "sqlite" else []
        if not service.is_external(self.settings):
            files.append(ServiceFolder(self.settings.home).database)
        return files


def _again(session_id: SessionId) -> str:
    return f"To finish that, run: perdure sessions delete {short(session_id)}"
