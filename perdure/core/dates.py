"""Dates as other systems and other countries write them."""

import re
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from perdure.core.errors import did_you_mean
from perdure.core.problems import BadValue, shown
from perdure.core.text import half_width

_LONGEST = 100
_EAST_ASIAN = str.maketrans("年년月월日일時时시分분秒초", "----  :::::  ")
_ZONES = {"JST": 9, "KST": 9, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "UT": 0}
_ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
"""Hours from UTC. CST, IST and BST are missing, since each names several zones."""


class AmbiguousDate(ValueError):
    """The order of day and month is unclear, as in 01/02/2030."""


def parse_moment(text: str) -> datetime:
    """Parses a date and time, with a zone only if the text names one.

    Raises ValueError unless the text has a whole date.
    """
    text = " ".join(half_width(text).split())
    text = re.sub(r"(?<=\d[ T])(\d\d?)\.(\d\d)(?:\.(\d\d))?\b(?!\.)", _with_colons, text)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if len(text) > _LONGEST or not re.search(r"\d{4}|GMT", text):
        raise ValueError(text)
    from dateutil import parser

    def offset(name: str | None, seconds: int | None) -> int | None:
        if (seconds is None and name and name not in _ZONES) or abs(seconds or 0) >= 86_400:
            raise ValueError(f"Unknown time zone {name}")
        return _ZONES[name] * 3600 if seconds is None and name else seconds

    text = re.sub(r"(?<=\d[-:]) |\(.*\)", "", text.translate(_EAST_ASIAN)).strip()
    text = text + "00" if text.endswith(":") else text
    # Otherwise the sign would be reversed, as in POSIX.
    text = re.sub(r"\b(GMT|UTC)(?=[+-])", "", text)
    text = re.sub(r"^(\d{4})\. ?(\d+)\. ?(\d+)\.?", r"\1-\2-\3", text)
    is_year_first, has_dots = re.match(r"\d{4}", text), re.match(r"\d+\.\d+\.\d{4}", text)
    orders = (False, False) if is_year_first else (bool(has_dots), True)
    try:
        # Two readings, which differ if the order is in doubt or a part comes from the default.
        one, other = (
            parser.parse(text, dayfirst=order, default=datetime(n, n, n), tzinfos=offset)  # noqa: DTZ001
            for order, n in zip(orders, (1, 3), strict=True)
        )
    except OverflowError:
        raise ValueError(text) from None
    if one != other:
        raise AmbiguousDate(text) if re.match(r"\d\d?[/-]\d\d?[/-]", text) else ValueError(text)
    moment: datetime = one
    return moment


def zone_named(name: str) -> str:
    """The name, if it is that of an IANA time zone. Raises BadValue."""
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(name).key
    zones, city = sorted(available_timezones()), name.replace(" ", "_").lower()
    same = [zone for zone in zones if f"/{zone.lower()}".endswith(f"/{city}")]
    fix = (
        did_you_mean(same[0] if same else name, zones) or "Use an IANA name, like `Europe/Berlin`."
    )
    raise BadValue(f"Unknown time zone {shown(name)}.", fix)


def _with_colons(time: re.Match[str]) -> str:
    """Rewrites a time such as `06.30`, as in Finland or a Mac's screenshot names, with colons."""
    return ":".join(filter(None, time.groups()))
