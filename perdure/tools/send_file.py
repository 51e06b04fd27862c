"""`send_file`, which only a conversation has. A job's contract has `consumer.files`."""

import asyncio
import errno
import hashlib
from typing import Any

from pydantic import Field

from perdure.channels.chat import services
from perdure.channels.chat.base import ChatAddress
from perdure.core import file_names, images
from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.tools import messaging
from perdure.tools.backends import named
from perdure.tools.backends.folders import folder_of
from perdure.tools.base import (
    EffectClass,
    Facet,
    Invocation,
    InvocationResult,
    ToolEnvironment,
    ToolError,
    ToolTraits,
    UndoKind,
)
from perdure.tools.files import outgoing, workspace_paths
from perdure.tools.files.edits import explaining, path_facets
from perdure.tools.sensitive import access
from perdure.tools.typed import Arguments, TypedTool


class _SendArguments(Arguments):
    path: str = Field(min_length=1)
    caption: str | None = Field(default=None, max_length=4000)


class SendFile(TypedTool[_SendArguments]):
    traits = ToolTraits(
        EffectClass.KEYED,
        UndoKind.DECLARED,
        runs_alone=True,
        also_ruled_as="read_file",
        on_crash="As for `send_message`.",
        on_undo="As for `send_message`.",
    )

    trusted = True

    def __init__(self) -> None:
        description = "Send a workspace file or image to the person in this conversation."
        super().__init__("send_file", description, _SendArguments)

    def traits_of(self, call: Invocation) -> ToolTraits:
        chat = _asking_chat(call.tool_env)
        service = services.find(chat["channel"], call.tool_env.settings) if chat else None
        return messaging.traits_for(self.traits, service) if service else self.traits

    def timeout(self, call: Invocation) -> float:
        return 240

    def facets(self, call: Invocation) -> list[Facet]:
        return path_facets(call)

    async def prepare(self, call: Invocation) -> JsonObject:
        where = await asyncio.to_thread(_full_path, call.tool_env, self.args(call).path)
        chat = await asyncio.to_thread(_asking_chat, call.tool_env)
        download = await asyncio.to_thread(_is_for_download, call.tool_env)
        place = {"download": True} if download else chat
        return {"claimed_at": now().isoformat(), "where": where, **place}

    async def run(self, call: Invocation) -> InvocationResult:
        args = self.args(call)
        if not {"chat", "download"} & {*call.prepared}:
            return InvocationResult(f"{call.prepared['where']}\n[Give this path in your answer.]")
        await asyncio.to_thread(access.require_approved, call, args.path)
        file, is_masked = await asyncio.to_thread(outgoing.load, call.tool_env, args.path)
        masked = " The secrets in it were masked." * is_masked
        sent = f"Sent {file.name} ({len(file.content):,} bytes).{masked}"
        if "download" in call.prepared:
            receipt = {
                "name": file.name,
                "size": len(file.content),
                "is_image": bool(images.media_type(file.content)),
                "sha256": hashlib.sha256(file.content).hexdigest(),
            }
            return InvocationResult(f"{sent} They can download it until it changes.", receipt)
        service, address = _destination(call)
        async with messaging.open_outbox(call, service) as outbox:
            await messaging.post(call, outbox, address, args.caption or "", [file])
        return InvocationResult(sent)

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        if "download" in call.prepared:
            return InvocationResult("It can no longer be downloaded.")
        if "chat" not in call.prepared:
            return InvocationResult("Only its path was shown.")
        service, address = _destination(call)
        async with messaging.open_outbox(call, service) as outbox:
            return await messaging.retract(call, outbox, address)


def _asking_chat(tool_env: ToolEnvironment) -> JsonObject:
    """The chat that this turn's message came from. Empty if it came from no messenger."""
    from perdure.store.tables.pairings import PendingReplyRow

    store = tool_env.store
    row = store.read_now(lambda db: db.get(PendingReplyRow, tool_env.run_id)) if store else None
    return {"channel": row.channel, "chat": row.chat, "thread": row.thread} if row else {}


def _is_for_download(tool_env: ToolEnvironment) -> bool:
    from perdure.store import sessions

    store = tool_env.store
    return bool(store and store.read_now(sessions.is_from_web_app, tool_env.run_id))


def _destination(call: Invocation) -> tuple[services.ChatService, ChatAddress]:
    try:
        service = services.named(call.prepared["channel"], call.tool_env.settings)
    except UsageError as error:
        raise ToolError(str(error)) from None
    return service, ChatAddress(call.prepared["chat"], call.prepared["thread"])


def _full_path(tool_env: ToolEnvironment, given: str) -> str:
    """Raises ToolError unless it is a file of the workspace."""
    folder, backend = folder_of(tool_env), named.backend(tool_env)
    name = folder.locate(given)
    with explaining("send", given):
        try:
            folder.open(name, 0).close()
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
    top = (backend and backend.folder) or workspace_paths.root(tool_env)
    return file_names.shown(f"{top}/{name}")
