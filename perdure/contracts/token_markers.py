"""What `{connection.NAME}` is rendered as, until `connections/placeholders.py` puts a token there.

So a preview needs no token, a request is the same whichever token it carries, and no token ages
while a call waits. A marker is a secret of this process, so that no argument can hold one.
"""

import hmac
import os
from collections.abc import Callable, Iterable, Mapping

from perdure.core import masking

_SECRET = os.urandom(32)
_names: dict[str, str] = {}


def digits(name: str) -> str:
    """A stand-in for a value, which no escaping changes and a shell's arithmetic accepts."""
    return str(10**30 + int.from_bytes(hmac.digest(_SECRET, name.encode(), "sha256")) % 10**30)


def marker(name: str) -> str:
    made = digits(name)
    _names[made] = name
    masking.remember(masking.connection_label(name), "", [made])
    return made


def found_in(texts: Iterable[str]) -> dict[str, str]:
    """The connection's name for each marker in the texts."""
    whole = "\n".join(texts)
    return {made: name for made, name in _names.copy().items() if made in whole}


def fill(text: str, by_marker: Mapping[str, str], escape: Callable[[str], str] = str) -> str:
    for made, value in by_marker.items():
        text = text.replace(made, escape(value))
    return text


def shown(text: str) -> str:
    """The text with its placeholder for each marker."""
    return fill(text, found_in([text]), lambda name: f"{{connection.{name}}}")
