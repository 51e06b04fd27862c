"""Slack's events as messages and presses."""

import re

from perdure.channels.chat.base import Attachment, ChatAddress, InboundMessage, Quote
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
        attachments=tuple(_attachment(file, sender) for file in event.get("files", ())),
        is_automatic=bool(event.get("bot_id")) or sender in (me, "USLACKBOT"),
        # A message that is shared or linked comes as an attachment with its author.
        quotes=tuple(
            Quote(each.get("author_name") or "", _as_typed(each.get("text") or ""))
            for each in event.get("attachments", ())
            if each.get("is_share") or each.get("is_msg_unfurl")
        ),
    )


def thread_start(first: Json, author: str, sender: str) -> Quote:
    files = (f"[File: {each.get('name')}]" for each in first.get("files", ()))
    text = "\n".join([_as_typed(first.get("text") or ""), *files])
    return Quote(author, text, first.get("user") == sender and not first.get("bot_id"))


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


def _attachment(file: Json, sender: str) -> Attachment:
    kind = file.get("mimetype") or "application/octet-stream"
    if is_clip := file.get("subtype") == "slack_audio":
        kind = kind.replace("video/", "audio/")  # Slack labels some audio clips as video.
    is_own_voice = is_clip and file.get("user") == sender
    return Attachment(file.get("name") or "file", kind, file["id"], file.get("size"), is_own_voice)


def _as_typed(text: str) -> str:
    def unwrapped(found: re.Match[str]) -> str:
        target, label = found.groups()
        if target.startswith(("@", "#", "!")):
            return target[0].replace("!", "@") + (label or target[1:]).lstrip("@")
        # Slack makes a link of a bare `example.com`, with what was typed as its label.
        return f"{label} ({target})" if label and not target.endswith(label) else label or target

    text = _BRACKETED.sub(unwrapped, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
