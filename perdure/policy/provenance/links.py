"""Finds the complete URLs in a text, and compares URLs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from urllib.parse import quote, unquote, urljoin

from perdure.core.ids import derived_id

MOST_LINKS = 20_000
"""The most links that are taken from one text. Fetching a later one needs approval."""

_REST = r"""(?:[^\s<>"`()\[\]\\]|\([^\s<>"()]*+\)|\[[^\s<>"\[\]]*+\])"""
_FULL = rf"https?://{_REST}++"
_BARE = (
    r"(?<![\w@./:-])(?:(?:[a-z0-9-]{1,63}\.){1,8}(?:[a-z]{2,24}|\d{1,3})|localhost)(?::\d{1,5})?"
    rf"(?![\w@-]|\.\w)(?:[/?]{_REST}*+)?"
)
_WITH_SCHEME = re.compile(_FULL, re.IGNORECASE)
_ANY = re.compile(f"{_FULL}|{_BARE}", re.IGNORECASE)
_PARTS = re.compile(r"(?:(https?)://)?([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_PUNCTUATION = ".,;:!?'*_|}。，"  # noqa: RUF001
_ESCAPES = {"\\/": "/", "\\u0026": "&", "&amp;": "&", "\\n": "\n", "\\t": "\t"}
_PAGE = re.compile(r'<data name="(https?://[^"]+)"')
_HREF = re.compile(r'- /url: "?([^\s"]+)')


def found_in(text: str, *, bare: bool = True) -> set[str]:
    """With `bare`, also those with no scheme, such as `example.com/page`."""
    found: set[str] = set()
    for match in islice((_ANY if bare else _WITH_SCHEME).finditer(unescaped(text)), MOST_LINKS):
        # Only its writer knows whether a full stop ends the URL or the sentence.
        for url in (match[0], match[0].rstrip(_PUNCTUATION), match[0].partition("'")[0]):
            found |= {url, url.partition("#")[0]}
    return found


def of_browser_page(snapshot: str) -> set[str]:
    """A snapshot shows each link as the page has it, which may be relative."""
    found, page = set(), _PAGE.search(snapshot)
    for href in islice(_HREF.finditer(snapshot), MOST_LINKS) if page else ():
        with suppress(ValueError):
            found.add(urljoin(page[1] if page else "", href[1]))
    return found


def key(url: str) -> str:
    """Percent-escapes and the case of a path count, since a model could encode data in them."""
    scheme, host, rest = _split(url)
    path = quote(rest.encode(errors="replace"), safe="%/?#[]@!$&'()*+,;=:~").removeprefix("/")
    return derived_id(scheme or "https", host.encode(errors="replace"), path)


def keys(url: str) -> Iterator[str]:
    """Yields the keys under which a link may be fetched. An `https` link never allows `http`."""
    scheme, host, rest = _split(url)
    yield key(f"https://{host}{rest}")
    if scheme != "https":
        yield key(f"http://{host}{rest}")


def normalized(url: str) -> str:
    """Returns the same text for each spelling in which a service might return the URL."""
    _, host, rest = _split(url)
    return unquote(host + rest).casefold().rstrip(f"/{_PUNCTUATION}")


def host_of(url: str) -> str:
    """Returns the host and port. A browser ends the host at a backslash, unlike other clients."""
    authority = _split(url)[1]
    return authority if "\\" in authority else authority.rpartition("@")[2]


def after_host(url: str) -> str:
    return _split(url)[2]


def unescaped(text: str) -> str:
    """Without the escapes that JSON and HTML put in and around a URL."""
    for escape, character in _ESCAPES.items():
        text = text.replace(escape, character)
    return text


def _split(url: str) -> tuple[str, str, str]:
    match = _PARTS.fullmatch(url.strip())
    assert match
    return (match[1] or "").lower(), match[2].lower(), match[3]
