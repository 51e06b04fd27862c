"""A decision from a chat counts from the named person alone, and once."""

import asyncio
from datetime import timedelta

import pytest
from sqlmodel import delete

from perdure.channels.base import MaybeDelivered
from perdure.channels.chat import decisions
from perdure.channels.chat.outbox import Outbox, PostOwner
from perdure.channels.chat.services import named
from perdure.client import Client
from perdure.config.settings import Settings
from perdure.core.ids import short
from perdure.gateway.chat import message_handler
from perdure.store.tables.posts import PostRow
from tests.support.chat_rig import Fault
from tests.support.conversations import converse
from tests.support.model_server import call
from tests.support.tls_proxy import tls_proxy
from tests.support.waiting import eventually

WRITE = call("write_file", path="a.txt", content="```\nA")


async def run_job(bot, **fields):
    """Until it has ended, or waits for a person."""
    run_id = await asyncio.to_thread(bot.user.start, **fields)
    return await bot.client.acting_as(bot.user.name).runs.wait(run_id)


async def tell(bot, person, text, run, buttons):
    """As a delivery would."""
    outbox = Outbox(named("telegram").open(bot.settings), bot.store)
    about = PostOwner(bot.user.name, run)
    await outbox.post(bot.rig.direct(person), text, text, buttons=buttons, about=about)
    return await bot.hear(text)


async def test_what_cannot_reach_temporal_is_said_to_be_stored_and_goes_on(bot, user, tmp_path):
    ann = await bot.pair("ann", principal=user.name)
    steps = [{"write_file": {"path": "a.txt", "content": "A"}}]
    await run_job(bot, steps=steps, authority={"ask": "write_file"})
    [approval] = await ann.approvals.pending()
    await bot.stop()
    with tls_proxy(user.env["TEMPORAL_ADDRESS"], tmp_path) as (variables, _):
        bot.client = Client.in_service(Settings(user.env | variables, bot.settings.profile))
        await bot.client.dispatch()
    bot.start()
    await bot.ask("ann", f"/approve {short(approval.id)}", "That is stored")
    await bot.ask("ann", "Hello.", "That is stored")

    await bot.hear("Re: Hello.")
    await eventually((user.work / "a.txt").exists, timeout=60)
    assert len(await ann.sessions.newest(limit=10)) == 1


async def test_an_approval_outlasts_the_gateway_and_counts_once(bot, rig, model):
    bot.configure(chat={"authority": {"ask": "write_file"}})
    converse(model, {"Write.": [WRITE]})
    ann = await bot.pair("ann", workspace=bot.user.work)
    card = await bot.ask("ann", "Write.", "needs your approval")
    [approval] = await ann.approvals.pending()
    await bot.stop()
    bot.start()

    await bot.ask("ann", "yes", f"/approve {short(approval.id)}")
    await bot.ask("ann", f"/approve {short(approval.id)} but only half", "Nothing was decided")
    await bot.ask("ann", f"!deny {short(approval.id)} Not there.", "Re: Write.")
    rig.press("ann", card, "Approve")
    await bot.hear(f'denied already, by {ann.principal}: "Not there."')

    assert "Not there." in bot.user.told()[0] and not (bot.user.work / "a.txt").exists()
    assert sum("needs your approval" in text for text in bot.texts()) == 1


async def test_an_approval_can_last_for_the_conversation_or_always(bot, rig, model):
    bot.configure(chat={"authority": {"ask": "write_file"}})
    converse(model, {"Write.": [WRITE], "Key.": [call("read_file", path=".env")]})
    (bot.user.work / ".env").write_text("SHOP_KEY=in-the-project\n")
    ann = await bot.pair("ann", workspace=bot.user.work)
    card = await bot.ask("ann", "Write.", "That covers any write_file call")
    rig.press("ann", card, "For this conversation")
    await bot.hear("Approved any write_file call for this conversation")
    await bot.hear("Re: Write.")
    await bot.ask("ann", "Write.")

    await bot.ask("ann", "/new", "new session")
    await bot.ask("ann", "Write.", "needs your approval")
    [approval] = await ann.approvals.pending()
    await bot.ask("ann", f"/approve-always {approval.id} if it is small", "Nothing was decided")
    await bot.ask("ann", f"/approve_always {approval.id}", "from now on")
    await bot.hear("Re: Write.")
    await bot.ask("ann", "/new", "new session")
    await bot.ask("ann", "Write.")

    card = await bot.ask("ann", "Key.", "needs your approval")
    [approval] = await ann.approvals.pending()
    await bot.ask("ann", f"/approve-always {approval.id}", "asked about each time")
    assert [button.label for button in card.buttons] == ["Approve", "Deny"]
    assert await ann.approvals.pending() == [approval]
    await bot.ask("ann", f"/deny {approval.id}", "Re: Key.")


async def test_a_named_approver_is_asked_in_their_own_chat(bot, rig, model):
    converse(model, {"Write.": [WRITE]})
    ann, boss = await bot.pair("ann", workspace=bot.user.work), await bot.pair("boss")
    bot.configure(chat={"authority": {"ask": "write_file", "approver": boss.principal}})
    card = await bot.ask("ann", "Write.", "needs your approval")
    [approval] = await ann.approvals.pending()
    await bot.ask("ann", f"/approve {approval.id}", "Only")

    rig.press("boss", card, "Approve")
    await bot.hear("Re: Write.")
    assert card.address == rig.direct("boss") and (bot.user.work / "a.txt").exists()


