"""What is wrong with a file that a person wrote, and where."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from perdure.core.errors import UsageError

Location = tuple[str | int, ...]
"""The keys and list indexes that lead to a value, such as `("sources", 0, "url")`."""

_MOST_LISTED = 50
_LONGEST_QUOTE = 60


@dataclass(frozen=True)
class Problem:
    file: Path
    line: int
    column: int
    cause: str
    fix: str | None = None
    location: Location = field(default=(), compare=False)

    def __str__(self) -> str:
        head = f"{self.file}:{self.line}:{self.column}: {self.cause}"
        return f"{head}\n  {self.fix}" if self.fix else head


class InvalidFile(UsageError):
    """Every problem of one file, in the order of its lines."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda p: (p.line, p.column))
        lines = [str(problem) for problem in self.problems[:_MOST_LISTED]]
        if len(self.problems) > _MOST_LISTED:
            lines.append(f"There are {len(self.problems) - _MOST_LISTED} more problems.")
        super().__init__("\n".join(lines))


class BadValue(ValueError):
    """Raised by a validator, which does not know the file or the line."""

    def __init__(self, cause: str, fix: str | None = None, *, key: str | None = None) -> None:
        super().__init__(f"{cause} {fix}" if fix else cause)
        self.cause = cause
        self.fix = fix
        self.key = key
        """The key to blame, when the value is a mapping."""


def shown(value: object) -> str:
    """A value as a message names it: short, and on one line."""
    match value:
        case None | "":
            return "an empty value"
        case dict():
            return "a mapping"
        case list() | tuple():
            return "a list"
        case bool():
            return f"`{str(value).lower()}`"
    text = str(value).replace("\n", "\\n")
    return f"`{text[:_LONGEST_QUOTE]}…`" if len(text) > _LONGEST_QUOTE else f"`{text}`"


def listed(words: Iterable[object], last: str = "or") -> str:
    """The words as a sentence lists them: `a`, `b` or `c`."""
    quoted = [shown(word) for word in words]
    return f" {last} ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def counted(number: int, noun: str) -> str:
    """The number with its noun: `1 file`, or `1,200 files`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
