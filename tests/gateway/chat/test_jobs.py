"""A job that is asked for in a chat reports to that chat."""

import pytest

from perdure.core.ids import short
from perdure.core.states import Verdict
from perdure.store.tables.pairings import PairingRow
from tests.support.conversations import converse
from tests.support.discord_server import DiscordServer
from tests.support.model_server import call
from tests.support.slack_server import SlackServer
from tests.support.telegram_server import TelegramServer
from tests.support.waiting import eventually


@pytest.mark.parametrize("rig", [TelegramServer, SlackServer, DiscordServer], indirect=True)
async def test_a_guests_reminder_comes_back_with_no_approval_and_no_model_call(bot, rig, model):
    converse(model, {"Oven.": [call("remind", text="The {oven}!", after="2s"), "Will do."]})
    await bot.connected()
    ann = await bot.pair("ann", profile=bot.settings.profile)
    for _ in range(2):
        answer = await bot.ask("ann", "Oven.", "Will do.")
    asked = len(model.requests)

    for _ in range(2):
        posted = await bot.hear("The {oven}!")
        assert posted.text.replace("*", "").split() == ["Reminder", "The", "{oven}!"]
        assert posted.address == answer.address and not posted.buttons
    assert len(model.requests) == asked
    [note] = model.requests[0].time_notes
    assert note.endswith(f"sent by {ann.principal} from {rig.name}.]")
    assert model.requests[-1].time_notes[0] == note  # So the cached prefix holds.
    await eventually(lambda: _has_none(ann))


async def _has_none(client):
    return not await client.schedules.all() and not await client.inbox.items(limit=9)


async def test_a_reply_to_a_report_is_kept_as_its_rejection(bot, rig, model):
    job = {"name": "digest", "outcome": "A digest.", "instructions": "Sum up.", "cron": "0 9 1 1 *"}
    scripts = {
        "Daily.": [call("schedule", **job), "It is set."],
        "Too long, skip crypto": [call("change_job", action="reject_report", name="digest"), "OK."],
    }
    scripts["In French"] = scripts["Too long, skip crypto"]
    converse(model, scripts, job="Coins went up.")
    ann = await bot.pair("ann", profile=bot.settings.profile, all_tools=True)
    card = await bot.ask("ann", "Daily.", "needs your approval")
    assert "Sends to: This chat" in card.text and "Coins went up." in card.text
    rig.press("ann", card, "Approve")
    await bot.hear("It is set.")

    first = await ann.schedules.trigger("digest")
    report = await bot.hear("Coins went up.")
    await ann.schedules.trigger("digest")
    await bot.hear("Coins went up.")
    await ann.inbox.answer(first.id, Verdict.REJECTED, earlier := "Wrong. " * 400 + "All of it.")
    await bot.ask("ann", "Too long, skip crypto", "OK.", reply_to=report)
    await bot.ask("ann", "In French", "OK.")

    item = await ann.inbox.open(short(first.id))
    assert (item.verdict, item.why) == ("rejected", f"{earlier}\nToo long, skip crypto\nIn French")
    await ann.schedules.trigger("digest")
    await bot.hear("Coins went up.")
    assert f"was rejected: {earlier}\nToo long, skip crypto" in model.requests[-2].text
    await ann.schedules.delete("digest")


async def test_a_group_sees_only_the_jobs_that_report_to_it(bot, rig, model):
    scripts = {
        text: [call("remind", text=text, at="2090-01-01 09:00"), "Set."]
        for text in ("Lawyer.", "Standup.")
    }
    pause = call("change_job", action="pause", name="x")
    converse(model, scripts | {"List.": [call("list_jobs"), pause, "Listed."]})
    ann = await bot.pair("ann", profile=bot.settings.profile)
    await bot.ask("ann", "Lawyer.", "Set.")
    for text, answer in (("Standup.", "Set."), ("List.", "Listed.")):
        await bot.ask("ann", text, answer, group=True, mention=True)

    told = [text.lower() for text in model.requests[-1].tool_results[-2:]]
    assert all("standup" in text and "lawyer" not in text for text in told)
    for job in await ann.acting_as(ann.principal, bot.settings.profile).schedules.all():
        await ann.schedules.delete(job.contract)


async def test_a_report_to_ones_own_account_avoids_the_chat_of_its_pairing(bot, rig, model):
    job = {"name": "a", "outcome": "A.", "instructions": "B.", "cron": "0 9 1 1 *", "to": rig.name}
    converse(model, {"Daily.": [call("schedule", **job)]}, job="Fine.")
    ann = await bot.pair("ann", profile=bot.settings.profile, all_tools=True)
    # As a Matrix room can be, it is now a chat that others have joined.
    await bot.store.write(lambda db: setattr(db.get(PairingRow, ann.paired.id), "chat", "-555"))

    card = await bot.ask("ann", "Daily.", "needs your approval")
    rig.press("ann", card, "Deny")
    await bot.hear("Re: Daily.")
    assert "Sends to: This chat" in card.text
