"""A paired person's message is stored, handled in order, and answered once."""

import asyncio
from pathlib import Path

import pytest
from sqlmodel import select

from perdure.channels.chat.outbound import OutboundFile
from perdure.client.home import overview
from perdure.core.ids import OWNER, short
from perdure.gateway.chat import commands, files
from perdure.store import received, runs
from perdure.store.database import StoreUnavailable
from perdure.store.tables.pairings import InboundMessageRow
from tests.support.chat_rig import Fault
from tests.support.conversations import converse, latest_message, reached
from tests.support.images import PNG
from tests.support.model_server import KEY, Gate, call, error, say
from tests.support.waiting import eventually


async def test_a_message_is_answered_once_and_only_its_key_is_kept(bot, rig, model):
    await bot.pair("ann")
    rig.say_automatically("@perdure_bot I am a bot.")
    rig.say("ann", f"My key is {KEY}.")
    rig.redeliver()
    await bot.hear("Re: My key")
    rig.redeliver()
    await bot.idle()

    assert len(bot.texts()) == 2 and len(model.requests) == 1
    assert KEY not in model.requests[0].text
    assert bot.store.read_now(lambda db: db.exec(select(InboundMessageRow.body)).all()) == [{}, {}]


async def test_a_message_that_is_handled_twice_counts_once(bot, rig, model, monkeypatch):
    ann, finish, failed = await bot.pair("ann"), received.finish, set()

    def fail_the_first_time(db, key, binding=None):
        if key not in failed:
            failed.add(key)
            raise StoreUnavailable("The disk is full.")
        finish(db, key, binding)

    monkeypatch.setattr(received, "finish", fail_the_first_time)
    converse(model, {"Ask.": [call("clarify", question="Which?")]})
    await bot.ask("ann", "One.")
    await bot.ask("ann", "Ask.", "Which?")
    await bot.ask("ann", "That.", "Re: Ask.")
    await bot.ask("ann", "/undo", "taken back")
    await bot.idle()

    [session] = await ann.sessions.newest(5)
    assert [turn.message for turn in await ann.conversations.before(session.id, 99, 9)] == ["One."]
    assert len(model.requests) == 3
    assert bot.texts().count("Re: One.") == 1


async def test_an_answer_streams_and_a_later_gateway_finishes_it_in_place(bot, rig, model):
    gate, answer = Gate(), "One two three four five six seven eight."
    converse(model, {"Count.": [say(answer).held(gate, mid_stream=True)]})
    await bot.pair("ann")
    draft = await bot.ask("ann", "Count.", "One")
    assert rig.is_typing(rig.direct("ann"))

    await bot.stop()
    gate.release()
    rig.fail(Fault.BAD_GATEWAY)
    bot.start()
    await bot.idle()

    assert [(p.id, p.text) for p in rig.posted()[1:]] == [(draft.id, answer)]


async def test_queue_steer_and_interrupt_work_as_in_the_terminal(bot, rig, model):
    first, second = Gate(), Gate()
    listing = call("search_files", pattern="x").held(first)
    converse(model, {"Look.": [listing], "Slow.": [say("Late.").held(second)]})
    await bot.pair("ann")
    rig.say("ann", "Look.")
    await reached(first)
    rig.say("ann", "!steer Left.")
    rig.say("ann", "/queue@perdure_bot Slow.")
    await bot.handled()
    first.release()
    await reached(second)
    await bot.ask("ann", "Now.")
    await bot.idle()

    assert bot.texts()[1:] == ["Re: Left.", "It was interrupted.", "Re: Now."]


