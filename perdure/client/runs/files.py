"""What a run did to files: its diff, and recovery of the files that an undo moved aside."""

import asyncio
import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from perdure.client.base import Resource
from perdure.client.runs.workspace import workspace_of
from perdure.core import disk
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import RunId, short
from perdure.effects import workspace_changes
from perdure.maintenance import pruning
from perdure.store import effects, items
from perdure.tools.workspace.changes import trash
from perdure.tools.workspace.changes.diff import FileDiffView, diff

_BUNDLE = re.compile(r"commits\d*\.bundle(\.~\d+~)?")


@dataclass(frozen=True)
class RunDiff:
    """What a run changed in its workspace."""

    run: RunId
    files: tuple[FileDiffView, ...]
    notes: tuple[str, ...]
    """What the diff may lack."""
    warnings: tuple[str, ...]
    """Protected files that a command was refused, or that changed while one ran."""


@dataclass(frozen=True)
class RecoveredFiles:
    run: RunId
    folder: Path | None
    """None if there was nothing to recover."""
    files: list[str]
    """Relative to the folder."""
    bundles: list[str]
    """Those of the files that hold undone commits, in the order in which git can fetch them."""


class RunFiles(Resource):
    async def diff(self, prefix: str) -> RunDiff:
        run = await self.store.read(self.find_run, prefix)
        fix = "Read it from an earlier backup, restored into another home."
        await self.store.read(pruning.require_unpruned, run.id, fix)
        if children := await self.store.read(items.children, run):
            each = [await self.diff(child.id) for child in children]
            return RunDiff(
                run.id,
                tuple(file for one in each for file in one.files),
                tuple(note for one in each for note in one.notes),
                tuple(warning for one in each for warning in one.warnings),
            )
        rows = await self.store.read(effects.of_run, run.id)

        def compare() -> RunDiff:
            where = workspace_of(self.client, run.id)
            history = workspace_changes.history(where.tool_env, rows)
            if host := where.files_host:
                history.notes.append(f"Its files are on the host `{host}`, and were not looked at.")
            files = diff(where.tool_env, history.steps, workspace_changes.stated_encodings(rows))
            return RunDiff(run.id, tuple(files), tuple(history.notes), tuple(history.warnings))

        try:
            return await asyncio.to_thread(compare)
        except OSError as error:
            cause = f"The undo data of run {short(run.id)} cannot be read: {error}."
            raise PerdureError(cause, f"Check the permissions of {self.settings.home}.") from None

    async def recover(self, prefix: str, to: Path | None = None) -> RecoveredFiles:
        """Copies, and overwrites nothing. By default into a new folder in the current one."""
        run = await self.store.read(self.find_run, prefix)
        try:
            return await asyncio.to_thread(self._recover, run.id, to)
        except (OSError, RuntimeError) as error:
            fix = "Nothing is lost. Name a folder with room that you can write to: --to FOLDER"
            raise PerdureError(f"The files could not all be copied: {error}.", fix) from None

    def _recover(self, run_id: RunId, to: Path | None) -> RecoveredFiles:
        if host := workspace_of(self.client, run_id).other_host:
            cause = f"What undos of run {short(run_id)} displaced is on the host `{host}`."
            raise UsageError(cause, "Run this command there.")
        if not trash.batches(self.settings, run_id):
            return RecoveredFiles(run_id, None, [], [])
        folder = disk.real((to or _new_folder(run_id)).expanduser().absolute())
        if folder.is_relative_to(disk.real(self.settings.home / "trash")):
            raise UsageError(f"{folder} is in Perdure's own trash.", "Name another folder.")
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"{folder} is not a folder.", "Name a folder, or a new name.")
        folder.mkdir(parents=True, exist_ok=True)
        made = [str(p.relative_to(folder)) for p in trash.copy_out(self.settings, run_id, folder)]
        return RecoveredFiles(
            run_id, folder, sorted(made), [*filter(_BUNDLE.fullmatch, reversed(made))]
        )


def _new_folder(run_id: RunId) -> Path:
    names = (Path(f"recovered-{short(run_id)}" + f"-{n}" * (n > 1)) for n in count(1))
    return next(name for name in names if not (name.exists() or name.is_symlink()))
