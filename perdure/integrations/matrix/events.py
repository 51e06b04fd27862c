"""Matrix events as messages. A sender may put anything into an event's content."""

import html
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from perdure.channels.chat.base import Attachment, ChatAddress, InboundMessage, Quote, location_text
from perdure.channels.chat.outbound import OutboundFile, OutboundMessage
from perdure.integrations.matrix.api import Json

# Notices would mark us as a bot too, but phones stay silent for them, even for an approval.
_AUTOMATED = "org.matrix.msc1767.automated"
_TEXTS = ("m.text", "m.emote", "m.notice", "m.location")
_MEDIA = ("m.image", "m.file", "m.audio", "m.video")
_PILL = re.compile(r"""<a href=["']https://matrix\.to/#/([^"'?<]+)[^<>]*>([^<]+)</a>""")
_FALLBACK = re.compile(r"> (\* )?<@[^\n]*\n(>[^\n]*\n)*\n?")
_GEO = re.compile(r"geo:(-?\d{1,2}(?:\.\d+)?),(-?\d{1,3}(?:\.\d+)?)", re.I | re.A)
_EDIT_PREVIEW = 300


@dataclass(frozen=True)
class Room:
    id: str
    names: Mapping[str, str]
    """The display names of those who have joined, by account."""
    readers: frozenset[str] | None = None
    """Those who have joined or are invited. None if over two have joined, or the room is open."""
    is_encrypted: bool = False

    def is_between(self, one: str, other: str) -> bool:
        return self.readers == frozenset((one, other))


def small_room(room_id: str, names: Mapping[str, str], state: list[Json]) -> Room:
    settings = {each["type"]: each["content"] for each in state if not each["state_key"]}
    is_open = (
        settings.get("m.room.join_rules", {}).get("join_rule", "invite") not in ("invite", "knock")
        or settings.get("m.room.history_visibility", {}).get("history_visibility")
        == "world_readable"
    )
    readers = frozenset(
        each["state_key"]
        for each in state
        if each["type"] == "m.room.member" and each["content"]["membership"] in ("join", "invite")
    )
    return Room(room_id, names, None if is_open else readers, "m.room.encryption" in settings)


def since_invited(events: list[Json], me: str) -> list[Json]:
    """The events since the bot was invited. Earlier history was not addressed to it."""
    for membership in ("invite", "join"):
        for index in reversed(range(len(events))):
            if becomes(events[index], me, membership):
                return events[index + 1 :]
    return events


def becomes(event: Json, account: str, membership: str) -> bool:
    before = _mapping(_mapping(event, "unsigned"), "prev_content").get("membership")
    return (
        event.get("type") == "m.room.member"
        and event.get("state_key") == account
        and _mapping(event, "content").get("membership") == membership != before
    )


def incoming(event: Json, room: Room, me: str) -> InboundMessage | None:
    """The event as a message.

    None for an edit, a redaction, or anything else that needs no reply.
    """
    content, sender = _mapping(event, "content"), event["sender"]
    relation = _mapping(content, "m.relates_to")
    if content.get("msgtype") not in _TEXTS + _MEDIA or relation.get("rel_type") == "m.replace":
        return None
    thread = _text(relation, "event_id") if relation.get("rel_type") == "m.thread" else ""
    replies_to = _text(_mapping(relation, "m.in_reply_to"), "event_id")
    text, attachments = _text(content, "body"), _attachments(content, sender)
    if replies_to and (fallback := _FALLBACK.match(text)):
        text = text[fallback.end() :]
    # In a thread, clients point at the latest message even when the person replied to none.
    if relation.get("is_falling_back") and replies_to != thread:
        replies_to = ""
    if attachments and text == attachments[0].name:
        text = ""
    if content["msgtype"] == "m.location" and (place := _GEO.match(_text(content, "geo_uri"))):
        text = location_text(float(place[1]), float(place[2]))
    text, mentions_bot = _without_mention(text, content, me, room.names.get(me, ""))
    return InboundMessage(
        id=event["event_id"],
        address=ChatAddress(room.id, thread[:255] or None),
        sender=sender,
        sender_name=room.names.get(sender) or sender,
        text=text,
        is_direct=room.is_between(me, sender),
        mentions_bot=mentions_bot,
        replies_to=replies_to[:255] or None,
        attachments=attachments,
        is_automatic=content["msgtype"] == "m.notice" or content.get(_AUTOMATED) is True,
    )


