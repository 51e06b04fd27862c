"""Matrix against a real Synapse. What all adapters promise is in tests/channels/conformance."""

import os
import signal

import pytest

from perdure.channels.base import Undelivered
from perdure.channels.chat.outbound import OutboundFile, OutboundMessage
from perdure.channels.chat.services import named
from perdure.integrations.matrix.adapter import NO_ENCRYPTION
from tests.peers import synapse
from tests.peers.chat_scenario import Presence
from tests.peers.matrix_rig import MatrixRig
from tests.support.conversations import converse, latest_message
from tests.support.documents import pdf
from tests.support.images import PNG
from tests.support.inbound_listener import Ear
from tests.support.model_server import Gate, ModelServer, attempts, call, say
from tests.support.waiting import eventually, wait_for

pytestmark = synapse.MARKS

ENCRYPTION = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}


@pytest.fixture
def rig():
    with MatrixRig() as running:
        yield running


@pytest.fixture
def adapter(rig, tmp_path):
    return named("matrix").open(rig.install(tmp_path))


def test_from_pairing_to_a_rejected_report_and_through_a_crash(rig, quick_home):
    with ModelServer() as model:
        agent = Presence(quick_home, model, rig)
        agent.pair()
        agent.ask("Good morning.")
        agent.approve_an_effect()
        agent.reject_a_scheduled_report(f"matrix:{rig.account('ann')}")

        answer, before = "Count: " + "one two three " * 40 + "end.", len(rig.posted())
        held = say(answer).held(Gate(), mid_stream=True)
        converse(model, {"Count.": [attempts(held, answer)]})
        draft = agent.ask("Count.", "Count:")
        assert "end." not in draft.text
        for pid in (agent.gateway_pid(), quick_home.worker_pid()):
            os.kill(pid, signal.SIGKILL)

        wait_for(lambda: rig.posted()[-1].text == answer, timeout=120)
        agent.ask("Still there?")
        assert [each.text for each in rig.posted()[before:]] == [answer, "Re: Still there?"]


def test_a_pdf_is_read_and_a_file_comes_back_once_through_a_crash(rig, quick_home):
    def respond(request):
        message, step = latest_message(request)
        path = message.rpartition(": ")[2].rstrip("]")
        return [call("read_file", path=path), call("send_file", path="a.png"), "Done."][step]

    (quick_home.work / "a.png").write_bytes(PNG)
    with ModelServer() as model:
        agent = Presence(quick_home, model, rig)
        agent.pair()
        model.respond = respond
        gate = rig.hold_file()
        rig.say("ann", "Draw it.", file=OutboundFile("a.pdf", "application/pdf", pdf("Rent")))
        assert gate.reached.wait(120)
        for pid in (agent.gateway_pid(), quick_home.worker_pid()):
            os.kill(pid, signal.SIGKILL)
        gate.release()

        agent.hear("Done.")
        assert model.requests[-1].tool_results[0] == "[Page 1]\nRent"
        assert [each.file.content for each in rig.posted() if each.file] == [PNG]


async def test_history_is_not_answered_but_what_follows_an_invitation_is(rig, adapter):
    ann = rig.person("ann")
    rig.say("ann", "before the first start")
    async with Ear(adapter) as ear:
        room = ann.create_room()
        ann.say(room, "before the invitation")
        ann.call("POST", f"rooms/{room}/invite", user_id=rig.bot.id)
        ann.say(room, "after it")
        await ear.next()
    assert [each.text for each in ear.heard] == ["after it"]
    assert rig.bot.id in ann.members(rig.room("ann"))
    assert not any(rig.bot.token in path or "access_token" in path for path in rig.paths)


async def test_more_messages_than_one_sync_holds_all_arrive_in_order(rig, adapter):
    async with Ear(adapter) as first:
        rig.say("ann", "before")
        await first.next()
    texts = [str(number) for number in range(55)]
    for text in texts:
        rig.say("ann", text)
    async with Ear(adapter, first.cursor) as second:
        await second.next(lambda heard: heard.text == texts[-1])
    assert [each.text for each in second.heard if each.text != "before"] == texts


async def test_a_room_that_a_third_person_could_enter_is_not_direct(rig, adapter):
    ann = rig.person("ann")
    async with Ear(adapter) as ear:
        ann.say(ann.create_room(rig.bot, rig.person("bob")), "Bob is invited")
        ann.say(ann.create_room(rig.bot, preset="public_chat"), "anyone may join")
        assert not (await ear.next()).is_direct and not (await ear.next()).is_direct


async def test_an_edit_is_no_new_message(rig, adapter):
    async with Ear(adapter) as ear:
        relation = {"rel_type": "m.replace", "event_id": rig.say("ann", "tpyo")}
        edit = {"m.relates_to": relation, "m.new_content": {"msgtype": "m.text", "body": "typo"}}
        rig.person("ann").say(rig.room("ann"), "* typo", **edit)
        rig.say("ann", "next")
        await ear.next(lambda heard: heard.text == "next")
    assert [each.text for each in ear.heard] == ["tpyo", "next"]


async def test_a_quote_has_the_text_of_the_latest_edit(rig, adapter):
    async with Ear(adapter) as ear:
        address = await adapter.locate(rig.account("ann"))
        draft = await adapter.send(address, OutboundMessage("One …"), "k")
        await adapter.edit(address, draft, OutboundMessage("One two."))
        rig.say("ann", "Why?", reply_to=rig.posted()[0])
        [quote] = (await ear.next()).quotes
    assert (quote.text, quote.is_from_bot) == ("One two.", True)


async def test_an_encrypted_room_is_told_once_and_gets_no_report(rig, adapter):
    ann = rig.person("ann")
    async with Ear(adapter) as ear:
        room = ann.create_room(rig.bot, initial_state=[ENCRYPTION])
        ann.say(room, "", "m.room.encrypted", ciphertext="AwgA")
        await eventually(rig.posted)
        ann.say(room, "", "m.room.encrypted", ciphertext="AwgB")
        await eventually(lambda: sum("/account_data/" in path for path in rig.paths) == 3)
    assert [each.text for each in rig.posted()] == [NO_ENCRYPTION] and not ear.heard
    assert sum("/send/" in path for path in rig.paths) == 1

    with pytest.raises(Undelivered, match="is encrypted"):
        await adapter.locate(room)
    assert (await adapter.locate(ann.id)).chat != room


async def test_an_alias_is_found_and_the_longest_message_can_be_edited(rig, adapter):
    name = rig.bot.id[1:].partition(":")[0]
    room = rig.bot.create_room(room_alias_name=name)
    address = await adapter.locate(f"#{name}:localhost")
    text = "語" * (adapter.abilities.longest // 6)
    await adapter.edit(
        address, await adapter.send(address, OutboundMessage("…"), "k"), OutboundMessage(text, text)
    )
    assert [(each.address.chat, each.text) for each in rig.posted()] == [(room, text)]
