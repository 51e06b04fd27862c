"""A day's use from an empty home, on real Synapse, Whisper and Piper, with a kill at each step."""

import json
import re

from perdure.channels.chat.outbound import OutboundFile
from tests.peers import synapse
from tests.peers.chat_scenario import Presence
from tests.peers.matrix_rig import MatrixRig
from tests.support import voice
from tests.support.conversations import converse, latest_message
from tests.support.documents import pdf
from tests.support.model_server import ModelServer, call

pytestmark = synapse.MARKS

JOB = {"name": "rent", "outcome": "Rent is due.", "instructions": "Say so.", "cron": "0 9 * * *"}


def script_for(message):
    if "call my mother" in message.lower():
        return [call("remind", text="Call your mother.", after="8s"), "I will remind you."]
    if message.startswith("Sum it up."):
        path = re.search(r"in the workspace: (.+?)\]", message)[1]
        return [
            call("read_file", path=path),
            call("write_file", path="sum.txt", content="Rent: 900"),
            call("send_file", path="sum.txt"),
            "Here it is.",
        ]
    return {
        "Daily at 9.": [call("schedule", **JOB), "It is scheduled."],
        "Move it to 8.": [
            call("change_job", action="move", name="rent", cron="0 8 * * *"),
            "Moved.",
        ],
    }[message]


def test_from_a_voice_note_to_a_daily_job_with_the_service_killed_at_each_step(home):
    def kill_the_service():
        home.close()
        home.cli("up")

    def approve(text, words):
        card = agent.ask(text, "needs your approval")
        kill_the_service()
        agent.ask(re.search(r"!approve \w+", card.text)[0], words)
        return card.text

    with MatrixRig() as rig, ModelServer() as model:
        agent = Presence(home, model, rig)
        home.cli("config", "unset", "chat")
        home.cli("config", "set", "timezone", "Asia/Tokyo")
        home.cli("config", "set", "voice", json.dumps(voice.settings()))
        converse(model, job="The rent is 900.")
        as_job = model.respond

        def respond(request):
            if not request.system.startswith("You are Perdure"):
                return as_job(request)
            message, step = latest_message(request)
            return script_for(message)[step]

        model.respond = respond
        agent.pair("--me")
        kill_the_service()

        agent.ask("", "I will remind you.", file=voice.note(voice.REMINDER))
        asked = len(model.requests)
        kill_the_service()
        agent.hear("Call your mother.")
        assert len(model.requests) == asked

        agent.ask(
            "Sum it up.", "Here it is.", file=OutboundFile("a.pdf", "application/pdf", pdf("900"))
        )
        assert "[Page 1]\n900" in model.requests[-1].tool_results
        kill_the_service()

        assert "The rent is 900." in approve("Daily at 9.", "It is scheduled.")
        approve("Move it to 8.", "Moved.")  # It asks, because the agent has read the document.
        kill_the_service()

        assert re.search(r"rent .*08:00", home.cli("status").stdout)
        posted = rig.posted()
    assert [each.file.content for each in posted if each.file] == [b"Rent: 900"]
    for words in ("Call your mother.", "Here it is.", "It is scheduled.", "Moved."):
        assert sum(words in each.text for each in posted) == 1
