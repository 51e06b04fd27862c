"""Stores the list of files that a run changed, so that any host can show it."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from sqlmodel import Session

from perdure.core.changed_files import MOST_LISTED, ChangedFile, ChangedFiles
from perdure.core.ids import RunId
from perdure.core.labels import one_line, printable
from perdure.core.states import EffectRole
from perdure.effects import receipts, workspace_changes
from perdure.store import effects, events, runs, sessions
from perdure.store.tables import EffectRow
from perdure.tools.base import ToolEnvironment
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.background import Processes
from perdure.tools.workspace.changes.generated import own_work_first
from perdure.tools.workspace.changes.net_changes import net_changes

log = logging.getLogger(__name__)

_MOST_REMARKS = 5
_LONGEST_REMARK = 500


def has_file_calls(db: Session, run_id: RunId) -> bool:
    return any(map(workspace_changes.has_records, effects.of_run(db, run_id, role=EffectRole.CALL)))


async def store(tool_env: ToolEnvironment, late: Sequence[str] = ()) -> None:
    """Stores a sealed run's changed files, on its host. An unreadable file does not fail it."""
    database, run_id = tool_env.require_store(), RunId(tool_env.run_id)
    rows = await database.read(effects.of_run, run_id, role=EffectRole.CALL)
    if not (late or any(map(workspace_changes.has_records, rows))):
        return
    roll_back = (await database.read(runs.get, run_id)).roll_back
    try:
        summary = await asyncio.to_thread(_summary, tool_env, rows, roll_back, late)
    except Exception:
        log.exception("The files that run %s changed cannot be listed.", run_id)
        summary = ChangedFiles([], 0, roll_back, ["Its changed files could not be listed."], [])
    await database.write(events.set_changed_files, run_id, summary)


def late_warnings(tool_env: ToolEnvironment) -> list[str]:
    """Warnings about earlier turns' background commands that no turn has shown yet.

    This does blocking I/O.
    """

    def unshown(db: Session, run_id: RunId) -> list[str]:
        rows = effects.of_run(db, run_id, role=EffectRole.CALL)
        labels = receipts.labels(rows)
        commands = (effect for effect in rows if "process" in effect.prepared)
        found = {
            _line(t)
            for e in commands
            for t in workspace_changes.warnings(tool_env, e, labels[e.id])
        }
        for turn in [run_id, *sessions.turns_after(db, run_id)] if found else ():
            if turn != tool_env.run_id and (shown := events.changed_files(db, RunId(turn))):
                found -= set(shown.warnings)
        return sorted(found)

    with suppress(OSError, ValueError):
        earlier = sorted({each.run_id for each in Processes(tool_env).all()} - {tool_env.run_id})
        return [
            t for run in earlier for t in tool_env.require_store().read_now(unshown, RunId(run))
        ]
    return []


def _summary(
    tool_env: ToolEnvironment, rows: Sequence[EffectRow], roll_back: bool, late: Sequence[str]
) -> ChangedFiles | None:
    history, mask = workspace_changes.history(tool_env, rows), run_masker(tool_env).text
    history.warnings += late
    files: dict[str, ChangedFile] = {}
    for net in net_changes(history.steps):
        old, new = (printable(mask(path), keep="") for path in (net.old_path, net.path))
        moved_from = old if net.status == "moved" else None
        # Of two changes at one path, a deletion says least about what is there now.
        if new not in files or files[new].status == "deleted":
            files[new] = ChangedFile(new, net.status, moved_from, net.is_certain)
    if not (files or history.notes or history.warnings):
        return None
    first = own_work_first(files)[:MOST_LISTED]
    notes, warnings = _shortened(history.notes), _shortened(history.warnings)
    return ChangedFiles([files[path] for path in first], len(files), roll_back, notes, warnings)


def _shortened(remarks: list[str]) -> list[str]:
    more = len(remarks) - _MOST_REMARKS
    shown = [_line(text) for text in remarks[:_MOST_REMARKS]]
    return shown + [f"`perdure runs diff` lists {more:,} more like these."] * (more > 0)


def _line(text: str) -> str:
    return one_line(printable(text), _LONGEST_REMARK)
