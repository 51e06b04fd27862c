"""What a run did, step by step. It reads only the steps that are asked for."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

from sqlmodel import Session, col, select

from perdure.activities.tools.subagents import STARTED_NOTE, agent_id
from perdure.agent.delegation import DELEGATE
from perdure.agent.tool_search import unwrapped
from perdure.client.base import Resource
from perdure.client.runs.events import RunEvent, from_row
from perdure.core.errors import NotFound
from perdure.core.ids import EffectId, RunId, TranscriptId, derived_id
from perdure.core.labels import call_label
from perdure.core.messages import JsonObject, ToolResult
from perdure.core.states import EffectState, RunStatus
from perdure.policy.intent import call_key
from perdure.store import events, items, runs, time_used, transcript
from perdure.store.tables import EffectRow, RunRow, TurnRow
from perdure.store.transcript import REPLY, TranscriptEntry

LATEST_STEPS = 20
"""How many steps of an open run are shown unless a first step is named."""


@dataclass(frozen=True)
class RunHeading:
    id: RunId
    contract: str
    profile: str
    status: RunStatus


@dataclass(frozen=True)
class SubAgent:
    id: TranscriptId
    task: str
    steps: int
    failure: str | None
    has_answered: bool


@dataclass(frozen=True)
class Call:
    label: str
    arguments: JsonObject
    result: ToolResult | None
    state: EffectState | None
    """That of its effect. A read has none."""
    sub_agents: list[SubAgent]


@dataclass(frozen=True)
class TimelineStep:
    number: int
    prompts: list[str]
    has_reply: bool
    text: str
    calls: list[Call]
    events: list[RunEvent]
    """The checks, notes and undos between this step's reply and the next."""


@dataclass(frozen=True)
class Timeline:
    opening: list[RunEvent]
    """What came before the first reply. Empty unless the first step is among `steps`."""
    steps: list[TimelineStep]
    first: int
    last: int
    """The numbers of the first and the last step of all. With no step yet, `last` is the lower."""
    start: int
    end: int
    """Those of the first and the last of `steps`."""
    limit: int
    latest_calls: list[str]
    """The labels of the calls in the last step of all that have no result yet."""
    draft: str
    """The reply that is being written."""
    seconds_used: float
    """Of `budget.time`."""
    sub_agent: SubAgent | None
    """Set if these are a sub-agent's steps."""


class Timelines(Resource):
    async def heading(self, prefix: str) -> RunHeading:
        run = await self.store.read(runs.find, self.principal, prefix, None)
        return RunHeading(run.id, run.contract, run.profile, run.status)

    async def read(
        self, prefix: str, *, agent: str | None = None, start: int | None = None, limit: int
    ) -> Timeline:
        """Without `start`, a closed run is shown from its beginning and an open one at its end."""

        def query(db: Session) -> Timeline:
            run = runs.find(db, self.principal, prefix, None)
            owner, sub_agent = transcript.transcript_of(run), None
            if agent is not None:
                if agent not in transcript.sub_agents(db, run.id):
                    raise NotFound("This run has no such sub-agent.")
                sub_agent = _sub_agent(db, owner := TranscriptId(agent))
            first, last = _span(db, run, owner)
            usual = last - LATEST_STEPS + 1 if run.status.is_open else first
            begin = max(first, min(usual if start is None else start, last))
            end = min(begin + limit - 1, last)
            after = {} if sub_agent else _events_after_steps(db, run.id)
            newest = (
                _steps(db, owner, last, last, {}) if run.status.is_open and last >= first else []
            )
            return Timeline(
                opening=after.get(None, []) if begin == first else [],
                steps=_steps(db, owner, begin, end, after),
                first=first,
                last=last,
                start=begin,
                end=end,
                limit=limit,
                latest_calls=[c.label for step in newest for c in step.calls if not c.result],
                draft="" if sub_agent else events.draft(db, run.id),
                seconds_used=time_used.seconds(db, run),
                sub_agent=sub_agent,
            )

        return await self.store.read(query)

    async def stamp(self, prefix: str) -> str:
        """Changes when the run or one of its item runs goes on. It is cheap enough to poll."""

        def query(db: Session) -> str:
            run = runs.find(db, self.principal, prefix, None)
            family = [run, *(child for _, child in items.under_way(db, run.id))]
            facts = ((r.status, r.outcome, r.effect_count, r.decisions) for r in family)
            return derived_id(*facts, *(events.last_id(db, each.id) for each in family))

        return await self.store.read(query)


def _span(db: Session, run: RunRow, owner: TranscriptId) -> tuple[int, int]:
    """A turn has only a part of its session's transcript."""
    newest = transcript.last(db, owner)
    last = newest.step if newest else 0
    turn = db.get(TurnRow, run.id) if owner == transcript.transcript_of(run) else None
    if turn is None:
        return 1, last
    return (turn.first_step, min(turn.last_step or last, last)) if turn.first_step else (1, 0)


def _events_after_steps(db: Session, run_id: RunId) -> dict[int | None, list[RunEvent]]:
    """By the step whose reply came last before them."""
    found = defaultdict(list)
    for step, row in events.between_steps(db, run_id):
        event = from_row(row)
        if not event.text.startswith(STARTED_NOTE):  # Its call shows a sub-agent.
            found[step].append(event)
    return found


def _steps(
    db: Session, owner: TranscriptId, begin: int, end: int, after: dict[int | None, list[RunEvent]]
) -> list[TimelineStep]:
    entries = transcript.between(db, owner, begin, end)
    keys = [
        call_key(owner, entry.step, index)
        for entry in entries
        for index in range(len(entry.message.calls))
    ]
    of_calls = select(EffectRow.id, EffectRow.state).where(col(EffectRow.id).in_(keys))
    states = {key: EffectState(state) for key, state in db.exec(of_calls)}
    steps = []
    for number, group in groupby(entries, lambda entry: entry.step):
        slots = {entry.slot: entry for entry in group}
        reply = slots.get(REPLY)
        steps.append(
            TimelineStep(
                number=number,
                prompts=[entry.message.text for entry in slots.values() if entry.slot < REPLY],
                has_reply=reply is not None,
                text=reply.message.text if reply else "",
                calls=_calls(db, owner, slots, states) if reply else [],
                events=after.get(number, []),
            )
        )
    return steps


def _calls(
    db: Session,
    owner: TranscriptId,
    slots: dict[int, TranscriptEntry],
    states: dict[str, EffectState],
) -> list[Call]:
    calls = []
    for index, call in enumerate(map(unwrapped, slots[REPLY].message.calls)):
        answer = slots.get(transcript.result_slot(index))
        results = (p for p in (answer.message.parts if answer else ()) if isinstance(p, ToolResult))
        key, label = (
            call_key(owner, slots[REPLY].step, index),
            call_label(call.name, call.arguments),
        )
        agents = _sent_by(db, key) if call.name == DELEGATE else []
        calls.append(Call(label, call.arguments, next(results, None), states.get(key), agents))
    return calls


def _sent_by(db: Session, key: EffectId) -> list[SubAgent]:
    count = len(transcript.sent_by(db, key))
    return [_sub_agent(db, agent_id(key, position)) for position in range(count)]


def _sub_agent(db: Session, agent: TranscriptId) -> SubAgent:
    task = transcript.message(db, agent, 1, transcript.PROMPT).text
    _, failure = transcript.revision_and_failure(db, agent)
    last = transcript.last(db, agent)
    has_answered = bool(last and last.slot == REPLY and not last.message.calls)
    return SubAgent(agent, task, last.step if last else 0, failure, has_answered)
