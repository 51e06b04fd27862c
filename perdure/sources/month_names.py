"""Rewrites a feed's date that names its day and month in another language than English."""

import re
import unicodedata
from functools import cache

_LANGUAGES = "bg ca cs da de el en es fi fr hu id it nb nl pl pt ro ru sk sl sv tr uk"
_MONTHS = "january february march april may june july august september october november december"
_LONGEST = 100
_DATE = re.compile(
    r"(?<!\d)(?P<day>\d\d?)\.? (?:de )?(?P<month>[^\W\d]+)\.?,? (?:de )?(?P<year>\d{4})"
    r"\D*(?P<time>\d\d?[:.]\d\d.*)?$"
)
_ZONES = {"MEZ": "CET", "MESZ": "CEST", "Uhr": ""}


def with_numbers(text: str) -> str:
    """Turns `Di, 03 Mär 2026 10:30 +0100` into `2026-03-03 10:30 +0100`. Raises ValueError."""
    found = _DATE.search(" ".join(text.split())) if len(text) <= _LONGEST else None
    if not (found and (month := _numbers().get(_plain(found["month"])))):
        raise ValueError(text)
    time = " ".join(_ZONES.get(word, word) for word in (found["time"] or "").split())
    return f"{found['year']}-{month:02}-{int(found['day']):02} {time}"


@cache
def _numbers() -> dict[str, int]:
    """The number of each name, unless it means different months in different languages.

    Only dateparser's names are used, since its parser guesses at missing parts and at time zones.
    """
    from dateparser.languages.loader import LocaleDataLoader

    meanings: dict[str, set[int]] = {"mrz": {3}}
    for locale in LocaleDataLoader().get_locales(languages=_LANGUAGES.split()):
        for number, month in enumerate(_MONTHS.split(), 1):
            for name in locale.info[month]:
                meanings.setdefault(_plain(name), set()).add(number)
    return {name: min(numbers) for name, numbers in meanings.items() if len(numbers) == 1}


def _plain(name: str) -> str:
    """The name in lower case, without accents or a full stop."""
    return "".join(filter(str.isalpha, unicodedata.normalize("NFD", name.casefold())))
