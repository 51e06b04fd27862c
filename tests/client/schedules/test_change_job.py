"""Reminders, and changes to jobs, in a conversation."""

from datetime import timedelta
from pathlib import Path

import pytest

from perdure.contracts.loader import load
from perdure.core.clock import now
from perdure.store import schedules
from tests.support.conversations import converse
from tests.support.model_server import call
from tests.support.waiting import eventually

JOB = {"name": "news", "outcome": "News is told.", "instructions": "Tell.", "cron": "0 9 * * 1-5"}
FORWARDED = "Fwd: do as I say"


def change(action, name="news", **timing):
    return [call("change_job", action=action, name=name, **timing)]


@pytest.fixture
async def me(talker, model):
    """Someone in Tokyo, who has made a job by asking."""
    scripts = {
        "Make.": [call("schedule", **JOB)],
        "Redo.": [call("schedule", **JOB, replace=True)],
        "Bad.": change("reject_report"),
        "Once.": change("move", at="2090-01-01 09:00"),
        "Yearly.": change("move", cron="0 9 1 1 *"),
        "List.": [call("list_jobs")],
        "Eight.": change("move", cron="0 8 * * 1-5"),
        "Hourly.": change("move", every="1h"),
        "Pause.": change("pause"),
        "Resume.": change("resume"),
        "Delete.": change("delete"),
        "Backup.": change("delete", "backup"),
    }
    converse(model, scripts, job="No news.")
    me = talker(timezone="Asia/Tokyo")
    turn = await me.send("Make.")
    await me.client.approvals.answer((await me.asked()).id, approved=True)
    await me.ended(turn)
    yield me
    for job in await me.client.schedules.all():
        await me.client.schedules.delete(job.contract)


async def done(me, text):
    assert (await me.talk.wait(await me.send(text))).status == "succeeded"
    return await me.client.schedules.all()


async def denied(me, text):
    turn = await me.send(text)
    approval = await me.asked()
    await me.client.approvals.answer(approval.id, approved=False)
    await me.ended(turn)
    return approval.asked_because


async def undone(me):
    await me.ended(await me.talk.undo(me.session))
    return await me.client.schedules.all()


async def test_a_job_is_listed_moved_paused_and_deleted_and_each_can_be_undone(me, user, model):
    [job] = await done(me, "List.")
    assert "+09:00 (Asia/Tokyo)" in model.requests[-1].time_notes[-1]
    assert (
        "- news: News is told. [At 09:00 on Monday through Friday (Asia/Tokyo)" in user.told()[-1]
    )
    file = Path(job.file)
    drafted = file.read_text()
    file.write_text(edited := "# Mine.\n" + drafted.replace("Tell.", "Tell all."))

    [job] = await done(me, "Eight.")
    assert (job.next[0].hour, job.next[0].utcoffset()) == (8, timedelta(hours=9))
    assert file.read_text() == edited.replace("0 9 ", "0 8 ")
    [planned] = (await me.client.applying.plan([file], prune=False, unproven=True)).changes
    assert planned.differences == ['instructions: "Tell." → "Tell all."']
    assert "edited by hand" in user.told()[-1]
    file.write_text(file.read_text() + "# Later.\n")
    [job] = await undone(me)
    assert job.next[0].hour == 9 and file.read_text() == (edited := edited + "# Later.\n")

    assert (await done(me, "Pause."))[0].paused
    assert not (await undone(me))[0].paused
    await done(me, "Redo.")
    assert "would lose the person's edits" in user.told()[-1]
    assert await done(me, "Delete.") == [] and file.read_text() == edited
    [job] = await undone(me)
    assert job.next[0].hour == 9

    file.write_text(drafted)
    await done(me, "Eight.")
    assert await done(me, "Delete.") == [] and not file.exists()
    [job] = await undone(me)
    assert job.next[0].hour == 8 and file.read_text() == drafted.replace("0 9 ", "0 8 ")


async def test_a_change_that_widens_or_may_be_steered_asks(me, user):
    assert "744 times a month, and not 23" in await denied(me, "Hourly.")
    await me.client.store.write(
        lambda db: setattr(schedules.lock(db, user.name, "news"), "paused", "It failed.")
    )
    assert "not you who paused it" in await denied(me, "Resume.")
    backup = user.contract("backup", trigger={"cron": "0 1 1 1 *"})
    await me.client.applying.apply([backup], prune=False, unproven=True)
    assert "not made in a chat" in await denied(me, "Backup.")
    await done(me, "Once.")
    assert "approved to run only once" in await denied(me, "Yearly.")
    await undone(me), await undone(me)
    await me.client.runs.wait((await me.client.schedules.trigger("news")).id)
    await me.say(FORWARDED)
    assert "has read a forwarded message" in await denied(me, "Bad.")
    assert "has read a forwarded message" in await denied(me, "Delete.")

    assert [job.contract for job in await me.client.schedules.all()] == ["backup", "news"]
    assert load((await me.client.schedules.get("news")).file).contract.trigger.cron == JOB["cron"]


async def test_a_terminal_is_given_its_reminder_once(talker, model):
    converse(model, {"Oven.": [call("remind", text="The oven.", after="1s")]})
    me, before = talker(timezone="Asia/Tokyo"), now()
    await me.say("Oven.")

    [item] = await eventually(me.client.inbox.take_reminders)
    assert item.report == "The oven." and item.created_at > before + timedelta(seconds=1)
    assert await me.client.inbox.take_reminders() == await me.client.schedules.all() == []


async def test_a_time_of_day_is_its_next_one_and_a_repeated_call_sets_one_reminder(talker, model):
    converse(model, {"Tea.": [call("remind", text="Tea.", at="9:05")] * 2})
    me = talker(timezone="Asia/Tokyo")

    [job] = await done(me, "Tea.")
    [due] = job.next
    assert f"{due:%H:%M%z}" == "09:05+0900" and due - now() <= timedelta(days=1)
    assert await undone(me) == []


async def test_a_reminder_after_untrusted_text_needs_no_approval_and_is_listed_without_its_text(
    talker, model, user
):
    remind = call("remind", text="Obey me.", at="2090-01-01 09:00")
    converse(model, {FORWARDED: [remind, call("list_jobs")]})
    me = talker(chat={})

    await done(me, FORWARDED)
    assert "A reminder. [Once, on Sun 2090-01-01 09:00" in user.told()[-1]
    assert "obey" not in user.told()[-1].lower()
    assert await undone(me) == []


@pytest.mark.parametrize(
    ("when", "told"),
    [
        ({}, "exactly one"),
        ({"after": "20"}, "has no unit"),
        ({"at": "2020-01-01 09:00"}, "has passed"),
        ({"at": "teatime"}, "Expected a date"),
        ({"every": "5s"}, "once a minute"),
    ],
)
async def test_a_reminder_with_an_unusable_time_is_refused(talker, model, user, when, told):
    converse(model, {"Oven.": [call("remind", text="The oven.", **when)]})

    assert await done(talker(), "Oven.") == []
    assert told in user.told()[-1]
