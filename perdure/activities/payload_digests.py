"""Digests of what a run's activities have sent through Temporal, and expect to get back.

A failure goes to the workflow, which hands it to the activity that seals the run. The digest in the
run's row tells it from one that somebody else has put there.
"""

from sqlmodel import Session

from perdure.activities.payloads import CompressionRequest
from perdure.core.ids import RunId, derived_id
from perdure.store import runs
from perdure.store.tables import RunRow

_MOST_KEPT = 200


def of_failure(layer: str, message: str) -> str:
    """Returns the digest of a failure of the run's work, after which its contract may undo it."""
    return derived_id("failure", str(layer), message)


def of_error(message: str) -> str:
    """Returns the digest of a bug or a refused request. A forged argument can cause either."""
    return derived_id("error", message)


def of_compression(request: CompressionRequest) -> str:
    step = request.step
    return derived_id(
        "compression", step.transcript_id, step.number, str(request.why), request.after
    )


def add(db: Session, run_id: RunId, digest: str) -> None:
    """Does nothing for an id that is not an open run's."""
    if (
        db.get(RunRow, run_id)
        and not (run := runs.lock(db, run_id)).outcome
        and not has(run, digest)
    ):
        run.issued = [*(run.issued or ()), digest][-_MOST_KEPT:]


def has(run: RunRow, digest: str) -> bool:
    return digest in (run.issued or ())
