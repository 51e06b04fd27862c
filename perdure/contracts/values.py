"""Kinds of text that several sections of a contract share."""

import re
import warnings
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from perdure.contracts.templates import split
from perdure.core.dates import AmbiguousDate, parse_moment
from perdure.core.fields import Words, matching
from perdure.core.problems import BadValue, shown
from perdure.core.text import half_width

# Two of the format's keys are also the names of methods that pydantic has deprecated.
warnings.filterwarnings("ignore", 'Field name "(json|schema)" in "(HttpCall|Expectation)" shadows')


def _regex(pattern: str) -> str:
    import regex

    # The library unrolls a repeat when it compiles, so a huge count would exhaust the memory.
    if re.search(r"(?<!\\)\{[0-9]{7,}[,}]", pattern):
        raise BadValue(f"{shown(pattern)} repeats a million times or more.", "Use a lower count.")
    try:
        regex.compile("".join(p if isinstance(p, str) else "x" for p in split(pattern, ["item"])))
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        raise BadValue(
            f"{shown(pattern)} is not a regular expression: {error}.",
            "Put a backslash before any of `( ) [ ] * + ?` that stands for itself.",
        ) from None
    return pattern


def _url(url: str) -> str:
    if not re.match(r"https?://[^\s/]|\{[\w.\[\]-]+\}", url, re.IGNORECASE):
        raise BadValue(f"{shown(url)} is not a web address.", "Start it with `https://`.")
    return url.strip()


def _moment(value: Any) -> datetime:
    if isinstance(value, datetime):
        return value
    text = half_width(str(value)).strip()
    example = "Write it like `2030-01-31 06:30`, with an offset such as `+01:00` if you like."
    if clock := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", text):
        daily = f'For every day, use `cron: "{int(clock[2])} {int(clock[1])} * * *"` in `trigger`.'
        raise BadValue(f"{shown(text)} is a time of day with no date.", f"{example} {daily}")
    try:
        moment = parse_moment(text)
    except AmbiguousDate:
        raise BadValue(f"{shown(text)} does not say which is the month.", example) from None
    except ValueError:
        raise BadValue(f"Expected a date and time, not {shown(value)}.", example) from None
    if not 1970 < moment.year < 9999:
        raise BadValue(f"The year {moment.year} is out of range.", example)
    return moment


ContractName = Annotated[
    str,
    matching(
        r"[a-z0-9][a-z0-9-]{0,63}",
        "a contract's name",
        "Use up to 64 lower-case letters, digits and hyphens, as in `daily-digest`.",
    ),
]
Identifier = Annotated[
    str,
    matching(
        r"[A-Za-z_][A-Za-z0-9_-]{0,63}",
        "a name here",
        "Use up to 64 letters, digits, `_` and `-`, and start with a letter.",
    ),
]
HeaderName = Annotated[
    str, matching(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", "a header's name", "Write it like `X-Api-Key`.")
]
VariableName = Annotated[
    str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name", "Write it like `API_TOKEN`.")
]
HostName = Annotated[
    str, matching(r"[^\s/]+", "a host", "Write only the name, as in `api.example.com`.")
]
Regex = Annotated[Words, AfterValidator(_regex)]
Url = Annotated[str, AfterValidator(_url)]
Moment = Annotated[datetime, BeforeValidator(_moment)]
"""A date and time. Without an offset, it is in the trigger's time zone."""
