"""What an undo does with each thing, for a plan and for a result."""

from collections.abc import Iterable
from dataclasses import dataclass

from perdure.core.states import PublicEnum

NOTHING_LEFT = "Nothing in the workspace was left to undo."

_MOST_NAMED = 50


class UndoAction(PublicEnum):
    RESTORE = "restore"
    REMOVE = "remove"
    LEAVE = "leave"


@dataclass(frozen=True)
class UndoEntry:
    name: str
    """A path, or words such as "branch fix"."""
    action: UndoAction
    detail: str = ""
    """Why the thing is left as it is, or another remark about it."""
    is_minor: bool = False
    """Whether the undo counts as complete even though this is left, as with a cache."""

    def __str__(self) -> str:
        return f"{self.name} ({self.detail})" if self.detail else self.name


def is_complete(items: Iterable[UndoEntry]) -> bool:
    return all(item.action is not UndoAction.LEAVE or item.is_minor for item in items)


def describe(items: list[UndoEntry]) -> str:
    """Describes what an undo did, in the past tense."""
    verbs = {UndoAction.RESTORE: "Restored", UndoAction.REMOVE: "Removed", UndoAction.LEAVE: "Left"}
    groups = (
        (verbs[action], [str(i) for i in items if i.action is action]) for action in UndoAction
    )
    return " ".join(f"{verb} {named(names)}." for verb, names in groups if names)


def named(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MOST_NAMED:,} more" if len(listed) > _MOST_NAMED else ""
    return ", ".join(listed[:_MOST_NAMED]) + more
