"""How good a run was, as one number, or none if nothing tells."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlmodel import Session

from perdure.core.errors import Layer
from perdure.core.states import RunStatus, Verdict
from perdure.store import runs
from perdure.store.tables import CheckResultRow, RunRow

_NOT_ITS_OWN_BUDGET = ("`budget.per_day`", "`budget.per_month`", "has no known price")
_SCORES = {Verdict.ACCEPTED: 1.0, Verdict.REJECTED: 0.0}


@dataclass(frozen=True)
class Reward:
    score: float | None = None
    verified: bool | None = None
    """None if the verifier gave no result, or could not check all of a dry run."""
    verdict: Verdict | None = None


def reward_of(db: Session, run: RunRow) -> Reward:
    verified = _verified(run, runs.findings(db, run.id))
    return Reward(_score(run, verified), verified, run.verdict)


def _verified(run: RunRow, findings: Sequence[CheckResultRow]) -> bool | None:
    if run.failure_layer is Layer.VERIFIER:
        return False
    if run.outcome not in (RunStatus.SUCCEEDED, RunStatus.NOTHING_TO_REPORT):
        return None
    results = [found.passed for found in findings if found.round == findings[-1].round]
    return True if any(results) and (all(results) or not run.dry_run) else None


def _score(run: RunRow, verified: bool | None) -> float | None:
    if run.outcome is RunStatus.FAILED:
        # A verdict on a failure is about its notice, and not about the work.
        return 0.0 if _is_to_blame(run) else None
    if run.verdict and run.verdict in _SCORES:
        return _SCORES[run.verdict]
    return 1.0 if verified else None


def _is_to_blame(run: RunRow) -> bool:
    if run.session_id or not run.model_calls:
        return False
    if run.failure_layer is Layer.BUDGET:
        return not any(words in (run.reason or "") for words in _NOT_ITS_OWN_BUDGET)
    return run.failure_layer in (Layer.VERIFIER, Layer.AGENT)
