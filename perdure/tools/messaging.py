"""`send_message`. It imports the outbox only when it runs, so that `validate` loads no SQL."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat import recipients, services
from perdure.channels.chat.base import ChatAddress
from perdure.channels.chat.outbound import OutboundFile
from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import RunId
from perdure.core.messages import JsonObject
from perdure.core.problems import listed
from perdure.registry.built_in import built_in
from perdure.tools.base import (
    EffectClass,
    Facet,
    Invocation,
    InvocationResult,
    OutcomeUnknown,
    ToolError,
    ToolTraits,
    ToolUnavailable,
    UndoKind,
)
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.typed import Arguments, TypedTool

if TYPE_CHECKING:
    from perdure.channels.chat.outbox import Outbox

_FORMS = [f"{name}:{it.address.usage.partition('[')[0]}" for name, it in built_in("chat").items()]


class _SendArguments(Arguments):
    to: str = Field(description=f"{listed(_FORMS)}.")
    text: str = Field(max_length=1_000_000, pattern=r"\S")
    """Markdown."""

    @field_validator("to")
    @classmethod
    def _normalize_recipient(cls, to: str) -> str:
        try:
            return str(recipients.parse(to))
        except UsageError as error:
            raise ValueError(str(error)) from None


class SendMessage(TypedTool[_SendArguments]):
    @cached_property
    def traits(self) -> ToolTraits:  # type: ignore[override]
        keyed = (name.title() for name, each in built_in("chat").items() if each.knows_keys)
        return ToolTraits(
            EffectClass.OPAQUE,
            UndoKind.DECLARED,
            on_crash=(
                f"To {' and '.join(keyed)} it is sent again under the same key, while the service "
                "knows that key. Otherwise it is never repeated blindly: the call is in doubt, and "
                "the run waits for a person to say whether it happened."
            ),
            on_undo=(
                "The message is deleted where the service still allows that, but it may have been "
                "read. An e-mail cannot be undone."
            ),
        )

    def __init__(self) -> None:
        description = "Send a message to a chat or by e-mail. Call it once: retries are automatic."
        super().__init__("send_message", description, _SendArguments)

    def unavailable(self, settings: Settings) -> str | None:
        if services.configured(settings):
            return None
        return "No chat service is set up. Run `perdure channels add NAME`."

    def traits_of(self, call: Invocation) -> ToolTraits:
        return traits_for(self.traits, recipients.parse(call.arguments["to"]).service)

    def timeout(self, call: Invocation) -> float:
        return 120

    def facets(self, call: Invocation) -> list[Facet]:
        """Makes the recipient the subject, so that a lasting approval covers one recipient."""
        return [replace(facet, subject=call.arguments["to"]) for facet in super().facets(call)]

    async def prepare(self, call: Invocation) -> JsonObject:
        try:
            settings = call.tool_env.settings
            recipients.parse(call.arguments["to"], settings).service.require(settings)
        except UsageError as error:
            raise ToolError(str(error)) from None
        return {"claimed_at": now().isoformat()}

    async def run(self, call: Invocation) -> InvocationResult:
        from perdure.channels.chat.channel import counted, locate

        args = self.args(call)
        to = recipients.parse(args.to, call.tool_env.settings)
        async with open_outbox(call, to.service) as outbox:
            address = await locate(outbox, to.address)
            sent = await post(call, outbox, address, args.text)
        return InvocationResult(f"Sent to {counted(args.to, len(sent))}.", {"chat": address.chat})

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        from perdure.channels.chat.channel import locate

        to = recipients.parse(call.arguments["to"], call.tool_env.settings)
        async with open_outbox(call, to.service) as outbox:
            address = ChatAddress(receipt["chat"]) if receipt else await locate(outbox, to.address)
            return await retract(call, outbox, address)


def traits_for(traits: ToolTraits, service: services.ChatService) -> ToolTraits:
    return replace(
        traits,
        effect_class=EffectClass.KEYED if service.knows_keys else EffectClass.OPAQUE,
        undo=UndoKind.DECLARED if service.deletes else UndoKind.NONE,
    )


@asynccontextmanager
async def open_outbox(call: Invocation, service: services.ChatService) -> AsyncIterator["Outbox"]:
    """Within it, a channel's errors become a tool's."""
    from perdure.channels.chat.channel import outbox_of

    tool_env = call.tool_env
    try:
        async with outbox_of(service, tool_env.settings, tool_env.require_store()) as outbox:
            yield outbox
    except Undelivered as error:
        raise (ToolUnavailable if error.passing else ToolError)(error.message) from error
    except MaybeDelivered as error:
        raise OutcomeUnknown(str(error)) from error


async def post(
    call: Invocation,
    outbox: "Outbox",
    address: ChatAddress,
    text: str,
    files: Sequence[OutboundFile] = (),
) -> list[str]:
    """Posts under the call's key. The call must have prepared `claimed_at`."""
    from perdure.channels.chat.outbox import PostOwner
    from perdure.store import posts

    tool_env, run_id = call.tool_env, RunId(call.tool_env.run_id)
    # The ledger claims a call again only after a check or a person has found that it did not
    # happen.
    claimed_at = datetime.fromisoformat(call.prepared["claimed_at"])
    await tool_env.require_store().write(posts.reset_unconfirmed, run_id, _key(call), claimed_at)
    masked, about = run_masker(tool_env).text(text), PostOwner(tool_env.principal, run_id)
    return await outbox.post(address, masked, _key(call), about=about, files=files)


async def retract(call: Invocation, outbox: "Outbox", address: ChatAddress) -> InvocationResult:
    if not await outbox.retract(address, _key(call)):
        raise ToolError("No such message is on record, so none was deleted.")
    return InvocationResult("Deleted. It may have been read before.")


def _key(call: Invocation) -> str:
    return f"call {call.effect_id}"