async def test_commands_choose_the_session_and_reach_nothing_of_the_host(bot, rig, model):
    ann = await bot.pair("ann")
    await bot.ask("ann", "First.")
    [first] = await ann.sessions.newest(5)
    elsewhere = await ann.conversations.create(bot.user.work)

    await bot.ask("ann", "/new", "new session")
    await bot.ask("ann", "Second.")
    assert "First." not in model.requests[-1].text
    await bot.ask("ann", f"/resume {short(elsewhere)}", "cannot be opened")
    await bot.ask("ann", f"/resume {short(first.id)}", "again")
    await bot.ask("ann", "Third.")
    assert "First." in model.requests[-1].text and "Second." not in model.requests[-1].text

    await bot.ask("ann", f"/model scripted/{bot.user.work}/a.yaml", "not on offer")
    await bot.ask("ann", "/tools on terminal", "no tool")
    await bot.ask("ann", "/skills", "not open")
    await bot.ask("ann", "/contract", "no command")
    assert str(bot.settings.home) not in (await bot.ask("ann", "/status", "Model")).text

    await ann.sessions.delete(first.id)
    await bot.ask("ann", "/background Aside.", "Re: Aside.")
    await bot.ask("ann", "Fourth.")
    assert "Third." not in model.requests[-1].text


async def test_images_reach_the_model_and_documents_the_workspace(bot, rig, model, tmp_path):
    workspace = Path((await bot.pair("ann")).paired.workspace)
    await bot.ask("ann", "See.", file=OutboundFile("a.png", "image/png", PNG))
    assert len(model.requests[-1].images) == 1

    await bot.ask("ann", "Read.", file=OutboundFile("../../AGENTS.md", "text/plain", b"Text."))
    [saved] = (workspace / "received").iterdir()
    assert saved.read_bytes() == b"Text." and saved.name.endswith("-AGENTS.md")
    assert f"received/{saved.name}" in latest_message(model.requests[-1])[0]

    large = OutboundFile("big.bin", "text/plain", bytes(files.LARGEST_FILE + 1))
    await bot.ask("ann", "Big.", "over the limit", file=large)
    (workspace / "received").rename(outside := tmp_path / "outside")
    (workspace / "received").symlink_to(outside)
    await bot.ask("ann", "Link.", "cannot be saved", file=OutboundFile("b.txt", "text/plain", b"B"))
    assert len(list(outside.iterdir())) == 1


async def test_a_failure_is_told_and_the_talk_goes_on(bot, model):
    converse(model, {"Fail.": [error(400, "No such luck.")]})
    await bot.pair("ann")
    assert "No such luck." in (await bot.ask("ann", "Fail.", "could not use its model")).text
    await bot.ask("ann", "x" * 100_001, "100,000 characters")
    await bot.ask("ann", "Again.")


async def test_an_idle_gateway_does_not_poll_the_store(bot, monkeypatch):
    await bot.pair("ann")
    await bot.ask("ann", "Hello.")
    await bot.idle()
    reads, read = [], bot.store.read_now
    monkeypatch.setattr(bot.store, "read_now", lambda *a: reads.append(a) or read(*a))

    async def is_quiet():
        reads.clear()
        await asyncio.sleep(0.3)
        return not reads

    await eventually(is_quiet)


@pytest.mark.parametrize(
    ("typed", "line"),
    [
        ("/new", "/new"),
        ("!Queue  a\nb", "/Queue  a\nb"),
        ("/model@some_bot x/y", "/model x/y"),
        ("/start deep-link", "/start"),
        ("`!resume 4f2a`", "/resume 4f2a"),
        ("`/etc`", None),
        ("/nwe", "/nwe"),
        ("!important thing", None),
        ("/etc/hosts is odd", None),
    ],
)
def test_what_counts_as_a_command(typed, line):
    assert commands.line_of(typed) == line


async def test_status_shows_an_answer_that_met_a_502_and_it_is_not_posted_again(bot, rig, model):
    gate = Gate()
    converse(model, {"Count.": [say("One.").held(gate)]})
    ann = await bot.pair("ann")
    rig.say("ann", "Count.")
    await reached(gate)
    await bot.stop()
    gate.release()
    await eventually(
        lambda: all(run.principal != ann.principal for run in bot.store.read_now(runs.still_open))
    )
    rig.fail(Fault.BAD_GATEWAY)
    bot.start()
    await bot.idle()

    def warnings(principal):
        pending = overview.of_home(bot.settings, principal).pending
        return [each for each in pending if "may not have arrived" in each.what]

    assert bot.texts().count("One.") == 1
    [own], [owners] = warnings(ann.principal), warnings(OWNER)
    assert "may have been sent" in own.what and own.command.startswith("perdure runs show")
    assert owners.what == own.what and warnings("another") == []
