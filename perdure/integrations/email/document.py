"""Markdown as the HTML of a mail. What a model wrote as HTML stays text, and nothing is fetched."""

from collections.abc import Sequence
from dataclasses import replace

from markdown_it.common.utils import escapeHtml
from markdown_it.token import Token
from markdown_it.utils import OptionsDict

from perdure.channels.chat import spans
from perdure.channels.chat.dialects import Html
from perdure.channels.chat.outbound import OutboundMessage

# Many mail programs drop a style sheet, so each element carries its own.
_CELL = "border:1px solid #ccc;padding:4px 8px"
_STYLES = {
    "table_open": "border-collapse:collapse",
    "th_open": _CELL,
    "td_open": _CELL,
    "blockquote_open": "margin-left:0;padding-left:1em;border-left:3px solid #ccc",
}
_TAGS = {"strong": "b", "em": "i", "s": "del"}
"""As in the text that is too long for one mail, which `Html` writes."""
_PAGE = """<!DOCTYPE html>
<html><head><meta charset="utf-8"><meta name="viewport" content="width=device-width"></head>
<body><div dir="auto" style="font-family:sans-serif;line-height:1.45;max-width:46em">
{}</div></body></html>"""


class MailHtml(Html):
    def whole(self, message: OutboundMessage, documents: Sequence[str]) -> OutboundMessage:
        parsed = [spans.lossless_tokens(each) for each in documents]
        if any(tokens is None for tokens in parsed):
            return message
        tokens = _for_mail([token for each in parsed for token in each or ()])
        parser = spans.parser()
        options = OptionsDict(parser.options)  # type: ignore[arg-type]
        options.breaks = True
        body = parser.renderer.render(tokens, options, {})
        body = body.replace("<pre>", '<pre style="white-space:pre-wrap">')
        return replace(message, markup=_PAGE.format(body))


def _for_mail(tokens: list[Token]) -> list[Token]:
    result, in_link = [], False
    for token in tokens:
        if token.type in ("link_open", "link_close"):
            in_link = token.type == "link_open"
        token.tag = _TAGS.get(token.tag, token.tag)
        if style := _STYLES.get(token.type):
            token.attrJoin("style", f";{style}" if token.attrGet("style") else style)
        if token.type == "image":
            token = _image_as_link(token, in_link)
        elif token.type == "definition":
            line = escapeHtml(f"[{token.meta['label']}]: {token.meta['url']} {token.meta['title']}")
            token = Token("html_block", "", 0, content=f"<p>{line.strip()}</p>\n")
        elif token.children:
            token.children = _for_mail(token.children)
        result.append(token)
    return result


def _image_as_link(image: Token, in_link: bool) -> Token:
    """Showing an image would fetch an address that a model chose."""
    url = escapeHtml(str(image.attrGet("src")))
    label = escapeHtml(image.content) or url
    return Token("html_inline", "", 0, content=label if in_link else f'<a href="{url}">{label}</a>')
