"""Reads the answer to "when?": a time of day, an interval or a cron line."""

import re

from perdure.client.schedules.start_times import STARTS, trigger_from
from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.core.problems import shown
from perdure.tools.base import ToolError

FORMS = "a time such as 07:30, an interval such as 2h, or a cron line"


def timing_from(typed: str, cron: str | None) -> JsonObject:
    """A value for each kind of start. A time of day keeps the days of `cron`. Raises UsageError."""
    text = typed.strip().lower()
    if clock := re.fullmatch(r"(?:at )?([0-9]{1,2}):([0-9]{2})", text):
        days = (cron or "").split()[2:] or ["*"] * 3
        start = {"cron": " ".join([str(int(clock[2])), str(int(clock[1])), *days])}
    elif text.startswith("@") or len(text.split()) == 5:
        start = {"cron": text}
    elif interval := re.fullmatch(r"(?:every )?([0-9].*)", text):
        start = {"every": interval[1]}
    else:
        raise UsageError(f"{shown(typed)} does not say when.", f"Give {FORMS}.")
    try:
        trigger_from(start)
    except ToolError as error:
        raise UsageError(str(error)) from None
    return dict.fromkeys(STARTS) | start
