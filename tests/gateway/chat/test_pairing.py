"""A stranger gets a code and nothing else, and a paired person no more than they were given."""

import asyncio
import re
from datetime import timedelta

from perdure.channels.chat.base import InboundMessage
from perdure.channels.chat.services import named
from perdure.core.ids import short
from perdure.gateway.chat.inbound_queue import InboundQueue
from perdure.store import pairings, received
from perdure.store.tables.pairings import PairingRequestRow
from tests.support.conversations import converse, reached
from tests.support.model_server import Gate, call
from tests.support.waiting import eventually

JOB = {"name": "tidy", "outcome": "It is tidy.", "instructions": "Tidy.", "cron": "0 9 1 1 *"}
LEAST = {"read_file", "write_file", "patch", "search_files", "todo", "clarify", "delegate_task"}
LEAST |= {"send_file", "remind", "list_jobs", "change_job"}


def tools_in(request):
    return {*request.tools} - {"read_output"}


async def test_a_stranger_gets_one_code_and_then_least_authority(bot, rig, user, model):
    def cli(*args, name="owner", **options):
        return asyncio.to_thread(user.cli, "pairing", *args, name=name, **options)

    rig.say("ann", "In a group.", group=True, mention=True)
    for text in ("Hello.", "/help", "Hello?"):
        rig.say("ann", text)
    await bot.idle()
    [told] = rig.posted()
    code = re.search(r"approve (\w+)", told.text)[1]
    assert told.address == rig.direct("ann") and model.requests == []
    assert code in (await cli("list")).out

    assert "Only the owner" in (await cli("approve", code, name="ann", code=2)).err
    assert "Did you mean" in (await cli("approve", code, "--tools", "termnal", code=2)).err
    assert "telegram:1001, in the profile" in (await cli("approve", code.lower())).out
    assert "works once" in (await cli("approve", code, code=2)).err

    await bot.ask("ann", "Hello again.")
    [paired] = await bot.client.pairings.all()
    assert tools_in(model.requests[0]) == {*LEAST, "memory", "session_search"}
    assert paired.workspace in model.requests[0].system and "Hello?" not in model.requests[0].text
    assert '"revoked"' in (await cli("revoke", "telegram:1001", "--json")).out
    await bot.ask("ann", "Still there?", "not paired")


def test_codes_are_limited_for_each_sender_and_overall_and_expire(store):
    def pairing_request(account, key):
        return store.write_now(pairings.pairing_request, "slack", account, "A name", "D1", key)

    def age(field, by):
        def change(db):
            row = db.get_one(PairingRequestRow, ("slack", "ann"))
            setattr(row, field, getattr(row, field) - by)

        store.write_now(change)

    code = pairing_request("ann", "1")
    assert (pairing_request("ann", "1"), pairing_request("ann", "2")) == (code, None)
    age("told_at", pairings.RESEND_CODE_AFTER)
    assert pairing_request("ann", "3") == code
    others = [pairing_request(f"other-{n}", "1") for n in range(pairings.MOST_REQUESTS)]
    assert all(others[:-1]) and others[-1] is None

    age("expires_at", timedelta(hours=1))
    assert store.write_now(pairings.take_pairing_request, code) is None
    assert pairing_request("ann", "4") not in (None, code)


async def test_a_sender_who_is_not_proven_is_neither_obeyed_nor_answered(bot, rig):
    await bot.pair("ann")
    await bot.idle()
    await bot.stop()
    async with asyncio.TaskGroup() as tasks:
        reception = InboundQueue(bot.client, named("telegram").open(bot.settings), tasks)
        for person, is_proven in (("ann", False), ("bob", False), ("ann", True)):
            who = rig.direct(person), rig.account(person), person
            await reception.put(InboundMessage("1", *who, str(is_proven), is_proven=is_proven))

    [kept] = await bot.store.read(received.unhandled, "telegram")
    assert kept.body["text"] == "True"


