"""Writes and reads `AttemptRow.purpose`, the name that all attempts at a call share."""

from perdure.core.ids import TranscriptId
from perdure.store.tables import AttemptRow

_JUDGE = "judge"


def is_step_of(transcript_id: TranscriptId, purpose: str) -> bool:
    """Whether the call is for that agent's next reply, and not a summary's, judge's or hook's."""
    return purpose.startswith(transcript_id)


def of_judge(round_number: int, position: int) -> str:
    return f"{_JUDGE}/{round_number}/{position}"


def judged_round(attempt: AttemptRow) -> int | None:
    """The round of verification, if it is a judge's attempt."""
    kind, *numbers = attempt.purpose.split("/")
    return int(numbers[0]) if kind == _JUDGE else None
