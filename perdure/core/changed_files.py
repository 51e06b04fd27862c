"""The short list of changed files that ends a turn or a report. No model writes it."""

from dataclasses import dataclass, replace
from typing import Literal

from perdure.core.messages import JsonObject

MOST_LISTED = 10

FileStatus = Literal["added", "modified", "deleted", "moved", "changed"]
"""`changed` means that the kind of change is not known."""


@dataclass(frozen=True)
class ChangedFile:
    path: str
    status: FileStatus
    moved_from: str | None
    is_author_known: bool

    @property
    def name(self) -> str:
        return f"{self.moved_from} → {self.path}" if self.moved_from else self.path

    @property
    def remark(self) -> str:
        return "" if self.is_author_known else " (author not known)"


@dataclass(frozen=True)
class ChangedFiles:
    """The files that a run had changed when its work ended."""

    files: list[ChangedFile]
    """The first MOST_LISTED files."""
    total: int
    before_rollback: bool
    notes: list[str]
    """What the list may lack, as when a background command is still running."""
    warnings: list[str]
    """Protected files that a command was refused, or that changed while one ran."""

    @classmethod
    def load(cls, stored: JsonObject) -> "ChangedFiles":
        return replace(cls(**stored), files=[ChangedFile(**each) for each in stored["files"]])

    @property
    def title(self) -> str:
        return "Files changed before the rollback" if self.before_rollback else "Files changed"

    @property
    def more(self) -> str:
        left_out = self.total - len(self.files)
        return f"and {left_out:,} more" if left_out else ""

    @property
    def remarks(self) -> list[str]:
        return [*self.notes, *(f"Warning: {text}" for text in self.warnings)]

    def text(self) -> str:
        listed = [f"{each.status} {each.name}{each.remark}" for each in self.files]
        items = [f"- {line}" for line in (*listed, self.more) if line]
        lines = [f"{self.title}:", *items] if items else []
        return "\n".join([*lines, *[""] * bool(lines and self.remarks), *self.remarks])
