"""When an answer to a result may take the place of an earlier one."""

from datetime import datetime

from perdure.core.errors import AlreadyAnswered
from perdure.core.ids import PrincipalId, RunId, short
from perdure.core.labels import one_line
from perdure.core.states import Verdict
from perdure.store.tables import RunRow

_LONGEST_QUOTE = 300


def stamp(verdict_at: datetime | None) -> str:
    """Names the verdict that a person was shown. Empty if there was none."""
    return verdict_at.isoformat() if verdict_at else ""


def is_judged(run: RunRow) -> bool:
    """Whether the result was accepted or rejected. Replacing a discard loses nothing."""
    return run.verdict in (Verdict.ACCEPTED, Verdict.REJECTED)


def in_words(run: RunRow) -> str:
    """Such as `rejected by ann: "The totals are wrong."`"""
    return f"{run.verdict} by {run.verdict_by}{_quoted(run.verdict_why)}"


def who_came_first(run_id: RunId, verdict: Verdict | None, by: str | None, why: str | None) -> str:
    return f"Run {short(run_id)} was {verdict} already, by {by}{_quoted(why)}. That stands."


def require_replaceable(run: RunRow, principal: PrincipalId, seen: str | None) -> None:
    """Raises unless the caller was shown the earlier verdict or, without `seen`, gave it."""
    may_replace = run.verdict_by == principal if seen is None else seen == stamp(run.verdict_at)
    if is_judged(run) and not may_replace:
        first = who_came_first(run.id, run.verdict, run.verdict_by, run.verdict_why)
        how = "add --replace (over HTTP, `replace`)" if seen is None else "open the run again"
        raise AlreadyAnswered(first, f"To change it, {how}.")


def _quoted(why: str | None) -> str:
    return f': "{one_line(why, _LONGEST_QUOTE)}"' if why else ""
