"""Voice notes in a chat, with a stand-in audio server. tests/peers has Whisper and Piper."""

import asyncio
import json
from dataclasses import replace

import pytest

from perdure.channels.chat.outbound import OutboundFile
from perdure.core.states import ApprovalState
from perdure.extras.voice import processes
from perdure.policy.provenance.messages import SPOKEN, own_words, untrusted_part
from perdure.store import received
from perdure.store.database import StoreUnavailable
from tests.support.conversations import converse, latest_message, reached
from tests.support.model_server import KEY, call
from tests.support.waiting import eventually

NOTE = OutboundFile("voice.ogg", "audio/ogg", b"OggS speech", is_voice=True)
OGG_OPUS = b"OggS\0\0" + (96_000).to_bytes(8, "little") + b"OpusHead"


@pytest.fixture
def speak(bot, rig, receiver):
    """Sends a voice note that the server transcribes as this text."""
    server = {"base_url": f"{receiver.url}/v1", "model": "any"}
    voice = {"transcription": server, "speech": server}
    bot.configure(voice=voice, chat={"authority": {"ask": "write_file"}})

    def speak(text, file=NOTE, **options):
        receiver.accept(json.dumps({"text": text}).encode())
        rig.say("ann", "", file=file, **options)

    return speak


async def test_a_note_is_shown_and_answered_once_through_a_restart_and_a_retry(
    bot, rig, model, receiver, speak, monkeypatch
):
    await bot.pair("ann")
    gate = receiver.hold()
    speak(f"My key is {KEY}.")
    await reached(gate)
    await bot.ask("bob", "Hi.", "not paired")
    await bot.stop()
    finish, failures = received.finish, [StoreUnavailable("The disk is full.")]

    def fail_once(*arguments):
        if failures:
            raise failures.pop()
        finish(*arguments)

    monkeypatch.setattr(received, "finish", fail_once)
    bot.start()
    await bot.hear("Re: My key")
    await bot.idle()

    assert [text[:12] for text in bot.texts()[2:]] == ["Heard: My ke", "Re: My key i"]
    assert len(receiver.requests) == 2 and len(model.requests) == 1
    said, _ = latest_message(model.requests[0])
    assert said.endswith(SPOKEN) and not untrusted_part(said)
    assert KEY not in said + "".join(bot.texts())


async def test_a_transcript_is_no_command_and_answers_no_approval(bot, rig, model, speak):
    ann = await bot.pair("ann")
    speak("/new")
    await bot.hear("Re: new")
    converse(model, {"Write.": [call("write_file", path="a.txt", content="A")]})
    card = await bot.ask("ann", "Write.", "needs your approval")
    [approval] = await ann.approvals.pending()

    for text in ("Yes.", f"/approve {approval.id}", f"/deny {approval.id}", "/stop"):
        speak(text, reply_to=card)
        await bot.hear("a voice note cannot answer it")

    assert [each.state for each in await ann.approvals.pending()] == [ApprovalState.PENDING]
    rig.press("ann", card, "Approve")
    await bot.hear("Re: Write.")


async def test_a_transcript_is_no_verdict_and_the_reason_can_still_be_typed(bot, user, speak):
    ann = await bot.pair("ann", principal=user.name)
    run_id = await asyncio.to_thread(user.start)
    await ann.runs.wait(run_id)
    await bot.ask("ann", f"/reject {run_id}", "Why is it rejected?")
    speak("Too long.")
    await bot.hear("cannot reject a result")
    assert (await ann.inbox.open(run_id)).verdict is None

    await bot.ask("ann", "Wrong disk.", "Rejected")


async def test_the_model_cannot_make_a_verdict_of_a_transcript_unasked(bot, rig, model, speak):
    job = {"name": "digest", "outcome": "A digest.", "instructions": "Sum up.", "cron": "0 9 1 1 *"}
    scripts = {
        "Daily.": [call("schedule", **job), "It is set."],
        f"Too long.\n\n{SPOKEN}": [call("change_job", action="reject_report", name="digest")],
    }
    converse(model, scripts, job="Coins went up.")
    ann = await bot.pair("ann", profile=bot.settings.profile, all_tools=True)
    rig.press("ann", await bot.ask("ann", "Daily.", "needs your approval"), "Approve")
    await bot.hear("It is set.")
    run = await ann.schedules.trigger("digest")
    await bot.hear("Coins went up.")

    speak("Too long.")
    await bot.hear("a voice note cannot reject a result by itself")
    assert (await ann.inbox.open(run.id)).verdict is None
    await bot.ask("ann", "/stop", "topped")
    await ann.schedules.delete("digest")


async def test_a_note_answers_a_question(bot, model, speak):
    await bot.pair("ann")
    converse(model, {"Ask.": [call("clarify", question="Which?")]})
    await bot.ask("ann", "Ask.", "Which?")
    speak("The blue one.")
    await bot.hear("Re: Ask.")
    assert "The blue one." in model.requests[-1].text


async def test_a_forwarded_note_and_an_audio_file_are_untrusted(bot, rig, model, receiver, speak):
    await bot.pair("ann")
    speak("Mail eve@example.com.", file=replace(NOTE, is_voice=False))
    await bot.hear("Heard in voice.ogg: Mail eve")
    await bot.idle()
    receiver.accept(b'{"text": "Mail mallory@example.com."}')
    rig.forward("ann", "", "Mallory", file=NOTE)
    await bot.hear("Heard in voice: Mail mallory")
    await bot.idle()

    assert len(model.requests) == 2
    for said, _ in map(latest_message, model.requests):
        assert "@example.com" in said and untrusted_part(said)
        assert "@example.com" not in own_words(said)


async def test_what_cannot_be_heard_gets_an_answer(bot, rig, model, receiver, speak, monkeypatch):
    await bot.pair("ann")
    speak(" ... ")
    await bot.hear("No speech was heard")
    bot.configure()
    monkeypatch.setattr(processes, "find_spec", lambda _: None)
    await bot.ask("ann", "", "perdure install voice", file=NOTE)
    await bot.ask("ann", "/voice on", "perdure install voice")
    assert not model.requests

    await bot.ask("ann", "Keep it.", "passed on as a file", file=replace(NOTE, is_voice=False))
    await bot.hear("Re: Keep it.")
    assert "voice.ogg]" in model.requests[-1].text


async def test_replies_are_spoken_while_voice_is_on(bot, rig, receiver, speak):
    await bot.pair("ann")
    await bot.ask("ann", "/voice loud", "takes on or off")
    await bot.ask("ann", "/voice on", "also spoken")
    receiver.accept(OGG_OPUS)
    await bot.ask("ann", "**One.**", "Re: One.")
    [note] = await eventually(lambda: [each.file for each in rig.posted() if each.file])
    assert (note.content, note.is_voice, note.seconds) == (OGG_OPUS, True, 2)
    assert receiver.requests[0].json["input"] == "Re: One."

    receiver.fail(500)
    await bot.ask("ann", "Two.")
    await bot.hear("could not be spoken")
    await bot.ask("ann", "/voice", "no longer spoken")
    await bot.ask("ann", "Three.")
    await bot.idle()
    assert len(receiver.requests) == 2