def quote_of(event: Json, room: Room, sender: str, me: str) -> Quote:
    """The event that a message of `sender` answers."""
    author, is_passed_on = event["sender"], _is_forwarded(_mapping(event, "content"))
    # The server adds the latest edit, as for an answer that was streamed.
    edit = _mapping(_mapping(_mapping(event, "unsigned"), "m.relations"), "m.replace")
    latest = _mapping(_mapping(edit, "content"), "m.new_content")
    said = incoming(event | {"content": latest} if latest else event, room, me)
    parts = [said.text, *(f"[File: {each.name}]" for each in said.attachments)] if said else []
    is_from_sender = author == sender and not is_passed_on
    return Quote(room.names.get(author) or author, "\n".join(parts), is_from_sender, author == me)


def _is_forwarded(content: Json) -> bool:
    return any(key.endswith(".forwarded") for key in content)


def content_of(message: OutboundMessage) -> Json:
    # Without `m.mentions`, a name or `@room` in the text would notify people.
    content = {"msgtype": "m.text", "body": message.plain, "m.mentions": {}, _AUTOMATED: True}
    if message.markup:
        content |= {"format": "org.matrix.custom.html", "formatted_body": message.markup}
    return content


def of_file(file: OutboundFile, url: str) -> Json:
    """The fields that make a message of a file that was uploaded to `url`."""
    kind = file.media_type.partition("/")[0]
    is_shown = kind in ("image", "audio", "video") and "svg" not in file.media_type
    info: Json = {"mimetype": file.media_type, "size": len(file.content)}
    content = {"msgtype": f"m.{kind}" if is_shown else "m.file", "filename": file.name, "url": url}
    if not file.is_voice:
        return content | {"info": info}
    length = {"duration": round(file.seconds * 1000)}
    voice = {"org.matrix.msc3245.voice": {}, "org.matrix.msc1767.audio": length}
    return content | voice | {"info": info | length}


def replacement(event_id: str, message: OutboundMessage) -> Json:
    """The content of an edit. Its fallback text is cut, or the event would be twice the size."""
    return content_of(OutboundMessage(f"* {message.plain[:_EDIT_PREVIEW]}")) | {
        "m.new_content": content_of(message),
        "m.relates_to": {"rel_type": "m.replace", "event_id": event_id},
    }


def in_thread(root: str) -> Json:
    relation = {"rel_type": "m.thread", "event_id": root, "is_falling_back": True}
    return {"m.relates_to": relation | {"m.in_reply_to": {"event_id": root}}}


def _attachments(content: Json, sender: str) -> tuple[Attachment, ...]:
    if content["msgtype"] not in _MEDIA or not (url := _text(content, "url")):
        return ()
    info = _mapping(content, "info")
    name = _text(content, "filename") or _text(content, "body") or "file"
    media_type = _text(info, "mimetype") or "application/octet-stream"
    size = info.get("size")
    # Most clients do not mark what they forward, but the file stays on its author's server.
    is_own_voice = (
        "org.matrix.msc3245.voice" in content
        and url.startswith(f"mxc://{sender.partition(':')[2]}/")
        and not _is_forwarded(content)
    )
    size = size if isinstance(size, int) else None
    return (Attachment(name, media_type, url, size, is_own_voice),)


def _without_mention(text: str, content: Json, me: str, my_name: str) -> tuple[str, bool]:
    markup = _text(content, "formatted_body").rpartition("</mx-reply>")[2]
    pills = [html.unescape(label) for to, label in _PILL.findall(markup) if unquote(to) == me]
    listed = _mapping(content, "m.mentions").get("user_ids")
    account = rf"{re.escape(me)}(?![\w-]|[.:]\w)"
    if not (pills or (isinstance(listed, list) and me in listed) or re.search(account, text)):
        return text.strip(), False
    link = rf"\[[^\]\n]{{1,256}}\]\(https://matrix\.to/#/{re.escape(me)}\)"
    forms = [link, account, *(rf"(?<!\w)@?{re.escape(label)}(?!\w)" for label in pills[:1])]
    if my_name:
        forms.append(rf"^@?{re.escape(my_name)}(?!\w)")
    return re.sub(f"({'|'.join(forms)})[:,]? ?", "", text, count=1).strip(), True


def _mapping(parent: Json, key: str) -> dict[str, Any]:
    return value if isinstance(value := parent.get(key), dict) else {}


def _text(parent: Json, key: str) -> str:
    return value if isinstance(value := parent.get(key), str) else ""
