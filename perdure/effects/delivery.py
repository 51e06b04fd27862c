"""Delivers notifications as effects, with claims and retries. A failed delivery undoes nothing."""

import asyncio
from collections.abc import Callable

from sqlmodel import Session

from perdure import channels
from perdure.channels.addresses import fill_service_url
from perdure.channels.chat.base import ConnectionLapsed
from perdure.connections import placeholders
from perdure.connections.errors import SignInNeeded
from perdure.contracts.model import Contract
from perdure.contracts.templates import TemplateError, references, render_url
from perdure.core.clock import now
from perdure.core.errors import PerdureError
from perdure.core.ids import OWNER, EffectId, RunId, derived_id
from perdure.core.messages import JsonObject, ToolSpec
from perdure.core.states import EffectState
from perdure.store import effects, runs
from perdure.store.tables import EffectRow
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    OutcomeUnknown,
    Tool,
    ToolEnvironment,
    ToolError,
    ToolTraits,
    ToolUnavailable,
)

_SECONDS_FOR_TOKENS = 15


def targets(contract: Contract, topic: str = "") -> list[tuple[int, str]]:
    """The consumer's targets, with their positions.

    It leaves out the inbox, which is the run's own row, and files on a host that is offline.
    """
    is_offline = topic.startswith(channels.NotificationKind.HOST_OFFLINE)
    return [
        (position, target)
        for position, target in enumerate(contract.consumer.deliver)
        if target != channels.INBOX and not (is_offline and channels.is_file(target))
    ]


def effect_id(run_id: RunId, topic: str, position: int) -> EffectId:
    return EffectId(derived_id(run_id, "delivery", topic, position))


def topic_of_wait(kind: str, waiting: EffectRow) -> str:
    """The topic for a waiting effect. One that is in doubt again after a retry gets a new topic."""
    if kind == channels.NotificationKind.IN_DOUBT and waiting.claimed_at:
        return f"{kind}/{waiting.id}/{waiting.claimed_at.timestamp():.3f}"
    return f"{kind}/{waiting.id}"


def topic_of(db: Session, send: EffectRow) -> str | None:
    run, version = runs.with_version(db, send.run_id)
    waits = (topic_of_wait(send.arguments["letter"], each) for each in effects.of_run(db, run.id))
    positions = range(len(Contract.model_validate(version.body).consumer.deliver))
    for topic in (*(run.news or ()), *waits):
        if send.id in (effect_id(run.id, topic, position) for position in positions):
            return topic
    return None


def may_resend(send: EffectRow | None) -> bool:
    """Whether to resend: it was rejected, or is in doubt and the receiver drops duplicates."""
    if send is None:
        return True
    if send.state is EffectState.IN_DOUBT:
        return send.effect_class == EffectClass.KEYED
    return send.state is EffectState.FAILED and (send.failed_attempts > 0 or send.may_retry)


def reopen(db: Session, send_id: EffectId, contract: Contract) -> bool:
    """Allows one more attempt if that is safe, and returns whether there is anything to do."""
    send = effects.get(db, send_id)
    if send is None or send.state is EffectState.STARTED:
        return True
    if not may_resend(send):
        return False
    send.failed_attempts = contract.budget.retries
    if send.state is EffectState.IN_DOUBT:
        send.state, send.deadline = EffectState.STARTED, now()
    else:
        send.may_retry = True
    return True


class DeliveryTool(Tool):
    """Wraps a channel as a Tool, so that the executor can run it."""

    spec = ToolSpec(name="deliver", description="", parameters={})

    def __init__(
        self, target: str, notification: channels.Notification, tool_env: ToolEnvironment
    ) -> None:
        self._notification = notification
        self._channel: channels.Channel | PerdureError
        values = {"input": tool_env.inputs, "run": tool_env.run_id, "secret": tool_env.secrets()}
        self._target, self._values = target, values
        self._connections = {r.name for r in references(target) if r.namespace == "connection"}
        self._open: Callable[[JsonObject], channels.Channel] = lambda tokens: channels.open_channel(
            target, tool_env.project, values | tokens, tool_env.settings, tool_env.store
        )
        try:
            self._channel = self._open({})
        except PerdureError as error:
            self._channel = error  # Raised by `run`, so that the ledger records why.
        repeatable = not isinstance(self._channel, PerdureError) and self._channel.repeatable
        self.traits = ToolTraits(EffectClass.KEYED if repeatable else EffectClass.OPAQUE)

    def parse(self, arguments: JsonObject) -> JsonObject:
        return arguments

    def timeout(self, call: Invocation) -> float:
        if isinstance(self._channel, PerdureError):
            return 1
        return self._channel.timeout + _SECONDS_FOR_TOKENS * bool(self._connections)

    async def run(self, call: Invocation) -> InvocationResult:
        if isinstance(self._channel, PerdureError):
            raise ToolError(str(self._channel))
        try:
            return InvocationResult(await self._send(self._channel, call))
        except SignInNeeded as error:
            if self._notification.kind is not channels.NotificationKind.SIGN_IN:
                raise
            # A link must not wait for its own sign-in. Once it has failed, another way is tried.
            raise ToolError(str(error)) from None
        except channels.Undelivered as error:
            raise (ToolUnavailable if error.passing else ToolError)(error.message) from error
        except channels.MaybeDelivered as error:
            raise OutcomeUnknown(str(error)) from error

    async def _send(self, channel: channels.Channel, call: Invocation) -> str:
        env = call.tool_env
        if names := self._connections:
            tokens = await placeholders.tokens_for(env, names, self._url(), _SECONDS_FOR_TOKENS)
            channel = await asyncio.to_thread(self._open, {"connection": tokens})
        try:
            return await channel.send(self._notification, call.key)
        except ConnectionLapsed as error:
            if env.principal != OWNER:  # A run waits only for its own principal's connections.
                raise
            raise error.lapse from None

    def _url(self) -> str:
        """Where the target would take a token. One that is no URL has no host that may get it."""
        kind, _, address = (part.strip() for part in self._target.partition(":"))
        try:
            if kind == "webhook":
                return render_url(address, self._values)
            return fill_service_url(self._target, self._values)
        except TemplateError as error:
            raise ToolError(str(error)) from None
