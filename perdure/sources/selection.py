"""Narrows what a source gave to its `select`. Call it in a thread, since parsing blocks."""

import json
import re
from dataclasses import replace
from typing import Any

from perdure.contracts import selectors
from perdure.contracts.templates import Values, as_text
from perdure.core.labels import one_line
from perdure.core.problems import listed, shown
from perdure.sources import html
from perdure.sources.base import LARGEST, OVER_THE_LIMIT, SourceContent, SourceError, digest

_TAG = re.compile(r"<[A-Za-z][\w:-]*[\s/>]")
_MOST_KEYS_NAMED = 12


def select(content: SourceContent, expression: str, values: Values, url: str = "") -> SourceContent:
    """Returns the selected part of JSON or HTML, whose links start from `url`.

    Raises SourceError or PerdureError.
    """
    if placeholder := selectors.whole_placeholder(expression):
        expression = as_text(placeholder.resolve(values))[: selectors.LONGEST]
    try:
        data = selectors.parse_json(content.text) if content.data is None else content.data
    except ValueError:
        return _of_html(content, expression, url)
    found = selectors.select_json(expression, data, values)
    if content.only_new and (content.fingerprint is None or found == []):
        found = [] if found is None else found
        return replace(content, text="", data=found, fingerprint=None)
    if found is None:
        raise SourceError(f"{_found_nothing(expression)} in the JSON. {_outline(data)}")
    if len(text := as_text(found)) > LARGEST:
        raise SourceError(f"What `select` found is {OVER_THE_LIMIT}.")
    # New entries are news even if their selected parts equal those of the entries before.
    fingerprint = content.fingerprint if content.only_new else fingerprint_of(found)
    return replace(content, text=text, data=found, fingerprint=fingerprint)


def fingerprint_of(value: Any) -> str:
    """A digest of text, or of JSON data whatever the order of its keys."""
    return digest(value if isinstance(value, str) else json.dumps(value, sort_keys=True))


def _of_html(content: SourceContent, selector: str, url: str) -> SourceContent:
    if re.match(r"\s*[\[{]", content.text) or not _TAG.search(content.text):
        raise SourceError(f"{_found_nothing(selector)}: the text is neither valid JSON nor HTML.")
    try:
        path = selectors.xpath_of(selector)
    except selectors.SelectError as error:
        raise SourceError(f"The text is HTML, and `select` cannot be used on it. {error}") from None
    if not (parts := html.selected(content.text, path, url)):
        raise SourceError(
            f"{_found_nothing(selector)} in the HTML. The page may have changed, or a script may "
            "add that part."
        )
    text = "\n".join(parts)
    return replace(content, text=text, data=None, fingerprint=digest(html.without_noise(text)))


def _found_nothing(expression: str) -> str:
    return f"`select` found nothing for {shown(expression)}"


def _outline(data: Any) -> str:
    if isinstance(data, dict) and data:
        keys = [one_line(key, 200) for key in list(data)[:_MOST_KEYS_NAMED]]
        return f"Its keys {'are' if len(keys) == len(data) else 'include'} {listed(keys, 'and')}."
    return f"It is a list of {len(data):,}." if isinstance(data, list) else "It has no keys."
