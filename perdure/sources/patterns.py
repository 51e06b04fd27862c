"""Runs a contract's regular expressions with a time limit, so that no text can hang them."""

import regex

from perdure.contracts.templates import Values, render
from perdure.core.errors import PerdureError
from perdure.core.file_names import comparable
from perdure.core.problems import shown

SECONDS = 2


def fill_pattern(template: str, values: Values) -> str:
    """Fills in a pattern's placeholders, escaping each value so that it matches literally."""
    return render(template, values, regex.escape)


def is_found(pattern: str, text: str, *, multiline: bool = False) -> bool:
    """Whether the pattern occurs in the text.

    This blocks for up to `SECONDS`. Raises PerdureError on a time-out or an invalid pattern.
    """
    flags = regex.MULTILINE if multiline else 0
    try:
        forms = dict.fromkeys([(pattern, text), (comparable(pattern), comparable(text))])
        return any(regex.search(*form, flags, timeout=SECONDS, concurrent=True) for form in forms)
    except (TimeoutError, MemoryError):
        raise PerdureError(
            f"The pattern {shown(pattern)} was stopped after {SECONDS} s on this text.",
            "The contract needs a simpler one.",
        ) from None
    except regex.error as error:
        raise PerdureError(f"{shown(pattern)} is not a regular expression: {error}.") from None
