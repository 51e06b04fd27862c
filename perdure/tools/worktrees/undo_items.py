"""What an undo says of a call that worked in a worktree. Its changes go or stay with the branch."""

from perdure.tools.changes.items import Action, Item
from perdure.tools.changes.record import Record, is_users_file
from perdure.tools.changes.repository import Repository
from perdure.tools.changes.view import View
from perdure.tools.worktrees.state import State

BRANCH = "git branch"
"""The name of the branch's effect and record. No tool can have it, since it has a space."""


def in_worktree(view: View, record: Record) -> list[Item] | None:
    """None for a record that is undone by itself. The branch's undo comes first."""
    if (worktree := view.place.worktree) is None or record.name == BRANCH:
        return None
    paths = [change.path for change in record.changes if is_users_file(change)]
    state = worktree.read()
    try:
        stays = bool(paths and state.commit) and is_reachable(view.repository(state.git_dir), state)
    except OSError as error:
        return [Item(f"its change to {path}", Action.LEAVE, str(error)) for path in paths]
    action, why = (Action.LEAVE, "its commit stays") if stays else (Action.REMOVE, "")
    return [Item(f"its change to {path}", action, why) for path in paths]


def is_reachable(repository: Repository, state: State) -> bool:
    """Whether any ref leads to the run's last commit. Raises OSError."""
    tips = map(repository.resolve, repository.refs.values())
    return state.commit in repository.commits(tips, [state.base])
