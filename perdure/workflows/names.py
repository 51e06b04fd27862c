"""Workflow ids. They read well in the Web UI, and each can be worked out from a run's row."""

from perdure.core.ids import RunId, SessionId, TranscriptId


def contract_run(contract: str, run_id: RunId) -> str:
    return f"{contract}/{run_id}"


def batches(batch_id: str) -> str:
    """What the ids of a batch's workflows start with. Each resume has one."""
    return f"batch/{batch_id}/"


def batch(batch_id: str, resumes: int) -> str:
    return f"{batches(batch_id)}{resumes}"


def session(session_id: SessionId) -> str:
    return f"session/{session_id}"


def session_turn(session_id: SessionId, run_id: RunId) -> str:
    """Returns the prefix of the ids of the workflows that work on one turn of a session."""
    return f"{session(session_id)}/{run_id}"


def agent(parent: str, transcript_id: TranscriptId) -> str:
    """Returns a sub-agent's id, which is directly under the run's turn at any depth."""
    return f"{parent.partition('/agent/')[0]}/agent/{transcript_id}"


def turn(parent: str) -> str:
    return f"{parent}/turn"


def compensation(parent: str) -> str:
    return f"{parent}/undo"


def delivery(parent: str, topics: list[str]) -> str:
    return f"{parent}/deliver/{'+'.join(topics)}"


def closing(parent: str) -> str:
    """The workflow that closes a run whose own workflow was ended from outside."""
    return f"{parent}/closing"
