"""Real Whisper and Piper, for `peers` tests. `scripts/install-voice` fetches their models.

config = {"voice": voice.settings()}
rig.say("ann", "", file=voice.note(voice.REMINDER))
"""

import io
import os
import subprocess
import sys
import wave
from functools import cache

from perdure.channels.chat.outbound import OutboundFile
from perdure.config.settings import Settings
from perdure.extras.voice import models, program
from perdure.service import conda

_CACHE = conda.cache_folder(Settings())
WHISPER = _CACHE / "peers" / "whisper-tiny"
PIPER = (
    conda.prefix_of(f"piper {models.DEFAULT_PIPER}", _CACHE / "voice")
    / f"{models.DEFAULT_PIPER}.onnx"
)
RATE = 22_050
REMINDER = "Remind me in one minute to call my mother."
"""The smallest Whisper model gets each word of this right. It hears "oven" as "other"."""


def settings():
    """The `voice` section of config.yaml."""
    assert WHISPER.exists() and PIPER.exists(), "Run ./scripts/test peers to install the models."
    return {
        "transcription": {"model": str(WHISPER), "language": "en"},
        "speech": {"voice": str(PIPER)},
    }


def note(sentence):
    """The sentence as a voice note. Compare what is heard by its main words, in lower case."""
    return OutboundFile("voice.ogg", "audio/ogg", ogg(samples(sentence)), is_voice=True)


@cache
def samples(sentence):
    """16-bit mono at `RATE`. Piper's noise is off, so that they are the same each time."""
    options = "--output-raw", "--noise-scale", "0", "--noise-w-scale", "0"
    return _run(sentence.encode(), "piper", "--model", settings()["speech"]["voice"], *options)


def ogg(samples, rate=RATE):
    return _run(samples, program.__name__, "120", "encode", str(rate))


def wav(samples, rate=RATE):
    with wave.open(audio := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples)
    return audio.getvalue()


def heard_in(audio):
    return _run(audio, program.__name__, "120", "transcribe", str(WHISPER), "en").decode().strip()


def _run(given, *argv):
    env = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    done = subprocess.run([sys.executable, "-m", *argv], input=given, capture_output=True, env=env)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout
