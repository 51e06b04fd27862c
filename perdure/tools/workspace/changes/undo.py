"""Plans and carries out the undo of a call's records. The two make the same decisions."""

import json
import zlib
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from zipfile import BadZipFile

from perdure.core.ids import short
from perdure.tools.base import InvocationResult, ToolEnvironment, ToolError
from perdure.tools.workspace.changes import storage
from perdure.tools.workspace.changes.file_plan import CHANGED_SINCE, FilePlan
from perdure.tools.workspace.changes.git_plan import GitPlan
from perdure.tools.workspace.changes.items import NOTHING_LEFT, UndoEntry, describe, is_complete
from perdure.tools.workspace.changes.later_commits import committed_since
from perdure.tools.workspace.changes.record import WHOLE_FOLDER, ChangeRecord
from perdure.tools.workspace.changes.restore import Restorer
from perdure.tools.workspace.changes.trash import EARLIER, KEPT_DAYS, Trash
from perdure.tools.workspace.changes.view import WorkspaceView
from perdure.tools.workspace.worktrees.undo_items import in_worktree


def plan(view: WorkspaceView, records: Iterable[ChangeRecord]) -> list[UndoEntry]:
    """Returns what an undo would do, and changes only the view.

    Give one view the records of a run's calls, newest first. This does blocking I/O.
    """
    items = []
    for record in records:
        if (with_branch := in_worktree(view, record)) is not None:
            items += with_branch
            continue
        repositories, files = _plan_record(view, record)
        items += _items(files, repositories)
        files.apply_to_view()
        for each in repositories:
            each.apply_to_view()
    return items


def undo(
    tool_env: ToolEnvironment, records: Iterable[ChangeRecord], caveat: str = ""
) -> InvocationResult:
    """Undoes a call's records.

    This does blocking I/O. If a change cannot be undone, it undoes the rest and then raises
    ToolError.
    """
    items, has_trash = [], False
    for record in records:
        trash = Trash(tool_env.settings, storage.run_name(tool_env))
        try:
            with closing(record.saved):
                items += _undo(WorkspaceView(tool_env), record, trash)
        except OSError as error:
            raise ToolError(
                f"The undo stopped: {error}. Remove the cause, and ask again."
            ) from None
        has_trash = has_trash or trash.is_used
    storage.count_again()
    command = f"perdure recover {short(tool_env.run_id)}"
    recovery = f"`{command}` gets back what was displaced, for {KEPT_DAYS} days."
    text = " ".join(filter(None, [describe(items) or NOTHING_LEFT, recovery * has_trash, caveat]))
    if not is_complete(items):
        raise ToolError(text)
    return InvocationResult(text)


def _undo(view: WorkspaceView, record: ChangeRecord, trash: Trash) -> list[UndoEntry]:
    """Undoes one record.

    Two files beside the run's records carry over from one undo to the next. `.kept` has the paths
    that the undo of the run's earlier calls must leave too. `.begun` has those of an undo that was
    interrupted, where a missing file is the undo's own doing.
    """
    if (with_branch := in_worktree(view, record)) is not None:
        return with_branch
    notes = storage.records_folder(view.tool_env.settings, storage.run_name(view.tool_env))
    kept, begun = notes / f"{record.name}.kept", notes / f"{record.name}.begun"
    kept.unlink(missing_ok=True)
    view.kept |= kept_by_later_turns(view.tool_env) | _kept_in(notes)
    repositories, files = _plan_record(view, record)
    if any(each.obstacle for each in repositories):
        storage.write_durably(kept, json.dumps(view.kept).encode())
    if view.remote:
        _restore_remote(view, record, files, trash)
        return files.items()
    if len(files.to_undo) > 1:
        storage.write_durably(begun, json.dumps(list(files.to_undo)).encode())
    undoable = [each for each in repositories if not each.obstacle]
    for number, each in enumerate(undoable):
        each.save_commits(trash.folder / f"commits{number or ''}.bundle")
    Restorer(view, record, files, trash).run()
    for each in undoable:  # Git comes after the files, which may include a lock that a kill left.
        try:
            each.apply()
        except OSError as error:
            each.obstacle = str(error)
    _offer_earlier_versions(record, files, trash)
    begun.unlink(missing_ok=True)
    return _items(files, repositories)


def kept_by_later_turns(tool_env: ToolEnvironment) -> dict[str, str]:
    """Returns the files of a commit that stayed when a later turn was undone."""
    if not (tool_env.session_id and tool_env.store):
        return {}
    from perdure.store import sessions

    kept: dict[str, str] = {}
    for run in tool_env.store.read_now(sessions.turns_after, tool_env.run_id):
        kept |= _kept_in(storage.records_folder(tool_env.settings, run))
    return kept


def _kept_in(folder: Path) -> dict[str, str]:
    files = folder.glob("*.kept")
    return {path: why for file in files for path, why in json.loads(file.read_bytes()).items()}


def _plan_record(view: WorkspaceView, record: ChangeRecord) -> tuple[list[GitPlan], FilePlan]:
    repositories, files = _plan_git(view, record), _plan_files(view, record)
    stashes = [each for each in repositories if each.stash_holds_any_of(files.left)]
    for each in stashes:
        each.obstacle = "it holds edits to a file that cannot be restored"
        view.kept |= each.kept_paths(record)
    return repositories, _plan_files(view, record) if stashes else files


def _plan_files(view: WorkspaceView, record: ChangeRecord) -> FilePlan:
    notes = storage.records_folder(view.tool_env.settings, storage.run_name(view.tool_env))
    begun = notes / f"{record.name}.begun"
    view.kept = committed_since(view, record) | view.kept
    return FilePlan(view, record, set(json.loads(begun.read_bytes())) if begun.exists() else ())


def _plan_git(view: WorkspaceView, record: ChangeRecord) -> list[GitPlan]:
    view.going |= {c.path for c in record.changes if c.after and c.after.mode == WHOLE_FOLDER}
    plans = [GitPlan(view, change, {c.path for c in record.changes}) for change in record.git]
    for each in plans:
        view.kept |= each.kept_paths(record)
    return plans


def _items(files: FilePlan, repositories: list[GitPlan]) -> list[UndoEntry]:
    return [*(item for each in repositories for item in each.items()), *files.items()]


def _restore_remote(
    view: WorkspaceView, record: ChangeRecord, files: FilePlan, trash: Trash
) -> None:
    """Undoes a change on another host. Only file tools are undone there, so there is one file."""
    for path, change in list(files.to_undo.items()):
        if not (view.remote and change.after and change.after.is_file):
            continue
        now = view.remote.read(path, change.after.size)
        if change.moved_to:  # The content was unchanged, so only the time is restored.
            old: bytes | None = now
        else:
            old = record.saved.open(change).read() if change.before else None
            trash.add_copy(path, now)
        modified = change.before.modified if change.before else None
        if view.remote.replace(path, change.after.content, old, modified):
            view.remote.prune(path, len(record.changes) - 1)
        else:
            files.leave(path, CHANGED_SINCE)


def _offer_earlier_versions(record: ChangeRecord, files: FilePlan, trash: Trash) -> None:
    for change in record.changes:
        is_left = change.path in files.left or files.changes[change.path] is not change
        if is_left and change.is_saved and ".git/" not in change.path:
            with (
                suppress(OSError, BadZipFile, zlib.error, EOFError),
                record.saved.open(change) as content,
            ):
                trash.add_copy(f"{EARLIER}/{change.path.lstrip('/')}", content)
