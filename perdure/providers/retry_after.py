"""Reads how long to wait before a retry, from an error's headers or its body."""

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_AMOUNT = re.compile(r"(\d{1,9}(?:\.\d{1,12})?) ?(ms|s|m|h)")
_DURATION = rf"((?:{_AMOUNT.pattern})+)"
_FIELD = re.compile(rf'"retryDelay": ?"{_DURATION}"')
"""Matches the delay in Google's `RetryInfo`."""
_SENTENCE = re.compile(rf"(?:[Tt]ry again|[Rr]etry) (?:in|after) {_DURATION}")
_RESET_TIME = re.compile(r'"X-RateLimit-Reset": ?"?(\d{13})\b', re.IGNORECASE)
"""Matches OpenRouter's reset time, in milliseconds since 1970."""


def retry_after(headers: Mapping[str, str], error_text: str = "") -> float | None:
    """The seconds to wait. `error_text` is the error's message, and its other fields as JSON."""
    waits = _standard_header(headers), _in_body(error_text), _limit_headers(headers)
    return next((max(0.0, wait) for wait in waits if wait is not None), None)


def _standard_header(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / per_second
        except ValueError:
            continue
        if math.isfinite(seconds):
            return seconds
    try:
        when = parsedate_to_datetime(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    return (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds()


def _in_body(error_text: str) -> float | None:
    # Google rounds the field down to a second, and gives the exact time in the sentence.
    if found := [_seconds(m[1]) for each in (_FIELD, _SENTENCE) if (m := each.search(error_text))]:
        return max(found)
    reset = _RESET_TIME.search(error_text)
    return int(reset[1]) / 1000 - time.time() if reset else None


def _limit_headers(headers: Mapping[str, str]) -> float | None:
    """The wait until a used-up limit resets.

    OpenAI and Groq send these headers with every answer.
    """
    resets = (
        headers.get(f"x-ratelimit-reset-{limit}", "")
        for limit in ("requests", "tokens")
        if headers.get(f"x-ratelimit-remaining-{limit}") == "0"
    )
    return max(map(_seconds, resets), default=0) or None


def _seconds(duration: str) -> float:
    """The seconds in a duration such as `7m12.5s`."""
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _AMOUNT.findall(duration))
