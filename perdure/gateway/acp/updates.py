"""Turns the events of one turn into ACP session updates."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from acp import schema

from perdure.client import Client
from perdure.client.runs.drafts import AppendOnlyText
from perdure.client.runs.events import DraftEvent, NoteEvent, ReplyEvent, ResultEvent, RunEvent
from perdure.client.sessions.conversations import TurnUpdate
from perdure.client.sessions.slash.markup import literal
from perdure.client.sessions.steps import CallView, SessionSteps
from perdure.client.sessions.turn_views import TurnView
from perdure.core.labels import call_label
from perdure.core.states import TurnKind
from perdure.core.text import fenced
from perdure.gateway.acp import presentation
from perdure.gateway.acp.presentation import SessionUpdate

CUT_OFF = "\n\n*That reply was cut off. This one replaces it.*\n\n"
WAS_REASONING = "\n\n*That was the model's reasoning. Its reply follows.*\n\n"


def reply_text() -> AppendOnlyText:
    return AppendOnlyText(WAS_REASONING, lambda _sent, text: CUT_OFF + text)


class UpdateSender:
    def __init__(self, client: Client, turn: TurnView, workspace: Path) -> None:
        self.turn = turn
        self._client = client
        self._workspace = workspace
        self._reply = reply_text()
        self._seen = 0
        self._step = 0
        self._open: dict[str, CallView] = {}
        """The calls that the editor shows as under way."""
        self._sub_agent_calls: dict[str, CallView] = {}
        """The calls of sub-agents that the editor shows as under way."""

    async def updates_for(self, turn_update: TurnUpdate) -> AsyncIterator[SessionUpdate]:
        for event in turn_update.update.events_after(self._seen):
            async for shown in self._event(event):
                yield shown
            self._seen = event.id
        if turn_update.turn.status.is_open:
            return
        for shown in await self._results():
            yield shown
        for call in (*self._open.values(), *self._sub_agent_calls.values()):
            for shown in presentation.call_ended(call, self._workspace):
                yield shown
        if turn_update.turn.kind is not TurnKind.SAY and turn_update.turn.reply:
            yield presentation.agent_text(
                "  \n".join(map(literal, turn_update.turn.reply.splitlines())) + "\n\n"
            )
        if changed := turn_update.turn.changed_files:
            yield presentation.thought("  \n".join(map(literal, changed.text().splitlines())))

    async def skip(self, turn_update: TurnUpdate) -> list[SessionUpdate]:
        """Reads past events without showing them. Returns the calls that are still under way."""
        async for _ in self.updates_for(turn_update):
            pass
        return [presentation.call_started(call, self._workspace) for call in self._open.values()]

    def resume_call(self, call: CallView) -> Iterator[SessionUpdate]:
        """Shows a call as in progress again, once nobody is asked about it."""
        if call.id in self._open or call.id in self._sub_agent_calls:
            yield schema.ToolCallProgress(tool_call_id=call.id, status="in_progress")

    def introduce(self, call: CallView) -> Iterator[SessionUpdate]:
        """A sub-agent's call is not shown before its end, unless someone is asked about it."""
        if call.id not in self._open and call.id not in self._sub_agent_calls:
            self._sub_agent_calls[call.id] = call
            yield presentation.call_started(call, self._workspace)

    async def _event(self, event: RunEvent) -> AsyncIterator[SessionUpdate]:
        match event:
            case DraftEvent():
                if new := self._reply.add(event):
                    yield presentation.agent_text(new)
            case ReplyEvent(depth=0):
                self._step = event.step
                calls = await self._calls() if event.calls else []
                if new := self._reply.add(event):
                    yield presentation.agent_text(new)
                for call in calls:
                    self._open[call.id] = call
                    yield presentation.call_started(call, self._workspace)
            case ResultEvent(depth=0):
                for shown in await self._results():
                    yield shown
            case ResultEvent():
                yield self._sub_agent_result(event)
            case NoteEvent() if not self._is_own_approval(event.text):
                yield presentation.thought(literal(event.text))

    def _is_own_approval(self, note: str) -> bool:
        return note.startswith(f"{self._client.principal} approved ")

    async def _calls(self) -> list[CallView]:
        return await SessionSteps(self._client).calls(self.turn.session, self._step)

    async def _results(self) -> list[SessionUpdate]:
        calls = await self._calls() if self._open else []
        done = [call for call in calls if call.result and self._open.pop(call.id, None)]
        return [shown for call in done for shown in presentation.call_ended(call, self._workspace)]

    def _sub_agent_result(self, event: ResultEvent) -> SessionUpdate:
        status: schema.ToolCallStatus = "completed" if event.ok else "failed"
        content = [presentation.text_content(fenced(event.text))]
        for call in self._sub_agent_calls.values():
            if call_label(call.tool, call.arguments) == event.label:
                del self._sub_agent_calls[call.id]
                return schema.ToolCallProgress(tool_call_id=call.id, status=status, content=content)
        new_id, title = f"{self.turn.id}-{event.id}", f"Sub-agent: {event.label}"
        return schema.ToolCallStart(
            tool_call_id=new_id, title=title, kind="other", status=status, content=content
        )
