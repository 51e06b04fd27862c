"""What an undo says of a call that worked in a worktree. Its changes go or stay with the branch."""

from collections import Counter

from perdure.tools.workspace.changes.items import UndoAction, UndoEntry
from perdure.tools.workspace.changes.record import ChangeRecord, is_users_file
from perdure.tools.workspace.changes.repository import Repository
from perdure.tools.workspace.changes.view import WorkspaceView
from perdure.tools.workspace.worktrees.state import WorktreeState

BRANCH = "git branch"
"""The name of the branch's effect and record. No tool can have it, since it has a space."""

_MOST_IN_A_FOLDER = 5


def in_worktree(view: WorkspaceView, record: ChangeRecord) -> list[UndoEntry] | None:
    """Returns the undo entries of a record whose changes are undone with the run's branch.

    The branch's undo comes first. Returns None for a record that is undone by itself.
    """
    if (worktree := view.tool_env.worktree) is None or record.name == BRANCH:
        return None
    names = _names(record)
    state = worktree.read()
    try:
        stays = bool(names and state.commit) and is_reachable(view.repository(state.git_dir), state)
    except OSError as error:
        return [UndoEntry(name, UndoAction.LEAVE, str(error)) for name in names]
    action, why = (UndoAction.LEAVE, "its commit stays") if stays else (UndoAction.REMOVE, "")
    return [UndoEntry(name, action, why) for name in names]


def _names(record: ChangeRecord) -> list[str]:
    """Describes a record's changes.

    Many in one folder, such as a virtual environment, get one entry.
    """
    paths = [change.path for change in record.changes if is_users_file(change)]
    counts = Counter(path.partition("/")[0] for path in paths)
    crowded = {top: count for top, count in counts.items() if count > _MOST_IN_A_FOLDER}
    return [
        *["what it committed"] * any(each.commits for each in record.git),
        *(f"its change to {path}" for path in paths if path.partition("/")[0] not in crowded),
        *(f"its {count:,} changes in {top}/" for top, count in crowded.items()),
    ]


def is_reachable(repository: Repository, state: WorktreeState) -> bool:
    """Whether any ref leads to the run's last commit. Raises OSError."""
    tips = map(repository.resolve, repository.refs.values())
    return state.commit in repository.commits(tips, [state.base])
