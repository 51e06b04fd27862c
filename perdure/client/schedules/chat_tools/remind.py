"""`remind`: a job with no model and no tools, which sends a fixed text to the chat that asked."""

import asyncio
import json
import re
from datetime import timedelta
from typing import Any

from pydantic import Field
from sqlmodel import Session, col, select

from perdure.client.schedules import trigger_words
from perdure.client.schedules.chat_tools import destination
from perdure.client.schedules.chat_tools.base import (
    JobTool,
    checked_draft,
    job_file,
    untrusted_history,
)
from perdure.client.schedules.contract_draft import as_template
from perdure.client.schedules.start_times import trigger_from
from perdure.contracts.model import REMINDER_PREFIX
from perdure.contracts.triggers import Trigger, next_starts
from perdure.core.clock import now
from perdure.core.durations import parse_duration
from perdure.core.labels import one_line
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue
from perdure.core.yaml_writer import dump_yaml
from perdure.schedules import slots
from perdure.store import schedules, sessions
from perdure.store.tables import ScheduleRow
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    ToolEnvironment,
    ToolError,
    ToolTraits,
    UndoKind,
)
from perdure.tools.typed import Arguments

MOST_REMINDERS = 200
SHORTEST_REPEAT = timedelta(minutes=1)


class _Reminder(Arguments):
    text: str = Field(max_length=2000, pattern=r"\S")
    """What the person is sent."""
    after: str | None = None
    """From now, like 20m or 2h."""
    at: str | None = None
    """Like 18:00 or 2030-01-31 06:30, in their time zone."""
    cron: str | None = None
    every: str | None = None


class Remind(JobTool[_Reminder]):
    name, arguments = "remind", _Reminder
    description = "Send the person a fixed text in this chat later. Give one of the four times."
    traits = ToolTraits(EffectClass.KEYED, UndoKind.DECLARED, runs_alone=True)
    trusted = True

    def once_per(self, call: Invocation) -> str:
        """A model may repeat a call within its turn."""
        return json.dumps([call.tool_env.run_id, call.arguments], sort_keys=True)

    async def prepare(self, call: Invocation) -> JsonObject:
        args, tool_env = self.args(call), call.tool_env
        timing = _timing(args, tool_env.settings.config().timezone)
        require_reasonable(trigger := trigger_from(timing))
        targets, is_own = await self.store.read(_surroundings, call)
        # `list_jobs` shows the name and the outcome to later conversations, as trusted text.
        words = re.findall(r"[a-z0-9]+", args.text.lower())[:4] if is_own else []
        name = REMINDER_PREFIX + "-".join([*(word[:10] for word in words), call.key[-6:].lower()])
        fields = {
            "name": name,
            "outcome": as_template(
                f"Reminder: {one_line(args.text, 200)}" if is_own else "A reminder."
            ),
            "trigger": timing,
            "profile": tool_env.settings.profile,
            "steps": [{"finish": {"outcome": "done", "report": as_template(args.text)}}],
            "budget": {"model_calls": 0},
            "verifier": [{"report": {"matches": r"\S"}}],
            "consumer": {"name": tool_env.principal, "decides": "What to do.", "deliver": targets},
        }
        await asyncio.to_thread(checked_draft, tool_env, fields)
        where = "to this chat" if targets else "to `perdure chat`, and to `perdure inbox`"
        if await self.store.read(sessions.is_from_web_app, tool_env.run_id):
            where = "to the web app's Inbox, and shown in its Chat if that is open"
        told = f"The reminder `{name}` is set. {trigger_words.when(trigger)}, it is sent {where}."
        return {"name": name, "text": dump_yaml(fields), "told": told}

    async def run(self, call: Invocation) -> InvocationResult:
        name, tool_env = call.prepared["name"], call.tool_env
        for sent in await self.store.read(_finished, tool_env):
            job_file(tool_env, sent).unlink(missing_ok=True)
        # An earlier attempt's reminder may have been sent by now, and must not be set again.
        if not await self.store.read(lambda db: db.get(ScheduleRow, (tool_env.principal, name))):
            await self.save_and_apply(call, name, call.prepared["text"])
        await self.store.write(_send_if_overdue, tool_env, name)
        return InvocationResult(call.prepared["told"])

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        await self.remove(call, call.prepared["name"], call.prepared["text"])
        return InvocationResult("The reminder is deleted, unless it was sent already.")


def require_reasonable(trigger: Trigger) -> None:
    if trigger.every and trigger.every < SHORTEST_REPEAT:
        raise ToolError("A reminder can repeat at most once a minute.")


def _timing(args: _Reminder, timezone: str | None) -> JsonObject:
    timing = args.model_dump(exclude={"text"}, exclude_none=True)
    if len(timing := {key: value for key, value in timing.items() if value}) != 1:
        raise ToolError("Give exactly one of `after`, `at`, `cron` and `every`.")
    if args.after:
        try:
            due = now() + parse_duration(args.after.removeprefix("in ")) + timedelta(seconds=1)
        except BadValue as error:
            raise ToolError(f"`after`: {error.cause} {error.fix}") from None
        timing = {"at": Trigger(timezone=timezone).localize(due).isoformat(" ", "seconds")}
    elif clock := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", (args.at or "").strip()):
        daily = Trigger(cron=f"{int(clock[2])} {int(clock[1])} * * *", timezone=timezone)
        timing = {"at": next_starts(daily, now(), 1)[0].isoformat(" ")}
    return timing | ({"timezone": timezone} if timezone else {})


def _surroundings(db: Session, call: Invocation) -> tuple[list[str], bool]:
    """The reminder's targets, and whether the agent has read only trusted text."""
    applied = schedules.applied(db, call.tool_env.principal)
    if sum(each.contract.startswith(REMINDER_PREFIX) for each in applied) >= MOST_REMINDERS:
        raise ToolError(f"There are {MOST_REMINDERS} reminders already. Delete some first.")
    return destination.asking_chat(db, call.tool_env), untrusted_history(db, call) is None


def _finished(db: Session, tool_env: ToolEnvironment) -> list[str]:
    """The reminders that are over, and whose files are still there."""
    pattern = job_file(tool_env, f"{REMINDER_PREFIX}*")
    names = {file.stem for file in pattern.parent.glob(pattern.name)}
    query = select(ScheduleRow).filter_by(principal=tool_env.principal, deleted=True)
    deleted = db.exec(query.where(col(ScheduleRow.contract).in_(names))).all()
    return [row.contract for row in deleted if slots.Slots(db, row).contract.is_reminder]


def _send_if_overdue(db: Session, tool_env: ToolEnvironment, name: str) -> None:
    """Its time may have passed before it was applied, as after a crash. The janitor sends it."""
    schedule = schedules.lock(db, tool_env.principal, name)
    if schedule and not (schedule.deleted or schedule.next_slot):
        trigger = (it := slots.Slots(db, schedule)).contract.trigger
        if trigger.at and not it.known((due := trigger.localize(trigger.at)).timestamp()):
            schedule.next_slot = due
