"""When a timed job starts, in words."""

from datetime import datetime

from cronsim import CronSim

from perdure.contracts.triggers import Trigger
from perdure.core.durations import format_duration


def when(trigger: Trigger) -> str:
    if trigger.cron:
        return f"{CronSim(trigger.cron, datetime.now(trigger.zone)).explain()} ({trigger.zone})"
    if trigger.every:
        return f"Every {format_duration(trigger.every)}"
    if trigger.at:
        return f"Once, on {moment(trigger.localize(trigger.at))}"
    return {"manual": "By hand", "webhook": "On a webhook"}.get(
        trigger.kind, f"After {trigger.after}"
    )


def moment(start: datetime) -> str:
    return f"{start:%a %Y-%m-%d %H:%M %Z}"
