"""Turns the news of one turn into updates. What an editor has been sent cannot be taken back."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from acp import schema

from perdure.client import Client
from perdure.client.sessions.conversations import TurnUpdate
from perdure.client.sessions.slash.markup import literal
from perdure.client.sessions.steps import CallView, SessionSteps
from perdure.client.sessions.turn_views import TurnView
from perdure.core.labels import call_label
from perdure.core.messages import JsonObject
from perdure.core.states import TurnKind
from perdure.gateway.acp import presentation
from perdure.gateway.acp.presentation import Shown
from perdure.store.events import EventKind
from perdure.store.tables import EventRow

BEGUN_AGAIN = "\n\n*That reply was cut off. This one replaces it.*\n\n"
WAS_REASONING = "\n\n*That was the model's reasoning. Its reply follows.*\n\n"


class StreamedReply:
    """One reply's text. Of a later attempt, only what is new is sent."""

    def __init__(self) -> None:
        self._attempt = ""
        self._written = ""
        self._sent = ""

    def grow(self, attempt: str, piece: str) -> str:
        """Returns what to send."""
        self._written = (self._written if attempt == self._attempt else "") + piece
        self._attempt = attempt
        if not piece and self._sent:
            self._sent = ""
            return WAS_REASONING
        return "" if self._sent.startswith(self._written) else self.settle(self._written)

    def settle(self, text: str) -> str:
        """Returns what to send so that the editor's text ends in this."""
        sent = self._sent
        if text.strip() == sent.strip() and not text.startswith(sent):
            return ""
        self._sent = text
        if text.startswith(sent):
            return text.removeprefix(sent)
        return BEGUN_AGAIN + text if sent.strip() else text


class UpdateSender:
    def __init__(self, client: Client, turn: TurnView, workspace: Path) -> None:
        self.turn = turn
        self._client = client
        self._workspace = workspace
        self._draft = StreamedReply()
        self._seen = 0
        self._step = 0
        self._open: dict[str, CallView] = {}
        """The calls that the editor shows as under way."""
        self._below: dict[str, CallView] = {}
        """The same, of sub-agents."""

    async def tell(self, news: TurnUpdate) -> AsyncIterator[Shown]:
        for event in news.update.events:
            if (event.id or 0) > self._seen:
                async for shown in self._event(event):
                    yield shown
                self._seen = event.id or 0
        if news.turn.status.is_open:
            return
        for shown in await self._results():
            yield shown
        for call in (*self._open.values(), *self._below.values()):
            for shown in presentation.ended(call, self._workspace):
                yield shown
        if news.turn.kind is not TurnKind.SAY and news.turn.reply:
            yield presentation.said(
                "  \n".join(map(literal, news.turn.reply.splitlines())) + "\n\n"
            )
        if changed := news.turn.changed_files:
            yield presentation.remark("  \n".join(map(literal, changed.text().splitlines())))

    async def skip(self, news: TurnUpdate) -> list[Shown]:
        """As `tell`, for an editor that wants no past: only the calls that are still under way."""
        async for _ in self.tell(news):
            pass
        return [presentation.begun(call, self._workspace) for call in self._open.values()]

    def go_on(self, call: CallView) -> Iterator[Shown]:
        """For when nobody is asked about it any more."""
        if call.id in self._open or call.id in self._below:
            yield schema.ToolCallProgress(tool_call_id=call.id, status="in_progress")

    def introduce(self, call: CallView) -> Iterator[Shown]:
        """A sub-agent's call is not shown before its end, unless someone is asked about it."""
        if call.id not in self._open and call.id not in self._below:
            self._below[call.id] = call
            yield presentation.begun(call, self._workspace)

    async def _event(self, event: EventRow) -> AsyncIterator[Shown]:
        data = event.data
        if event.kind == EventKind.DRAFT:
            if new := self._draft.grow(data["attempt"], data["text"]):
                yield presentation.said(new)
        elif event.kind == EventKind.REPLY and not data.get("depth"):
            self._step = data["step"]
            calls = await self._calls() if data["calls"] else []
            new, self._draft = self._draft.settle(data["text"]), StreamedReply()
            if new:
                yield presentation.said(new)
            for call in calls:
                self._open[call.id] = call
                yield presentation.begun(call, self._workspace)
        elif event.kind == EventKind.RESULT and data.get("depth"):
            yield self._result_below(f"{self.turn.id}-{event.id}", data)
        elif event.kind == EventKind.RESULT:
            for shown in await self._results():
                yield shown
        elif event.kind == EventKind.NOTE and not self._is_own_approval(data["text"]):
            yield presentation.remark(literal(data["text"]))

    def _is_own_approval(self, note: str) -> bool:
        return note.startswith(f"{self._client.principal} approved ")

    async def _calls(self) -> list[CallView]:
        return await SessionSteps(self._client).calls(self.turn.session, self._step)

    async def _results(self) -> list[Shown]:
        calls = await self._calls() if self._open else []
        done = [call for call in calls if call.result and self._open.pop(call.id, None)]
        return [shown for call in done for shown in presentation.ended(call, self._workspace)]

    def _result_below(self, new_id: str, data: JsonObject) -> Shown:
        status: schema.ToolCallStatus = "completed" if data["ok"] else "failed"
        content = [presentation.text_content(presentation.fenced(data["text"]))]
        for call in self._below.values():
            if call_label(call.tool, call.arguments) == data["label"]:
                del self._below[call.id]
                return schema.ToolCallProgress(tool_call_id=call.id, status=status, content=content)
        title = f"Sub-agent: {data['label']}"
        return schema.ToolCallStart(
            tool_call_id=new_id, title=title, kind="other", status=status, content=content
        )
