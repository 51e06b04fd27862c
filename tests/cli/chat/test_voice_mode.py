"""Voice mode, with real Whisper and Piper, and files in place of the microphone and the speaker."""

import pytest

from tests.support import voice
from tests.support.conversations import converse
from tests.support.model_server import call
from tests.support.waiting import eventually

pytestmark = pytest.mark.peers

CTRL_T = "\x14"
SOUNDDEVICE = f"""
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent

class PortAudioError(Exception): ...

def query_devices(kind):
    if kind == "input" and not (HERE / "microphone").exists():
        raise PortAudioError("Error querying device -1")
    return {{"default_samplerate": {voice.RATE}.0}}

@contextmanager
def RawInputStream(callback, **_):
    callback((HERE / "microphone").read_bytes())
    yield

def RawOutputStream(**_):
    return (HERE / "speaker").open("wb")
"""


async def test_a_recording_goes_into_the_input_and_never_answers_an_approval(
    user, model, at_chat, tmp_path
):
    (tmp_path / "sounddevice.py").write_text(SOUNDDEVICE)
    user.env["PYTHONPATH"] = str(tmp_path)
    converse(model, {"Write.": [call("write_file", path="a.txt", content="A"), "```\nA\n```"]})
    me = await at_chat(voice=voice.settings(), chat={"authority": {"ask": "write_file"}})
    await me.enter("/voice on", "this machine has no microphone")

    (tmp_path / "microphone").write_bytes(voice.samples(voice.REMINDER))
    me.press(f"{CTRL_T}Write.\r")
    await me.asked("Allow it?")
    me.press(CTRL_T)
    await eventually(lambda: "waits for your answer" in str(me.chat.activity()), timeout=120)
    assert me.input == ""
    me.press(f"\x03{CTRL_T}")
    await me.sees("It cannot be spoken")
    me.press("y\r")
    await me.idle()
    assert me.input == "" and not (tmp_path / "speaker").exists()

    me.press(CTRL_T * 2)
    await eventually(lambda: me.input.lower() == voice.REMINDER.lower(), timeout=120)
    assert len(model.requests) == 2
    await me.enter("", "Re: Remind")
    await eventually((tmp_path / "speaker").exists, timeout=120)
    await me.idle()
    assert (tmp_path / "speaker").stat().st_size > 2 * voice.RATE