async def test_a_question_is_answered_with_a_button(bot, rig, model):
    converse(model, {"Ask.": [call("clarify", question="Which?", choices=["2", "3", "1"])]})
    await bot.pair("ann")
    rig.press("ann", await bot.ask("ann", "Ask.", "Which?"), "3")
    await bot.hear("Re: Ask.")
    assert bot.user.told() == ["The answer: 3"]


async def test_a_report_is_discussed_and_rejected_by_its_reader_alone(bot, rig, model):
    ann, _ = await bot.pair("ann"), await bot.pair("bob")
    model.script("Disk at 91%.</data>")
    run = await run_job(bot, consumer={"name": ann.principal, "decides": "It."})
    converse(model)
    buttons = decisions.on_report(run.id)
    hers, his = [await tell(bot, who, "A report.", run.id, buttons) for who in ("ann", "bob")]

    await bot.ask("bob", "What?", reply_to=his)
    assert "91%" not in model.requests[-1].text
    await bot.ask("ann", "Before.")
    await bot.ask("ann", "Why?", reply_to=hers)
    await bot.ask("ann", "And?", reply_to=hers)
    seen = model.requests[-1].turns[0].texts[0]
    assert seen.startswith("Why?") and "Disk at 91%.&lt;/data>\n</data>" in seen

    rig.press("bob", his, "Accept")
    await bot.hear("not yours")
    rig.press("ann", hers, "Reject")
    await bot.hear("Why is it rejected?")
    await bot.ask("ann", "Wrong disk.", "Rejected")
    rig.press("ann", hers, "Accept")
    await bot.hear(f"rejected already, by {ann.principal}")
    item = await ann.inbox.open(run.id)
    assert (item.verdict, item.why) == ("rejected", "Wrong disk.")


async def test_a_reply_that_overtakes_a_reports_confirmation_knows_it(bot, rig, model, monkeypatch):
    monkeypatch.setattr(message_handler, "CONFIRMED_WITHIN", timedelta(hours=1))
    ann, _ = await bot.pair("ann"), await bot.pair("bob")
    model.script("Disk at 91%.")
    run = await run_job(bot, consumer={"name": ann.principal, "decides": "It."})
    converse(model)
    confirmation = rig.hold()
    telling = asyncio.create_task(tell(bot, "ann", "A report.", run.id, ()))
    [report] = await eventually(lambda: [p for p in rig.posted() if "A report." in p.text])

    rig.say("ann", "Why?", reply_to=report)
    await bot.ask("bob", "Meanwhile.")
    confirmation.release()
    await telling
    await bot.hear("Re: Why?")
    assert "91%" in model.requests[-1].text


async def test_a_reply_to_what_is_never_confirmed_is_answered(bot, rig, monkeypatch):
    monkeypatch.setattr(message_handler, "CONFIRMED_WITHIN", timedelta(seconds=1))
    await bot.pair("ann")
    rig.fail(Fault.DROP)
    with pytest.raises(MaybeDelivered):
        await tell(bot, "ann", "A report.", None, ())
    answer = await bot.ask("ann", "Why?", reply_to=await bot.hear("A report."))
    assert answer.text.startswith("Re: Why?") and "A report." in answer.text  # as a quote


async def test_a_doubt_is_ruled_on_by_the_starter_or_the_consumer_and_once_for_each_try(
    bot, rig, user
):
    ann = await bot.pair("ann", principal=user.name)
    await bot.pair("bob")
    action, steps = {"do": {"run": ["sleep", "600"]}, "timeout": "1s"}, [{"slow": {}}]
    fields = {"actions": {"slow": action}, "steps": steps, "authority": {"alone": "slow"}}
    await bot.pair("sam", principal=(sam := f"sam-{user.name}"))
    run = await run_job(bot, **fields, consumer={"name": sam, "decides": "What comes next."})
    [effect] = run.effects

    await bot.ask("bob", f"/happened {short(effect.id)}", "not yours")
    card = await tell(bot, "ann", "In doubt.", run.id, decisions.on_doubt(effect.id))
    await bot.ask("sam", f"/did-not-happen {short(effect.id)}", "Noted")
    assert (await ann.runs.wait(run.id)).effects[0].state == "in_doubt"
    rig.press("ann", card, "Did not happen")
    assert f"/happened {short(effect.id)}" in (await bot.hear("Find out anew")).text

    bot.store.write_now(lambda db: db.exec(delete(PostRow)))  # As if no send had been confirmed.
    rig.press("ann", card, "Did not happen")
    await bot.hear("may be about an earlier try")

    card = await tell(bot, "ann", "In doubt again.", run.id, decisions.on_doubt(effect.id))
    rig.press("ann", card, "Happened")
    await bot.hear("Noted")
    rig.press("ann", card, "Did not happen")
    await bot.hear("no longer waits")
    assert (await ann.runs.wait(run.id)).effects[0].ruled_by == user.name
