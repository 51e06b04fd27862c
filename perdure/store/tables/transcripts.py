"""Transcripts, their messages, and the compressed views of them that a model is shown."""

from datetime import datetime

from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.ids import (
    EffectId,
    RunId,
    TranscriptId,
)
from perdure.core.messages import JsonObject
from perdure.store.tables.columns import (
    id_column,
    json_column,
)


class TranscriptRow(SQLModel, table=True):
    """The transcript of a run, a session or a sub-agent.

    The system prompt and the tools are stored here, so they stay byte-identical for prompt caches.
    """

    __tablename__ = "transcripts"

    id: TranscriptId = id_column(primary_key=True)
    run_id: RunId | None = id_column(default=None, foreign_key="runs.id", index=True)
    """None for a session's transcript, which all of its turns share."""
    system: str
    tools: list[JsonObject] = json_column()
    depth: int = 0
    """The sub-agent's nesting depth. It is 0 for the main agent."""
    parent_id: TranscriptId | None = id_column(default=None, index=True)
    call_key: EffectId | None = id_column(default=None, index=True)
    """The key of the parent's tool call that started this sub-agent."""
    tool_names: list[str] = json_column(default_factory=list)
    """All the tools that a sub-agent was given, including those whose schemas are not in `tools`.
    """
    failure: str | None = None
    """Why a sub-agent was stopped. That ends the sub-agent, and not the run."""
    todo: list[JsonObject] = json_column(default_factory=list)
    taken_back: list[list[int]] = json_column(default_factory=list)
    """The first and last step of each undone or refused turn. The model no longer sees them."""
    revision: int = 0
    """Counts the changes to what the model sees, other than new entries."""


class EntryRow(SQLModel, table=True):
    """One message of a transcript. Entries are added and never changed."""

    __tablename__ = "entries"

    transcript_id: TranscriptId = id_column(primary_key=True, foreign_key="transcripts.id")
    step: int = Field(primary_key=True)
    slot: int = Field(primary_key=True)
    message: JsonObject = json_column()
    mark: str | None = None
    """For a reply, why the model stopped. For a result, the value used to detect repeated calls."""


class FileReadRow(SQLModel, table=True):
    """The content of a file that a tool result showed, or that the agent wrote whole."""

    __tablename__ = "file_reads"

    transcript_id: TranscriptId = id_column(primary_key=True, foreign_key="transcripts.id")
    path_key: str = Field(primary_key=True)
    step: int = Field(primary_key=True)
    slot: int = Field(primary_key=True)
    digest: str | None = None
    """None if there was no such file."""
    created_at: datetime = Field(default_factory=now)


class OutputRow(SQLModel, table=True):
    """The whole of a text that was too long to show the model at once."""

    __tablename__ = "outputs"

    transcript_id: TranscriptId = id_column(primary_key=True, foreign_key="transcripts.id")
    name: str = Field(primary_key=True)
    text: str


class CompressionRow(SQLModel, table=True):
    """A shorter view of a transcript. Each builds on the one before, and the latest is shown."""

    __tablename__ = "compressions"

    transcript_id: TranscriptId = id_column(primary_key=True, foreign_key="transcripts.id")
    number: int = Field(primary_key=True)
    at_step: int
    """The step before whose model call the compression was made."""
    cause: str
    """`threshold`, `overflow` or `by_hand`."""
    method: str
    """`prune`, `summary` or `trim`. It is `none` if nothing could be freed."""
    model: str | None = None
    tail_from: int = 0
    """The summary replaces the steps before this one."""
    pruned_before: int = 0
    """Long tool output of the steps before this one is left out."""
    kept: list[int] = json_column(default_factory=list)
    """Steps before the tail whose prompts are still shown whole."""
    summary: str | None = None
    facts: str | None = None
    """What the ledger and the task list said. No model wrote this."""
    tokens_before: int
    tokens_after: int
    is_void: bool = False
    """Whether the compression is invalid because it covered a turn that was later undone."""
    created_at: datetime = Field(default_factory=now)
