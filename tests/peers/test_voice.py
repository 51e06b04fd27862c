"""Real Whisper and Piper. The rules about transcripts are in tests/gateway/chat/test_voice.py."""

import json
import os
import signal
from contextlib import suppress

import psutil
import pytest

from perdure.client.sessions.speech import speech_for
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.extras.voice import program
from tests.peers.chat_scenario import Presence
from tests.support import voice
from tests.support.model_server import ModelServer
from tests.support.origin import origin
from tests.support.telegram_server import TelegramServer
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers


def transcribers(gateway):
    with suppress(psutil.Error):
        return [each for each in gateway.children() if program.__name__ in each.cmdline()]
    return []


def test_a_note_is_answered_once_in_speech_though_the_gateway_is_killed(quick_home):
    with TelegramServer() as rig, ModelServer() as model:
        agent = Presence(quick_home, model, rig)
        with (quick_home.path / "config.yaml").open("a") as config:
            config.write(f"voice: {json.dumps(voice.settings())}\n")
        agent.pair()
        agent.ask("/voice on", "also spoken")
        model.script("The weather is **very good** today.")
        before, gateway = len(rig.posted()), psutil.Process(agent.gateway_pid())

        rig.say("ann", "", file=voice.note(voice.REMINDER))
        [child] = wait_for(lambda: transcribers(gateway))
        child.suspend()
        assert len(rig.posted()) == before
        os.kill(gateway.pid, signal.SIGKILL)
        child.kill()

        wait_for(lambda: rig.posted()[-1].file, timeout=200)
        heard, written, spoken = rig.posted()[before:]
        assert heard.text.lower() == f"heard: {voice.REMINDER.lower()}"
        assert written.text == "The weather is very good today."
        [request] = model.requests
        assert voice.REMINDER.lower() in request.text.lower()
        assert spoken.file.is_voice and 1 <= spoken.file.seconds <= 5
        assert "very good" in voice.heard_in(spoken.file.content).lower()


async def test_silence_a_long_note_and_what_is_no_audio_are_refused(tmp_path):
    (tmp_path / "config.yaml").write_text(json.dumps({"voice": voice.settings()}))
    speech = speech_for(Settings({**os.environ, "PERDURE_HOME": str(tmp_path)}))
    silence = voice.ogg(bytes(4 * voice.RATE))
    for audio, words in (
        (silence, "No speech was heard"),
        (voice.wav(bytes(2 * 1000 * 601), 1000), "longer than 10 minutes"),
        (b"OggS and no more", "damaged"),
    ):
        with pytest.raises(UsageError, match=words):
            await speech.transcribe(audio, None)


async def test_a_download_is_announced_and_its_failure_explained(tmp_path):
    env = {"PERDURE_HOME": str(tmp_path), "PERDURE_CACHE": str(tmp_path), "HF_HOME": str(tmp_path)}
    with origin() as hub:  # It answers, but not as a model hub would.
        env["HF_ENDPOINT"], notices = f"http://127.0.0.1:{hub.port}", []

        async def notify(notice):
            notices.append(notice)

        with pytest.raises(UsageError, match=r"`small` could not be downloaded.*Try again, or set"):
            await speech_for(Settings(os.environ | env)).transcribe(b"", notify)
    assert "faster-whisper-small" in str(hub.seen)
    assert len(notices) == 1 and not list(tmp_path.rglob("downloaded"))
