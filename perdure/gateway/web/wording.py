"""Formats states, times and amounts for the pages."""

import re
from datetime import datetime

from perdure.core.clock import seconds_until
from perdure.core.money import adding_up
from perdure.core.problems import counted

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))
_STATES = {"compensated": "undone", "compensation_failed": "undo failed", "discarded": "dropped"}
_COMMANDS = re.compile(r"For more: perdure runs show \w+$|,? with `perdure effects resolve \w+`")
_TONES = {
    "good": "succeeded done delivered accepted approved used keep answered",
    "wait": "waiting awaiting_approval in_doubt may_have_been_sent pending shrink undone_in_part",
    "bad": "failed denied rejected compensation_failed stop undo_failed",
}


def state(value: str) -> str:
    return _STATES.get(value, value).replace("_", " ").capitalize()


def tone(value: str) -> str:
    return next((name for name, values in _TONES.items() if value in values.split()), "quiet")


def notice(text: str) -> str:
    """Without the commands for what the run's page shows or offers."""
    return _COMMANDS.sub("", text).rstrip()


def dollars(usd: float) -> str:
    return adding_up([usd])[1]


def moment(value: datetime) -> str:
    local = value.astimezone()
    return f"{local.day} {local:%b %Y, %H:%M %Z}"


def from_now(value: datetime) -> str:
    """A relative time, since the reader's time zone is not known."""
    seconds = seconds_until(value)
    for unit, size in _UNITS:
        if abs(seconds) >= size:
            span = counted(round(abs(seconds) / size), unit)
            return f"in {span}" if seconds > 0 else f"{span} ago"
    return "within a minute" if seconds > 0 else "just now"
