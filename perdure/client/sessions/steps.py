"""A session's messages with whole calls and results, for an editor to show."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from sqlmodel import Session

from perdure.agent import prompt
from perdure.agent.todo import Todo
from perdure.agent.tool_search import unwrapped
from perdure.client.base import Resource
from perdure.core.ids import EffectId, TranscriptId
from perdure.core.messages import JsonObject, Message, ToolCall, ToolResult
from perdure.policy.intent import call_key
from perdure.store import search, sessions, transcript
from perdure.store.tables import TranscriptRow
from perdure.store.transcript import REPLY, TranscriptEntry
from perdure.tools.arguments.conversion import convert
from perdure.tools.files.read_write import WriteFile


@dataclass(frozen=True)
class CallView:
    id: EffectId
    """Also the id of its effect, if it has one."""
    tool: str
    arguments: JsonObject
    result: ToolResult | None


@dataclass(frozen=True)
class StepView:
    number: int
    user_messages: list[Message]
    """The messages that came just before the step."""
    text: str
    calls: list[CallView]


class SessionSteps(Resource):
    async def before(self, session: str, serial: int) -> list[StepView]:
        """The steps of the turns before this one, without those that were undone."""

        def read(db: Session) -> list[StepView]:
            row = sessions.find(db, self.principal, self.settings.profile, session)
            later = (
                turn.first_step for turn in sessions.turns(db, row.id) if turn.serial >= serial
            )
            end = min([row.next_step, *filter(None, later)])
            whole = db.get_one(TranscriptRow, row.transcript_id)
            kept = (
                entry
                for entry in transcript.since(db, whole.id, 0)
                if entry.step < end and not search.was_undone(whole, entry.step)
            )
            return list(steps_of(whole.id, kept))

        return await self.store.read(read)

    async def calls(self, session: str, step: int) -> list[CallView]:
        def read(db: Session) -> list[CallView]:
            own = sessions.find(db, self.principal, self.settings.profile, session).transcript_id
            return _calls(own, {entry.slot: entry for entry in transcript.of_step(db, own, step)})

        return await self.store.read(read)


def steps_of(transcript_id: TranscriptId, entries: Iterable[TranscriptEntry]) -> Iterator[StepView]:
    for number, of_step in groupby(entries, lambda entry: entry.step):
        slots = {entry.slot: entry for entry in of_step}
        prompts = (s.message for s in slots.values() if s.slot < REPLY and not s.mark)
        yield StepView(
            number=number,
            user_messages=[message for message in prompts if message.text != prompt.CUT_OFF],
            text=slots[REPLY].message.text if REPLY in slots else "",
            calls=_calls(transcript_id, slots),
        )


def _calls(transcript_id: TranscriptId, slots: dict[int, TranscriptEntry]) -> list[CallView]:
    views = []
    for index, call in enumerate(
        map(unwrapped, slots[REPLY].message.calls if REPLY in slots else [])
    ):
        answer = slots.get(transcript.result_slot(index))
        results = (p for p in (answer.message.parts if answer else ()) if isinstance(p, ToolResult))
        key = call_key(transcript_id, slots[REPLY].step, index)
        views.append(CallView(key, call.name, _arguments(call), next(results, None)))
    return views


def _arguments(call: ToolCall) -> JsonObject:
    """As the tool got them, where an editor shows them as a plan or a file."""
    for spec in (Todo().spec, WriteFile().spec):
        if spec.name == call.name:
            return dict(convert(spec.parameters, call.arguments).value)
    return call.arguments