async def test_one_person_pairs_two_accounts_and_one_is_revoked_in_mid_turn(bot, rig, model):
    gate = Gate()
    write = call("write_file", path="late.txt", content="Late.").held(gate)
    converse(model, {"Schedule.": [call("schedule", **JOB)], "Write.": [write]})
    ann = await bot.pair("ann", tools=["schedule"], workspace=bot.user.work)
    await bot.pair("phone", principal=ann.principal)
    await bot.ask("ann", "/memory add Likes tea.", "Noted")
    rig.press("ann", await bot.ask("ann", "Schedule.", "needs your approval"), "Approve")
    await bot.hear("Re: Schedule.")
    rig.say("ann", "Write.")
    await reached(gate)

    revoked = await bot.client.pairings.revoke(short(ann.paired.id))
    gate.release()

    [turn] = revoked.cancelled
    await ann.wake(turn)
    assert (await ann.runs.wait(turn)).status == "cancelled"
    assert not (bot.user.work / "late.txt").exists()
    assert revoked.paused == ["tidy"] and (await ann.schedules.get("tidy")).paused
    await ann.schedules.delete("tidy")
    await bot.ask("phone", "Hello.")
    assert "Likes tea." in model.requests[-1].system
    assert "schedule" not in tools_in(model.requests[-1])


async def test_in_a_shared_chat_neither_can_resume_search_approve_or_spend_as_the_other(
    bot, rig, model
):
    def in_group(person, text, words=None):
        return bot.ask(person, text, words, group=True, mention=True)

    bot.configure(chat={"authority": {"ask": "write_file"}})
    search = call("session_search", query="Porto")
    write = call("write_file", path="a.txt", content="A")
    converse(model, {"Search.": [search], "Write.": [write]})
    ann, bob = await bot.pair("ann", tools=["skills"]), await bot.pair("bob")
    await ann.memory.add("Her door code is 4711.")
    await bot.ask("ann", "I move to Porto.")
    [private] = await ann.sessions.newest(5)

    rig.say("ann", "Among ourselves.", group=True)
    card = await in_group("ann", "Write.", "needs your approval")
    seen = model.requests[-1]
    assert tools_in(seen) == LEAST
    assert not re.search("4711|Porto|ourselves", seen.system + seen.text)
    [shared] = [each for each in await ann.sessions.newest(5) if each.id != private.id]
    [approval] = await ann.approvals.pending()
    spent = (await ann.conversations.session_status(shared.id)).usage

    rig.press("bob", card, "Approve")
    await bot.hear("not yours")
    await in_group("bob", f"/approve {short(approval.id)}", "not yours")
    await in_group("bob", f"/resume {short(shared.id)}", "no session")
    await in_group("bob", "/stop", "nothing to stop")
    await in_group("bob", "Search.")
    await bot.ask("bob", "Search.")
    assert "I move" not in "".join(r.text for r in model.requests[-4:])
    assert await ann.approvals.pending() == [approval]
    assert (await ann.conversations.session_status(shared.id)).usage == spent
    assert len(await bob.sessions.newest(5)) == 2

    await in_group("ann", "/memory", "Others can read")
    await in_group("ann", "/resume", "no other session")
    await in_group("ann", f"/resume {short(private.id)}", "cannot be opened")
    rig.press("ann", card, "Approve")
    await bot.hear("Re: Write.")

    # Or what it recalled in the terminal would be there when the chat goes on.
    await ann.conversations.wait(await ann.conversations.send(shared.id, "From the terminal."))
    assert not {"memory", "session_search", "skill_view"} & tools_in(model.requests[-1])


async def test_a_thread_needs_one_mention_from_each_person(bot, rig, model):
    await bot.pair("ann")
    await bot.pair("bob")
    thread = rig.new_thread()
    answer = await bot.ask("ann", "First.", thread=thread, mention=True)
    rig.say("bob", "Aside.", thread=thread)
    await bot.ask("ann", "Second.", thread=thread)
    assert answer.address.thread == thread and "First." in model.requests[-1].text
    await bot.ask("bob", "Mine.", reply_to=answer)
    await eventually(lambda: len(model.requests) == 3)
    before, quote = model.requests[-1].text.split('<data name="quoted message">')
    assert not re.search("First|Aside|Second", before + quote.replace(answer.text, "", 1))
