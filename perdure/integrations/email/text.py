"""What a person wrote in a mail, without what their program added."""

import html
import re
from email.message import Message

from perdure.core import charsets

LONGEST_TEXT = 1_000_000

_PROGRAM = r"(iPhone|iPad|Android|iOS|Galaxy|Samsung|Outlook|Proton ?Mail|Yahoo Mail|QQ邮箱)"
_SIGNATURE = re.compile(
    r"(Sent (from|with)|Get|Von meinem|Gesendet (von|mit)|Envoyé (de|depuis|avec)|Inviato da"
    r"|Enviado d\w+|Verstuurd vanaf|Skickat från|Wysłane z|Отправлено|发自|获取|從我的|나의)"
    rf"[\w ]{{0,12}}{_PROGRAM}[\w .-]{{0,24}}(<https?://\S+>)?|{_PROGRAM}から送信"
)
_SEPARATOR = re.compile(r"[-_]{2,}+[^-_]{0,40}+[-_]*+")
_ORIGINAL = re.compile(
    r"-{2,} ?(Original( Message)?|Ursprüngliche Nachricht|Message d'origine|Mensaje original"
    r"|Messaggio originale|Mensagem original|Oorspronkelijk bericht|Исходное сообщение"
    r"|原始邮件|回复的原邮件|原始郵件|元のメッセージ|원본 메시지) ?-+",
    re.IGNORECASE,
)
_FROM = re.compile(
    r"\*?(From|Von|De|Da|Van|Från|Fra|Od|Lähettäjä|Kimden|Feladó|\u041e\u0442( кого)?|Від|Από"
    r"|מאת|من|发件人|寄件者|差出人|送信者|보낸 ?사람) ?[:\uff1a]"
)
_FIELD = re.compile(r"\*?\w[\w -]{0,20}[:\uff1a]")
_ATTRIBUTION = re.compile(r"(?=.*(\d|@|wrote)).{0,300}[:\uff1a]")
_DATED_ATTRIBUTION = re.compile(r"(?=.*\d[:.]\d\d)(?=.*<\s*[^\s<]+@).{0,300}[:\uff1a]")
"""Matches "On …, … wrote:" in any language: it has a time and an address, and ends in a colon."""
_INVISIBLE = dict.fromkeys((0, 0xFEFF, 0x200E, 0x200F, *range(0x202A, 0x202F)))
_OUTLOOKS_QUOTE = "//*[@id='divRplyFwdMsg'] | //*[@id='divRplyFwdMsg']/following::*"
_ADDED = (
    "//*[contains(@class, 'gmail_signature') or contains(@class, 'moz-signature')"
    " or contains(@class, 'protonmail_signature_block') or @id='Signature'"
    " or @id='AppleMailSignature']"
)
_QUOTED = (
    "//blockquote[@type='cite'] | //*[contains(@class, 'gmail_quote')"
    " or contains(@class, 'yahoo_quoted') or contains(@class, 'protonmail_quote')"
    f" or contains(@class, 'moz-cite-prefix') or @id='isReplyContent'] | {_OUTLOOKS_QUOTE}"
)


def text_of(part: Message, *, is_reply: bool, is_forward: bool) -> str:
    text = re.sub(r"\r\n?", "\n", _decoded(part)).replace("\0", "").lstrip("\ufeff")
    if part.get_content_subtype() == "html":
        text = _from_html(text, is_reply)
    elif str(part.get_param("format", "")).lower() == "flowed":
        text = _unflowed(text, str(part.get_param("delsp", "")).lower() == "yes")
    elif "--&nbsp;" in text:  # QQ Mail leaves HTML's entities in its plain text.
        text = html.unescape(text)
    lines = text[:LONGEST_TEXT].replace("\xa0", " ").split("\n")
    if is_reply:
        lines = _before_original(lines)
    # What is forwarded stands below the signature.
    if not is_forward:
        lines = _before_signature(lines)
    if is_reply:
        lines = _without_quote(lines)
    cut = "\n[The rest of this mail is too long to read.]" if len(text) > LONGEST_TEXT else ""
    return "\n".join(lines).strip() + cut


def quote_of(part: Message) -> str:
    """The lines that `text_of` leaves out of a reply, without their quotation marks."""
    own = {*text_of(part, is_reply=True, is_forward=False).split("\n")}
    whole = text_of(part, is_reply=False, is_forward=True).split("\n")
    rest = (line for line in whole if line.strip() and line not in own)
    return "\n".join(re.sub(r"^> ?", "", line) for line in rest)


def _decoded(part: Message) -> str:
    data = part.get_payload(decode=True)
    if not isinstance(data, bytes):
        return ""
    return charsets.readable(data, charsets.label_of(part.get("content-type", ""), data))


def _unflowed(text: str, deletes_space: bool) -> str:
    """RFC 3676: a line that ends in a space goes on in the next."""
    lines: list[list[str]] = []
    goes_on = False
    for line in text.split("\n"):
        is_own = not line.startswith(">") and line != "-- "
        line = line.removeprefix(" ")
        if not (goes_on and is_own):
            lines.append([])
        goes_on = is_own and line.endswith(" ")
        lines[-1].append(line[:-1] if goes_on and deletes_space else line)
    return "\n".join(map("".join, lines))


def _from_html(markup: str, is_reply: bool) -> str:
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.html_engine import Inscriptis
    from inscriptis.model.config import ParserConfig
    from lxml import etree
    from lxml.html import HTMLParser, document_fromstring

    try:
        parser = HTMLParser(encoding="utf-8")
        page = document_fromstring(markup[: 4 * LONGEST_TEXT].encode(), parser)
    except etree.ParserError:
        return ""
    for element in page.xpath(f"{_ADDED} | {_QUOTED}" if is_reply else _ADDED):
        element.clear(keep_tail=True)
    config = ParserConfig(css=CSS_PROFILES["strict"], display_links=True)
    text: str = Inscriptis(page, config).get_text()
    if is_reply:  # Apple Mail leaves "On …, … wrote:" outside the quote.
        text = re.sub(r"\nOn [^\n]{1,300} wrote:\s*\Z", "", text)
    return text


def _before_original(lines: list[str]) -> list[str]:
    """The lines above the original mail.

    Outlook, QQ Mail and Yahoo put no `>` before a quote, only a header that says whose mail it is.
    """
    filled = [(index, text) for index, line in enumerate(lines) if (text := _visible(line))]
    for position, (index, line) in enumerate(filled):
        following = [text for _, text in filled[position + 1 : position + 4]]
        has_fields = len(following) == 3 and all(map(_FIELD.match, following))
        is_unmarked = not any(each.startswith(">") for each in [line, *following[:1]])
        if (
            _ORIGINAL.fullmatch(line)
            or (has_fields and _FROM.match(line))
            or (has_fields and _SEPARATOR.fullmatch(line) and "@" in following[0])
            or (position and is_unmarked and _DATED_ATTRIBUTION.fullmatch(line))
        ):
            return re.sub(r"\n_+\Z", "", "\n".join(lines[:index]).rstrip()).split("\n")
    return lines


def _visible(line: str) -> str:
    return line.translate(_INVISIBLE).strip()


def _before_signature(lines: list[str]) -> list[str]:
    for index, line in enumerate(lines):
        if index and (line == "-- " or _SIGNATURE.fullmatch(line.strip())):
            return lines[:index]
    return lines


def _without_quote(lines: list[str]) -> list[str]:
    """Removes the quoted mail, unless the person answered between its lines."""
    quoted = [index for index, line in enumerate(lines) if line.startswith(">")]
    if not quoted:
        return lines
    first, last = quoted[0], quoted[-1]
    if any(line.strip() and not line.startswith(">") for line in lines[first:last]):
        return lines
    above = "\n".join(lines[:first]).rstrip().split("\n")
    # Gmail wraps a long attribution line, often inside the address.
    last_line, both = _visible(above[-1]), _visible(" ".join(above[-2:]))
    is_cut = (
        len(above) > 1
        and re.search(r"\d{4}", above[-2])
        and not re.search(r"\d[:.]\d\d|\b\d{4}\b(?!@)", last_line)
    )
    if is_cut and "@" in both and _ATTRIBUTION.fullmatch(both):
        above = above[:-2]
    elif _ATTRIBUTION.fullmatch(last_line):
        above = above[:-1]
    return above + lines[last + 1 :]
