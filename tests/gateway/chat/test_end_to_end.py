"""All that a person does, on the services that the other tests of the gateway leave out."""

import asyncio

import pytest

from perdure.channels.chat.base import ChatAddress
from tests.support.conversations import converse
from tests.support.discord_server import DiscordServer
from tests.support.model_server import call
from tests.support.slack_server import SlackServer


def fire_a_job(user, profile, consumer):
    """Returns the id of its run."""
    path = user.contract(consumer=consumer, trigger={"cron": "0 9 1 1 *"})
    user.cli("--profile", profile, "apply", path, "--unproven")
    try:
        return user.wait(user.json("--profile", profile, "schedules", "trigger", "job")["id"])["id"]
    finally:
        user.cli("--profile", profile, "schedules", "delete", "job")


@pytest.mark.parametrize("rig", [SlackServer, DiscordServer], indirect=True)
async def test_from_pairing_to_a_rejected_report_in_a_thread(bot, rig, model):
    await bot.connected()
    bot.configure(chat={"authority": {"ask": "write_file"}})
    converse(model, {"Write.": [call("write_file", path="a.txt", content="A")]})
    ann, _ = await bot.pair("ann", workspace=bot.user.work), await bot.pair("bob")
    rig.say_automatically("Beep.")
    assert (await bot.ask("ann", "First.")).address == rig.direct("ann")
    back = (await bot.ask("ann", "!new", "new session")).text.partition("To go back: ")[2]
    await bot.ask("ann", "Second.")
    assert "First." not in model.requests[-1].text
    await bot.ask("ann", back, "again")

    thread = rig.new_thread()
    there = ChatAddress(rig.group.chat, thread) if rig.name == "slack" else ChatAddress(thread)
    card = await bot.ask("ann", "Write.", "needs your approval", thread=thread, mention=True)
    assert card.address == there and "First." not in model.requests[-1].text
    rig.press("bob", card, "Approve")
    await bot.hear("not yours")
    assert not (bot.user.work / "a.txt").exists()
    rig.say("bob", "Aside.", thread=thread)
    rig.press("ann", card, "Approve")
    assert (await bot.hear("Re: Write.")).address == there
    assert (bot.user.work / "a.txt").read_text() == "A"

    target = f"{rig.name}:" + "/".join(filter(None, [there.chat, there.thread]))
    consumer = {"name": ann.principal, "decides": "It.", "deliver": target}
    model.script("The disk is 91% full, @everyone.")
    run_id = await asyncio.to_thread(fire_a_job, bot.user, bot.settings.profile, consumer)
    report = await bot.hear("91%")
    assert report.address == there
    rig.press("ann", report, "Reject")
    await bot.ask("ann", "Wrong disk.", "Rejected", reply_to=await bot.hear("Why is it rejected?"))
    item = await ann.inbox.open(run_id)
    assert (item.verdict, item.why) == ("rejected", "Wrong disk.")

    assert not any(word in each.text for each in model.requests for word in ("Beep", "Aside"))
    assert sum("Re: Write." in text for text in bot.texts()) == 1
    assert not any(each.notifies for each in rig.posted()) and not rig.spinning
