"""The diffs that a conversation shows: of one call, and of all its turns."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from sqlmodel import Session

from perdure.client.base import Resource
from perdure.client.runs.workspace import workspace_of
from perdure.core.errors import PerdureError
from perdure.core.ids import EffectId, RunId
from perdure.core.states import TurnKind
from perdure.effects import workspace_changes
from perdure.store import effects, sessions
from perdure.store.tables import EffectRow
from perdure.tools.workspace.changes.diff import FileDiffView, diff


@dataclass(frozen=True)
class Changes:
    files: Sequence[FileDiffView]
    notes: Sequence[str]
    """What the diff may lack."""


class SessionChanges(Resource):
    async def of_call(self, run: RunId, effect: EffectId) -> Changes:
        found = await self.store.read(self.find_run, run)
        rows = await self.store.read(effects.of_run, found.id)
        return await self._compare({found.id: [row for row in rows if row.id == effect]})

    async def of_session(self, session: str) -> Changes:
        """The net change to each file, by the turns that were not undone."""

        def read(db: Session) -> dict[RunId, Sequence[EffectRow]]:
            row = sessions.find(db, self.principal, self.settings.profile, session)
            kept = (
                turn.copy_of or turn.run_id
                for turn in sessions.turns(db, row.id)
                if turn.kind is TurnKind.SAY and not turn.is_undone
            )
            return {run: effects.of_run(db, run) for run in kept}

        return await self._compare(await self.store.read(read))

    async def _compare(self, calls: Mapping[RunId, Sequence[EffectRow]]) -> Changes:
        def compare() -> Changes:
            steps, notes, tool_env = [], [], None
            for run, rows in calls.items():
                if any(map(workspace_changes.has_records, rows)):
                    tool_env = workspace_of(self.client, run).tool_env
                    history = workspace_changes.history(tool_env, rows)
                    steps += history.steps
                    notes += history.notes
            stated = workspace_changes.stated_encodings(chain(*calls.values()))
            return Changes(diff(tool_env, steps, stated) if tool_env else [], notes)

        try:
            return await asyncio.to_thread(compare)
        except OSError as error:
            fix = f"Check the permissions of {self.settings.home}."
            raise PerdureError(f"The undo data cannot be read: {error}.", fix) from None


def diff_lines(files: Iterable[FileDiffView]) -> list[str]:
    """A heading that starts with `#` for each file, and then its hunks."""
    lines = []
    for file in files:
        name = f"{file.moved_from} → {file.path}" if file.moved_from else file.path
        counts = f" (+{file.added:,} -{file.removed:,})" if file.patch else ""
        lines.append(f"# {file.status} {name}{counts}" + (f": {file.note}" if file.note else ""))
        lines += (file.patch or "").split("\n")[2:-1]
    return lines
