"""A transcript as training examples: what the model saw, and what it then wrote."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from sqlmodel import Session

from perdure.agent import history_view
from perdure.agent.compression import CompressionMethod
from perdure.agent.delegation import DELEGATE
from perdure.agent.tool_search import unwrapped
from perdure.client.sessions.export import placeholder
from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.core.masking import Masker
from perdure.core.messages import Image, JsonObject, Message, Part, Text, ToolResult
from perdure.policy.intent import call_key
from perdure.providers.base import StopReason
from perdure.providers.history_checks import sendable
from perdure.store import search, transcript
from perdure.store.tables import CompressionRow, RunRow, TranscriptRow
from perdure.store.transcript import REPLY, TranscriptEntry

EVERY_STEP = range(1, sys.maxsize)
NO_RESULT = "The run ended before this call had a result."


@dataclass(frozen=True)
class Example:
    system: str
    tools: list[JsonObject]
    messages: list[Message]
    lessons: frozenset[int]
    """The positions of the replies to learn from. The other replies are only context."""


def examples(db: Session, row: TranscriptRow, steps: range = EVERY_STEP) -> Iterator[Example]:
    """One example for each span between compressions, since each changed what the model saw."""
    said = _not_undone(db, row, steps.stop)
    stored = reversed(transcript.compressions(db, row.id, void=False))
    cuts = [None, *(cut for cut in stored if cut.method != CompressionMethod.NONE), None]
    for cut, following in pairwise(cuts):
        start = max(steps.start, cut.at_step if cut else 1)
        stop = following.at_step if following else steps.stop
        example = _example(row, [each for each in said if each.step < stop], cut, start)
        if example.lessons:
            yield example


def uncompressed(db: Session, row: TranscriptRow) -> Example:
    return _example(row, _not_undone(db, row, EVERY_STEP.stop), None, 1)


def sub_agents(
    db: Session, row: TranscriptRow, steps: range = EVERY_STEP
) -> Iterator[TranscriptRow]:
    """The transcripts of the sub-agents that these steps started, and of theirs in turn."""
    keys = [
        call_key(row.id, said.step, index)
        for said in _not_undone(db, row, steps.stop)
        for index, call in enumerate(said.message.calls)
        if said.step in steps and unwrapped(call).name == DELEGATE
    ]
    for key in keys:
        for agent_id in sorted(transcript.sent_by(db, key)):
            yield (agent := db.get_one(TranscriptRow, agent_id))
            yield from sub_agents(db, agent)


def _not_undone(db: Session, row: TranscriptRow, before: int) -> list[TranscriptEntry]:
    whole = transcript.since(db, row.id, 0)
    return [said for said in whole if said.step < before and not search.was_undone(row, said.step)]


def _example(
    row: TranscriptRow, said: Sequence[TranscriptEntry], cut: CompressionRow | None, start: int
) -> Example:
    replies = [each for each in said if each.slot == REPLY and each.step >= start]
    messages = list(_joined(_paired(map(_portable, history_view.shown(said, cut)))))
    positions = [
        position for position, message in enumerate(messages) if message.role == "assistant"
    ]
    # A compression drops only earlier replies, so the two lists end alike.
    pairs = zip(reversed(positions), reversed(replies), strict=False)
    lessons = frozenset(position for position, reply in pairs if _is_whole(reply))
    return Example(row.system, row.tools, messages, lessons)


def _is_whole(reply: TranscriptEntry) -> bool:
    message = reply.message
    is_sound = reply.mark != StopReason.LENGTH and not any(call.problem for call in message.calls)
    return is_sound and bool(message.calls or message.text.strip())


def _portable(message: Message) -> Message:
    """The message without reasoning, which only its own model can read, and with images as text."""
    return Message(role=message.role, parts=tuple(map(_in_words, sendable(message, ""))))


def _in_words(part: Part) -> Part:
    if isinstance(part, ToolResult):
        text = "\n".join([part.text, *map(placeholder, part.images)])
        return part.model_copy(update={"text": text, "images": ()})
    return Text(text=f"\n{placeholder(part)}\n") if isinstance(part, Image) else part


def _joined(messages: Iterable[Message]) -> Iterator[Message]:
    """Prompts in a row are one message, as they are on the wire."""
    for is_prompt, row in groupby(messages, lambda message: message.role == "user"):
        said = list(row)
        yield from [Message.user("\n\n".join(each.text for each in said))] if is_prompt else said


def _paired(messages: Iterable[Message]) -> Iterator[Message]:
    """Each call is followed by one result, in the order of the calls."""
    whole = list(messages)
    for position, message in enumerate(whole):
        if message.role != "tool":
            yield message
        following = whole[position + 1 : position + 1 + len(message.calls)]
        results = {p.call_id: m for m in following for p in m.parts if isinstance(p, ToolResult)}
        for call in message.calls:
            yield results.get(call.id) or Message.result(call.id, NO_RESULT, is_error=True)


def masker_for(settings: Settings, run: RunRow, contract: Contract) -> Masker:
    """A masker with today's secrets, since one may have been added after the run."""
    return settings.for_profile(run.profile).masker(contract.secret_names)
