"""Asks the person in the editor about approvals, questions and effects in doubt.

Only an approval goes to the permission dialog. An editor can be set to answer that by itself, and
neither a question nor an effect in doubt has an answer that is always safe.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import acp
from acp import schema

from perdure.agent.clarify import CLARIFY
from perdure.channels.chat import quoting
from perdure.client import Client
from perdure.client.runs.events import Pending
from perdure.client.runs.views import ApprovalView, EffectView
from perdure.client.sessions.slash.markup import code, literal
from perdure.client.sessions.steps import CallView
from perdure.core import choices
from perdure.core.errors import UsageError
from perdure.core.ids import SessionId, short
from perdure.core.labels import call_label
from perdure.core.states import ApprovalScope
from perdure.gateway.acp import presentation

_SECONDS_TO_STOP = 0.3
_DENY = "deny"
_RESOLUTIONS = {"It happened, so go on": True, "It did not happen, so do it now": False}


class Unanswered(Exception):
    """The editor has no dialog for it, or the dialog was closed."""


@dataclass(frozen=True)
class Dialogs:
    editor: acp.Client
    has_forms: bool
    client: Client
    session: SessionId
    workspace: Path

    async def settle(self, about: Pending) -> None:
        """Asks, and records the answer. Raises Unanswered."""
        try:
            if isinstance(about, EffectView):
                await self._resolve(about)
            elif not about.may_answer:
                raise Unanswered
            elif about.tool == CLARIFY:
                await self._answer(about)
            else:
                await self._approve(about)
        except acp.RequestError:
            raise Unanswered from None

    async def _approve(self, approval: ApprovalView) -> None:
        shown = presentation.call_started(call_of(approval), self.workspace)
        call = schema.ToolCallUpdate(
            tool_call_id=shown.tool_call_id,
            title=shown.title,
            kind=shown.kind,
            status="pending",
            locations=shown.locations,
            raw_input=shown.raw_input,
            content=[presentation.text_content(approval.markdown())],
        )
        options = _options(approval)
        reply = await self.editor.request_permission(self.session, call, options)
        chosen = reply.outcome.option_id if isinstance(reply.outcome, schema.AllowedOutcome) else ""
        if chosen not in (option.option_id for option in options):
            await _dismissed()
        approved, scope = (
            (False, ApprovalScope.ONCE) if chosen == _DENY else (True, ApprovalScope(chosen))
        )
        approvals = self.client.approvals
        await self._record(lambda: approvals.answer(approval.id, approved=approved, scope=scope))

    async def _answer(self, question: ApprovalView) -> None:
        field = schema.ElicitationStringPropertySchema(title="Your answer", min_length=1)
        answer = await self._form(question, _question(question), field)
        approvals = self.client.approvals
        await self._record(lambda: approvals.answer(question.id, approved=bool(answer), why=answer))

    async def _resolve(self, effect: EffectView) -> None:
        field = schema.ElicitationStringPropertySchema(title="Did it happen?", enum=[*_RESOLUTIONS])
        message = f"{effect.label} is in doubt. {effect.reason}\n\n{effect.request or ''}"
        resolution = await self._form(effect, quoting.visible(message.strip()), field)
        if resolution not in _RESOLUTIONS:
            raise Unanswered
        happened, resolve = _RESOLUTIONS[resolution], self.client.effects.resolve
        await self._record(lambda: resolve(effect.id, happened=happened, as_of=effect.tried_at))

    async def _record(self, decide: Callable[[], Awaitable[object]]) -> None:
        # Storing the answer cancels this task, which must still wake the run.
        await asyncio.shield(decide())

    async def _form(
        self, about: Pending, message: str, field: schema.ElicitationStringPropertySchema
    ) -> str | None:
        """None if the person declines."""
        if not self.has_forms:
            raise Unanswered
        form = schema.ElicitationSchema(
            type="object", properties={"answer": field}, required=["answer"]
        )
        mode = schema.ElicitationFormSessionMode(
            session_id=self.session, tool_call_id=call_of(about).id, requested_schema=form
        )
        reply = await self.editor.create_elicitation(message, mode)
        if isinstance(reply, schema.DeclineElicitationResponse):
            return None
        given = reply.content if isinstance(reply, schema.AcceptElicitationResponse) else None
        if not (answer := str((given or {}).get("answer", "")).strip()):
            await _dismissed()
        return answer


async def _dismissed() -> NoReturn:
    """An editor that stops a turn may close its dialog first. Then nothing more need be said."""
    await asyncio.sleep(_SECONDS_TO_STOP)
    raise Unanswered


def call_of(about: Pending) -> CallView:
    effect = about.id if isinstance(about, EffectView) else about.effect
    return CallView(effect, about.tool, about.arguments, None)


def is_question(about: Pending) -> bool:
    return isinstance(about, ApprovalView) and about.tool == CLARIFY and about.may_answer


def as_text(about: Pending) -> str:
    """The request as a message, for when no dialog has been answered."""
    label = code(call_label(about.tool, about.arguments))
    if isinstance(about, EffectView):
        return (
            f"{label} is in doubt. {literal(about.reason or '')}\n\n"
            f"{quoting.call(about.arguments, about.request)}\n\n"
            "Find out, then send `/resolve happened` or `/resolve did-not-happen`."
        )
    if is_question(about):
        lines = "  \n".join(map(literal, _question(about).splitlines()))
        return f"{lines}\n\nYour next message is the answer."
    if about.may_answer:
        how = f"`perdure approve {short(about.id)}`"
        return (
            f"{label} waits for approval.\n\n{about.markdown()}\n\n"
            f"Send any message to be asked again, or run {how}."
        )
    return f"{label} waits for {literal(about.approver)} to answer approval `{short(about.id)}`."


def parse_resolution(words: str) -> bool:
    if words not in ("happened", "did-not-happen"):
        fix = "Write it as: /resolve happened, or /resolve did-not-happen"
        raise UsageError("Say which it was.", fix)
    return words == "happened"


def _question(question: ApprovalView) -> str:
    offered = choices.listed(question.arguments["choices"])
    return "\n".join([question.arguments["question"], *offered])


def _options(approval: ApprovalView) -> list[schema.PermissionOption]:
    covered = approval.covered_calls
    offered: list[tuple[str, schema.PermissionOptionKind, str]] = [
        (ApprovalScope.ONCE.value, "allow_once", "Allow once"),
        (ApprovalScope.SESSION.value, "allow_always", f"Allow {covered} in this session"),
        (ApprovalScope.ALWAYS.value, "allow_always", f"Always allow {covered}"),
        (_DENY, "reject_once", "Deny"),
    ]
    return [
        schema.PermissionOption(option_id=key, kind=kind, name=name)
        for key, kind, name in offered
        if approval.subjects or kind != "allow_always"
    ]
