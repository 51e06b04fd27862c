"""The messages of a request. Only new rows are read, so a step costs the same in a long turn."""

from dataclasses import dataclass, replace

from sqlmodel import Session

from perdure.agent import history_view
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import TranscriptId
from perdure.core.messages import Message, ToolSpec
from perdure.store import transcript
from perdure.store.tables import CompressionRow, TranscriptRow
from perdure.store.transcript import REPLY, TranscriptEntry

_TRANSCRIPTS_KEPT = 64


@dataclass(frozen=True)
class ModelHistory:
    system: str
    tools: tuple[ToolSpec, ...]
    cut: CompressionRow | None
    revision: int
    messages: tuple[Message, ...]
    before_step: int


def entries(db: Session, row: TranscriptRow, cut: CompressionRow | None) -> list[TranscriptEntry]:
    """The entries that the model still sees, as they were written."""
    kept = (s for step in (cut.kept if cut else ()) for s in transcript.of_step(db, row.id, step))
    tail = transcript.since(db, row.id, cut.tail_from if cut else 0)
    return [
        entry
        for entry in (*sorted(entry for entry in kept if entry.slot < REPLY), *tail)
        if not any(first <= entry.step <= last for first, last in row.taken_back)
    ]


def latest_compression(db: Session, transcript_id: TranscriptId) -> CompressionRow | None:
    return next(iter(transcript.compressions(db, transcript_id, limit=1, void=False)), None)


def load(db: Session, transcript_id: TranscriptId, before_step: int) -> ModelHistory:
    row, cut = db.get_one(TranscriptRow, transcript_id), latest_compression(db, transcript_id)
    earlier = (entry for entry in entries(db, row, cut) if entry.step < before_step)
    tools = tuple(map(ToolSpec.model_validate, row.tools))
    # A copy, because it is kept for longer than the database session that read it.
    cut = cut and CompressionRow.model_validate(cut)
    messages = tuple(history_view.shown(earlier, cut))
    return ModelHistory(row.system, tools, cut, row.revision, messages, before_step)


class HistoryCache:
    """Caches the history of recent transcripts.

    It cannot go stale: a step's rows are complete before the next model call, and any other change
    increases the transcript's revision.
    """

    def __init__(self) -> None:
        self._known: dict[TranscriptId, ModelHistory] = {}

    def goes_on_to(self, transcript_id: TranscriptId, step: int) -> bool:
        known = self._known.get(transcript_id)
        return known is not None and known.before_step == step - 1

    def forget(self, transcript_id: TranscriptId) -> None:
        self._known.pop(transcript_id, None)

    def reply_or_load(
        self, db: Session, transcript_id: TranscriptId, step: int
    ) -> TranscriptEntry | None:
        """The step's reply, if it has one. If not, it loads the history now, outside any lock."""
        reply = transcript.get(db, transcript_id, step, REPLY)
        if reply is None:
            self.for_step(db, transcript_id, step)
        return reply

    def for_step(self, db: Session, transcript_id: TranscriptId, step: int) -> ModelHistory:
        """All that the model is shown at a step."""
        revision, failure = transcript.revision_and_failure(db, transcript_id)
        if failure:
            raise RunFailure(Layer.AGENT, failure)
        known = self._known.pop(transcript_id, None)
        if known is None or known.before_step > step or known.revision != revision:
            known = load(db, transcript_id, step)
        new = transcript.since(db, transcript_id, known.before_step)
        earlier = tuple(entry.message for entry in new if entry.step < step)
        known = replace(known, messages=known.messages + earlier, before_step=step)
        self._known[transcript_id] = known
        for stale in list(self._known)[:-_TRANSCRIPTS_KEPT]:
            self._known.pop(stale, None)
        prompts = (entry.message for entry in new if entry.step == step and entry.slot < REPLY)
        return replace(known, messages=(*known.messages, *prompts))
