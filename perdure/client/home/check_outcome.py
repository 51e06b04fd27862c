"""What a check of `perdure doctor` returns, and how it lists names."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

MOST_NAMED = 5


class CheckStatus(StrEnum):
    OK = "ok"
    ADVICE = "advice"
    PROBLEM = "problem"
    SKIPPED = "skipped"
    """It ran into a problem that an earlier check has reported."""


@dataclass(frozen=True)
class CheckOutcome:
    status: CheckStatus
    detail: str
    fix: str | None = None


def first_few(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:MOST_NAMED]) + (" and more" if listed[MOST_NAMED:] else "")
