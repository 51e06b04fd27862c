"""One mail of a `mail` source, as data and as text for a model."""

import logging
import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from perdure.core.messages import JsonObject
from perdure.integrations.email.parser import ParsedMail
from perdure.sources.base import digest

log = logging.getLogger(__name__)

LONGEST_TEXT = 4000
LARGEST_MAIL = 25 * 2**20
"""Of a larger mail, only the headers are read."""

_LONGEST_LINE = 300
_MOST_NAMES = 20
_PADDING = re.compile(r"(?:[\u034f\xad\u200b\u200c\u2007\ufeff] *){3,}")
"""What newsletters put after their preview text, by the hundred."""


def item_of(raw: bytes, size: int, arrived: datetime, own_address: str | None) -> JsonObject | None:
    """Its date is in the zone of `arrived`.

    None for what Perdure sent from `own_address`, or each digest would sum up the one before.
    """
    mail, text, files = _parsed(raw, size)
    name, sender = next(iter(mail.readable_people("from")), ("", ""))
    if own_address and sender == own_address.lower() and mail.is_sent_by_perdure:
        return None
    # The sender chooses the Message-ID, and some programs repeat it or leave it out.
    marks = [mail.header(each) for each in ("message-id", "from", "date", "subject", "received")]
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, _PADDING.sub("", text).split("\n"))))
    return {
        "id": digest(repr([marks, text, files]))[:16],
        "from": sender[:_LONGEST_LINE],
        "from_name": name[:_LONGEST_LINE],
        "to": [each[:_LONGEST_LINE] for _, each in mail.readable_people("to")[:_MOST_NAMES]],
        "subject": mail.subject[:_LONGEST_LINE],
        "date": _date(mail, arrived).isoformat(timespec="seconds"),
        "message_id": next(iter(mail.ids("message-id")), ""),
        "text": text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}… [cut]",
        "attachments": [each[:_LONGEST_LINE] for each in files[:_MOST_NAMES]],
    }


def section_of(item: JsonObject) -> str:
    """The body is quoted, so that it cannot pass for another mail."""
    lines = [
        f"## {item['subject'] or '(no subject)'}",
        f"From: {item['from_name']} <{item['from']}>".replace(":  <", ": <", 1),
        item["to"] and f"To: {', '.join(item['to'])}",
        f"Date: {item['date']}",
        item["attachments"] and f"Attachments: {', '.join(item['attachments'])}",
        *(f"> {line}".rstrip() for line in item["text"].splitlines()),
    ]
    return "\n".join(filter(None, lines))


def _parsed(raw: bytes, size: int) -> tuple[ParsedMail, str, list[str]]:
    if size > LARGEST_MAIL:
        return ParsedMail(raw), "[This mail is too large to read.]", []
    try:
        mail = ParsedMail(raw)
        return mail, mail.body(), [name for name, *_ in mail.files()]
    except Exception as error:  # One broken mail must not hold up all that come after it.
        log.warning("A mail's body cannot be read (%s).", type(error).__name__)
        headers = re.split(rb"\r?\n\r?\n", raw, maxsplit=1)[0]
        return ParsedMail(headers), "[This mail's text cannot be read.]", []


def _date(mail: ParsedMail, arrived: datetime) -> datetime:
    try:
        written = parsedate_to_datetime(mail.header("date"))
        return written.replace(tzinfo=written.tzinfo or UTC).astimezone(arrived.tzinfo)
    except (ValueError, OverflowError):
        return arrived
