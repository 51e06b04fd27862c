"""A mail as a message: who wrote it, whether a person did, and in which thread."""

import hashlib
import mimetypes
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32
from email.utils import getaddresses

from perdure.channels.chat.base import Attachment, ChatAddress, InboundMessage, Quote
from perdure.core import charsets
from perdure.integrations.email.authentication import is_proven
from perdure.integrations.email.settings import ADDRESS, EmailConfig
from perdure.integrations.email.text import quote_of, text_of

MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,250}>")

_FORWARD = re.compile(
    r"(\[[^\]]*\] *)?(fwd?|wg|tr|rv|enc|i|vb|vl|pd|doorst|ilt"
    r"|пересл|转发|轉寄|転送|전달) ?[:\uff1a]",
    re.IGNORECASE,
)
_ENCODED_WORD = r"=\?[^?\s]+\?[BbQq]\?[ ->@-~]*\?="
_ENCODED_WORDS = re.compile(rf"({_ENCODED_WORD}(?: *{_ENCODED_WORD})*)")
_CHARSET = re.compile(rb"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
_ROBOT = re.compile(r"(mailer-daemon|postmaster|(do-?not|no)[-_]?reply|owner-.*|.*-request)@.*")
_ROBOTS_HEADERS = ("list-id", "list-unsubscribe", "list-post", "x-autoreply", "x-autorespond")
_SINGLE = (
    *("to", "cc", "subject"),
    *("message-id", "in-reply-to", "references"),
    *("content-type", "content-transfer-encoding"),
)
_SIGNATURES = ("pgp-signature", "pkcs7-signature", "x-pkcs7-signature")
_LARGEST_LOGO = 8 * 1024
_LONGEST_HEADER = 20_000


class _Lenient(Compat32):
    """A tolerant parsing policy.

    The new policy raises on headers that people do send, and the old one spoils 8-bit bytes.

    Those stay undecoded, so that no character set can change which address a line holds.
    """

    def header_fetch_parse(self, name: str, value: str) -> str:
        return value[:_LONGEST_HEADER]


class ParsedMail:
    def __init__(self, raw: bytes) -> None:
        self._raw = raw
        self._message = message_from_bytes(raw, policy=_Lenient())
        # A program that does not encode its headers writes them as it writes the text.
        self._charset = found[1].decode() if (found := _CHARSET.search(raw)) else None

    def headers(self, name: str) -> list[str]:
        return [" ".join(value.split()) for value in self._message.get_all(name, [])]

    def header(self, name: str) -> str:
        return next(iter(self.headers(name)), "")

    def ids(self, name: str) -> list[str]:
        return MESSAGE_ID.findall(self.header(name))

    def people(self, name: str) -> list[tuple[str, str]]:
        return [(shown, address.lower()) for shown, address in getaddresses(self.headers(name))]

    def readable_people(self, name: str) -> list[tuple[str, str]]:
        """For showing, and not for telling who someone is."""
        try:
            people = [(self._words(shown), at) for shown, at in self.people(name) if at]
        except RecursionError:  # Comments within comments.
            return []
        return [(shown, _one_line(charsets.readable(_bytes(at), "utf-8"))) for shown, at in people]

    @property
    def subject(self) -> str:
        return self._words(self.header("subject"))

    @property
    def is_sent_by_perdure(self) -> bool:
        """By the headers that the channel adds, which anyone could copy."""
        is_automatic = self.header("auto-submitted").startswith("auto-")
        return is_automatic and self.header("x-mailer") == "Perdure"

    @property
    def thread(self) -> str:
        ids = self.ids("references") or self.ids("in-reply-to") or self.ids("message-id")
        return ids[0] if ids else f"<{hashlib.sha256(self._raw).hexdigest()[:32]}@invalid>"

    def incoming(self, config: EmailConfig, handle: str) -> InboundMessage | None:
        """The mail as an inbound message, or None unless it has one sender who can be answered."""
        senders = self.people("from")
        if len(senders) != 1 or not re.fullmatch(ADDRESS, senders[0][1]):
            return None
        (name, sender), me = senders[0], config.address.lower()
        # A signature covers the lower of two headers, and a reader believes the upper.
        is_plain = all(len(self.headers(each)) < 2 for each in _SINGLE)
        lines = [(name.lower(), " ".join(value.split())) for name, value in self._message.items()]
        proven = is_plain and is_proven(sender, lines, config.authserv_id)
        # A signed mail to somebody else, which they pass on, would still prove its author.
        is_to_me = self._names("to", me)
        is_robot = sender == me or bool(_ROBOT.fullmatch(sender)) or self._is_automatic()
        # The sender chooses the Message-ID, and must not use up one of somebody else's.
        own_id = "".join(self.ids("message-id")).encode() or self._raw
        return InboundMessage(
            id=hashlib.sha256(f"{sender} {proven} ".encode() + own_id).hexdigest()[:32],
            address=ChatAddress(sender, self.thread),
            sender=sender,
            sender_name=self._words(name) or sender,
            text=self._text(),
            is_direct=proven and is_to_me,
            mentions_bot=is_to_me,
            replies_to=next(iter(self.ids("in-reply-to") or self.ids("references")[-1:]), None),
            attachments=tuple(
                Attachment(name, media_type, f"{handle}:{index}", len(content))
                for index, (name, media_type, content) in enumerate(self.files())
            ),
            is_automatic=is_robot or not is_to_me,
            is_proven=proven,
            quotes=self._quotes(me),
        )

    def body(self) -> str:
        """What the sender wrote, without a signature or the mail that it answers."""
        is_forward = bool(_FORWARD.match(self.subject))
        texts = (
            text_of(part, is_reply=self._is_reply, is_forward=is_forward)
            for part in _parts(self._message)
            if _is_body(part)
        )
        return "\n\n".join(filter(None, texts))

    def files(self) -> Iterator[tuple[str, str, bytes]]:
        """The name, media type and content of each attachment."""
        for part in _parts(self._message):
            if _is_body(part) or part.get_content_subtype() in _SIGNATURES:
                continue
            media_type, content = part.get_content_type(), _content(part)
            is_embedded = "content-id" in part and part.get_content_disposition() != "attachment"
            if is_embedded and media_type.startswith("image/") and len(content) < _LARGEST_LOGO:
                continue
            name = re.split(r"[/\\]", self._file_name(part))[-1]
            if media_type == "application/octet-stream":
                media_type = mimetypes.guess_type(name)[0] or media_type
            yield name or f"file{mimetypes.guess_extension(media_type) or ''}", media_type, content

    def _file_name(self, part: Message) -> str:
        stated = part.get_param("filename", "", "content-disposition") or part.get_param("name", "")
        if isinstance(stated, tuple):  # RFC 2231, with a character for each byte.
            data = stated[2].encode("latin-1", errors="ignore")
            return _one_line(charsets.readable(data, stated[0] or self._charset))
        return self._words(" ".join(stated.split()))

    def _words(self, value: str) -> str:
        """A header's text on one line, with RFC 2047's encoded words and 8-bit bytes decoded."""
        text = ""
        for index, piece in enumerate(_ENCODED_WORDS.split(value)):
            data = _bytes(piece)
            is_utf8 = not data.isascii() and data.decode(errors="ignore").encode() == data
            chunks = [(data, "utf-8" if is_utf8 else self._charset)]
            if index % 2:
                with suppress(HeaderParseError):
                    chunks = decode_header(piece)
            for data, label in chunks:
                text += charsets.readable(data, label and label.partition("*")[0])
        return _one_line(text)

    def _names(self, header: str, me: str) -> bool:
        addresses = [address for _, address in self.people(header)]
        return any(me in (each, re.sub(r"\+[^@]*", "", each)) for each in addresses)

    def _is_automatic(self) -> bool:
        """Whether a program sent the mail, by RFC 3834 or by other programs' headers."""
        return (
            not re.match(r"no\b|$", self.header("auto-submitted").lower())
            or self.header("precedence").lower() in ("bulk", "junk", "list", "auto_reply")
            or self.header("return-path").replace(" ", "") == "<>"
            or self._message.get_content_type() == "multipart/report"
            or any(map(self.headers, _ROBOTS_HEADERS))
        )

    def _quotes(self, me: str) -> tuple[Quote, ...]:
        """What a reply quotes, unless it answers the bot, whose conversation has all that."""
        answered = (self.ids("in-reply-to") or self.ids("references")[-1:])[:1]
        own_id = rf"<[0-9a-f]{{32}}@{re.escape(me.rpartition('@')[2])}>"
        if not answered or _FORWARD.match(self.subject) or re.fullmatch(own_id, answered[0], re.I):
            return ()
        bodies = filter(_is_body, _parts(self._message))
        return tuple(Quote("an earlier mail", text) for text in map(quote_of, bodies) if text)

    @property
    def _is_reply(self) -> bool:
        answers = self.ids("in-reply-to") or self.ids("references")
        return bool(answers) and not _FORWARD.match(self.subject)

    def _text(self) -> str:
        text = self.body()
        # People put the question into the subject. A command has to come first, though.
        if self._is_reply or text.startswith("/"):
            return text
        return f"{self.subject}\n\n{text}".strip()


def _parts(part: Message) -> Iterator[Message]:
    """The mail's leaf parts. Of alternative bodies, it takes the first that is not empty."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    children = [each for each in part.get_payload() if isinstance(each, Message)]
    leaves = [list(_parts(child)) for child in children]
    if part.get_content_subtype() != "alternative":
        yield from (leaf for each in leaves for leaf in each)
        return
    bodies = ([leaf for leaf in each if _is_body(leaf)] for each in leaves)
    yield from next((each for each in bodies if any(_content(p).strip() for p in each)), [])
    yield from (leaf for each in leaves for leaf in each if not _is_body(leaf))


def _is_body(part: Message) -> bool:
    is_file = part.get_content_disposition() == "attachment" or part.get_filename()
    return part.get_content_type() in ("text/plain", "text/html") and not is_file


def _content(part: Message) -> bytes:
    if part.is_multipart():
        return b"".join(each.as_bytes() for each in part.get_payload() if isinstance(each, Message))
    return content if isinstance(content := part.get_payload(decode=True), bytes) else b""


def _bytes(header: str) -> bytes:
    return header.encode(errors="surrogateescape")


def _one_line(text: str) -> str:
    """The text on one line and in Unicode's composed form, which a Mac's file names are not in."""
    words = re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", text).split()
    return unicodedata.normalize("NFC", " ".join(words))
