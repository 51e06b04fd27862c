"""Turns the composer's form into a message or a command. Sent twice, it counts once."""

import asyncio
import hashlib
from collections import deque
from contextlib import suppress

from fastapi import Request
from starlette.datastructures import UploadFile

from perdure.agent.clarify import CLARIFY
from perdure.client.sessions import web_user
from perdure.client.sessions.active_session import ActiveSession, is_yes_or_no
from perdure.client.sessions.pages import ConversationPages
from perdure.core.errors import StoredOnly, UsageError
from perdure.core.ids import derived_id
from perdure.gateway.chat import files
from perdure.gateway.chat.commands import line_of
from perdure.gateway.chat.message_handler import LONGEST_TEXT
from perdure.gateway.web.access import Visitor
from perdure.gateway.web.chat.state import state_of
from perdure.sessions.inbox import BusyMode


async def submit(request: Request, visitor: Visitor, session: str | None) -> str:
    """Returns the path of the page that shows the result."""
    form, client, state = visitor.form, visitor.client, state_of(request)
    text, uploads = form.get("text", "").strip(), await _uploads(request)
    if len(text) > LONGEST_TEXT:
        limit = f"A message may have {LONGEST_TEXT:,} characters."
        raise UsageError(limit, "Send the text as a file.")
    if not form.get("key"):
        raise UsageError("The form is not complete.", "Load its page again.")
    # With the content, since the Back button brings a used key back for a new message.
    digests = (hashlib.sha256(data).hexdigest() for _, data in uploads)
    key = derived_id(client.principal, session, form["key"], text, *digests)
    async with state.sending.setdefault(key, asyncio.Lock()):
        active = await (
            web_user.resume(client, session, key) if session else web_user.start(client, key)
        )
        with suppress(StoredOnly):  # The conversation shows it as waiting.
            if line := line_of(text):
                if uploads:
                    raise UsageError("A command takes no files.", "Send them with a message.")
                log = state.commands[client.principal]
                if not (reply := log.find(key)):
                    await _require_latest(active, form.get("turn"))
                    await _require_shown(active, form.get("stops", "").split())
                    reply = await log.run(active, line, key)
                return f"chat/{reply.session}" if reply.session else f"chat?reply={key}"
            if uploads or not await _answers(active, text, key, state.answers[client.principal]):
                await _send(active, text, uploads, form.get("busy"), key)
        return f"chat/{active.session}" if active.session else "chat"


async def _uploads(request: Request) -> list[tuple[str, bytes]]:
    if not request.headers.get("content-type", "").startswith("multipart/"):
        return []
    try:
        parts = (await request.form()).getlist("files")
        chosen = [each for each in parts if isinstance(each, UploadFile) and each.filename]
        files.require_few(len(chosen))
        for each in chosen:
            files.require_small(each.filename or "", each.size)
        return [(each.filename or "", await each.read()) for each in chosen]
    finally:
        await request.close()


async def _require_shown(active: ActiveSession, turns: list[str]) -> None:
    """Stop ends every open turn, so its page must have shown them all."""
    if turns:
        page = await ConversationPages(active.client).page(active.require_session())
        if any(turn.id not in turns for turn in page.open_turns):
            cause = "There is a later turn than that page showed, so nothing was stopped."
            raise UsageError(cause, "Look at the conversation again.")


async def _require_latest(active: ActiveSession, turn: str | None) -> None:
    """A button on a page that is out of date must not undo a turn which it did not show."""
    if turn:
        page = await ConversationPages(active.client).page(active.require_session())
        if page.to_undo != turn or page.open_turns:
            raise UsageError("That is no longer the last turn.", "Look at the conversation again.")


async def _answers(active: ActiveSession, text: str, key: str, given: deque[str]) -> bool:
    """As in a messenger, what is typed while a question waits is its answer."""
    if key in given:
        return True
    if not (text and (asked := await active.waits_for(key))):
        return False
    if asked.tool != CLARIFY:
        if is_yes_or_no(text):  # It may have been typed before the call was shown.
            raise UsageError("A message cannot answer this call.", "Use Approve or Deny above.")
        return False
    with suppress(StoredOnly):
        await active.client.approvals.answer(asked.id, approved=True, why=text)
    given.append(key)
    return True


async def _send(
    active: ActiveSession, text: str, uploads: list[tuple[str, bytes]], busy: str | None, key: str
) -> None:
    mode = busy or active.client.settings.config().chat.busy
    if mode not in {*BusyMode}:
        raise UsageError(f"`busy` is one of: {', '.join(BusyMode)}.")
    kept = [await files.keep(*each, active.workspace, key, n) for n, each in enumerate(uploads, 1)]
    images, notes = files.for_message(kept)
    await active.send("\n\n".join(filter(None, [text, *notes])), images, busy=BusyMode(mode))
