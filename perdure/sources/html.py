"""Converts HTML to the text that a visitor sees. Call it in a thread, since parsing blocks."""

import re
from copy import deepcopy
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from perdure.sources.base import SourceError

MOST_SELECTED = 10_000

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NEVER_SHOWN = {"script", "style", "template", "title", "iframe", "datalist"}
_HIDING_STYLE = re.compile(r"(?<![\w-])(display\s*:\s*none|visibility\s*:\s*hidden)", re.I)
# The parser leaves content in `head` if a page omits `<body>`.
_BLOCKS = {
    "head",
    "table",
    "tr",
    "caption",
    "option",
    "dt",
    "dd",
    "summary",
    "details",
    "legend",
    "hr",
}
_LINK_TAIL = re.compile(r"(\]\([^\s?#;()]*)[?#;][^\s()]*")

Element = Any
"""An element of lxml, which has no type hints."""


def readable(markup: str, url: str) -> str:
    """Returns the title and all visible text, with links as `[text](URL)`. Raises SourceError."""
    if (page := _parse(markup)) is None:
        return ""
    return _text(page, _base(page, url), " ".join((page.findtext("head/title") or "").split()))


def selected(markup: str, xpath: str, url: str) -> list[str]:
    """Returns the text of each match that is not inside another. Raises SourceError."""
    if (page := _parse(markup)) is None:
        return []
    base, matches = _base(page, url), dict.fromkeys(page.xpath(xpath))
    outer = [each for each in matches if not any(a in matches for a in each.iterancestors())]
    if len(outer) > MOST_SELECTED:
        raise SourceError(f"`select` matches more than the limit of {MOST_SELECTED:,} elements.")
    return [_text_of_match(each, base) for each in outer]


def _text_of_match(element: Element, base: str) -> str:
    if element.tag in ("meta", "input"):
        return str(element.get("content") or element.get("value") or "")
    if element.tag in ("script", "title"):
        return str(element.text or "").strip()
    holder, copy = element.makeelement("div"), deepcopy(element)
    copy.tail = None
    holder.append(copy)
    return _text(holder, base)


def _text(page: Element, base: str, title: str = "") -> str:
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.html_engine import Inscriptis
    from inscriptis.model.config import ParserConfig

    for element in list(page.iterdescendants("*")):
        _simplify(element, base)
    config = ParserConfig(css=CSS_PROFILES["strict"], display_links=True, display_images=True)
    try:
        text = Inscriptis(page, config).get_text()
    except RecursionError:  # Tags that are never closed can nest too deeply.
        text = "\n".join(piece.strip() for piece in page.itertext())
    lines = (line.rstrip().removesuffix(" |") for line in f"{title}\n\n{text}".splitlines())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def without_noise(text: str) -> str:
    """Strips layout, and the queries and fragments of links, which often hold session ids."""
    return " ".join(_LINK_TAIL.sub(r"\1", text).split())


def feed_link(markup: str, url: str) -> str | None:
    """Returns the URL of the feed that a page announces."""
    page = _parse(markup)
    for link in () if page is None else page.iterfind(".//link[@href]"):
        if re.search(r"(rss|atom)\+xml|feed\+json", link.get("type", ""), re.I):
            return absolute(link.get("href"), _base(page, url))
    return None


def absolute(link: str, base: str) -> str:
    """Resolves a link against `base`, without taking a password or query from it.

    Returns the empty string for a link that leads nowhere.
    """
    link = link.strip()
    if not link or link.lower().startswith(("#", "javascript:", "data:")):
        return ""
    try:
        parts = urlsplit(base)
        public = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
        return re.sub(r"[\x00-\x20()]", lambda found: quote(found[0]), urljoin(public, link))
    except ValueError:
        return ""


def _parse(markup: str) -> Element | None:
    from lxml import etree, html

    parser = html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    # Browsers go on after `</html>`, where the parser would drop the rest.
    markup = re.sub(r"</(body|html)\s*>", "", _NOT_IN_XML.sub(" ", markup), flags=re.I)
    page = etree.fromstring(markup.encode() or b" ", parser)
    if any(error.type_name == "ERR_RESOURCE_LIMIT" for error in parser.error_log):
        raise SourceError("The page's tags are nested deeper than the limit of 2,048.")
    return page


def _base(page: Element, url: str) -> str:
    stated = page.find("head/base[@href]")
    return url if stated is None else absolute(stated.get("href"), url) or url


def _simplify(element: Element, base: str) -> None:
    """Rewrites an element that inscriptis would show wrongly, or not at all."""
    tag, attributes = element.tag, element.attrib
    is_hidden = "hidden" in attributes or _HIDING_STYLE.search(attributes.get("style", ""))
    # A hidden body is one that a script shows once the page has loaded.
    if (is_hidden and tag != "body") or tag in _NEVER_SHOWN:
        element.clear(keep_tail=True)
        element.tag = "span"
        return
    attributes.pop("style", None)
    if tag == "a":
        element.set("href", _clean(absolute(attributes.get("href", ""), base)))
    elif tag in ("td", "th"):
        # Laid out in columns, one long cell would pad every row of the page.
        element.tag, element.tail = "span", " | "
    elif tag in _BLOCKS:
        element.tag = "div"
    elif tag == "button" or attributes.get("type", "").lower() in ("submit", "button", "reset"):
        state = " (disabled) " if "disabled" in attributes else " "
        label = attributes.get("value", "") if tag == "input" else element.text or ""
        element.text, element.tail = _clean(f" {label}"), _clean(state + (element.tail or ""))


def _clean(text: str) -> str:
    """Removes control characters. lxml parses `&#1;`, and then refuses to store it."""
    return _NOT_IN_XML.sub(" ", text)
