"""Slack's events as messages and presses."""

import re

from perdure.channels.chat.base import Attachment, ChatAddress, InboundMessage
from perdure.integrations.slack.api import Json

_USER_MESSAGE_SUBTYPES = (None, "file_share", "thread_broadcast", "me_message", "bot_message")
_BRACKETED = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")


def is_message(event: Json) -> bool:
    return event.get("type") in ("message", "app_mention")


def said(event: Json, me: str) -> InboundMessage | None:
    """The event as a message. An event has no sender's name, so the id is used in its place."""
    sender = event.get("user") or event.get("bot_id")
    if not sender or event.get("subtype") not in _USER_MESSAGE_SUBTYPES:
        return None
    text, mentions = re.subn(rf"<@{me}(\|[^>]*)?>", "", event.get("text") or "")
    address = _address(event["channel"], event)
    answers_bot = bool(address.thread) and event.get("parent_user_id") == me
    return InboundMessage(
        # Not the event's id: a mention can come as two events.
        id=f"{address.chat}:{event['ts']}",
        address=address,
        sender=sender,
        sender_name=sender,
        text=_as_typed(text).strip(),
        is_direct=event.get("channel_type") == "im",
        mentions_bot=bool(mentions) or answers_bot,
        replies_to=address.thread if answers_bot else None,
        attachments=tuple(map(_attachment, event.get("files", ()))),
        is_automatic=bool(event.get("bot_id")) or sender in (me, "USLACKBOT"),
    )


def pressed(payload: Json) -> InboundMessage | None:
    if payload.get("type") != "block_actions" or "message" not in payload:
        return None
    action, user, chat = payload["actions"][0], payload["user"], payload["channel"]["id"]
    return InboundMessage(
        id=f"press:{chat}:{user['id']}:{action['action_ts']}",
        address=_address(chat, payload["message"]),
        sender=user["id"],
        sender_name=user.get("username") or user["id"],
        is_direct=chat.startswith("D"),
        mentions_bot=True,
        replies_to=payload["message"]["ts"],
        pressed=action.get("value", ""),
    )


def _address(chat: str, message: Json) -> ChatAddress:
    thread = message.get("thread_ts")
    # The first message of a thread names itself, and stands in the channel.
    return ChatAddress(chat, None if thread == message.get("ts") else thread)


def _attachment(file: Json) -> Attachment:
    kind = file.get("mimetype") or "application/octet-stream"
    return Attachment(file.get("name") or "file", kind, file["id"], file.get("size"))


def _as_typed(text: str) -> str:
    def unwrapped(found: re.Match[str]) -> str:
        target, label = found.groups()
        if target.startswith(("@", "#", "!")):
            return target[0].replace("!", "@") + (label or target[1:]).lstrip("@")
        # Slack makes a link of a bare `example.com`, with what was typed as its label.
        return f"{label} ({target})" if label and not target.endswith(label) else label or target

    text = _BRACKETED.sub(unwrapped, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
