"""Whisper and Piper on this machine. Piper is GPL, so it is run and never imported."""

import asyncio
import json
from functools import lru_cache

from perdure.client.sessions.speech import Notify
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.extras.voice import limits, models, processes

NOT_HEARD = "The audio could not be transcribed"
NOT_SPOKEN = "The reply could not be spoken"


async def transcribe(settings: Settings, audio: bytes, notify: Notify) -> str:
    processes.require("faster_whisper")
    model = await models.whisper(settings, notify)
    language = settings.config().voice.transcription.language or ""
    async with _slots(asyncio.get_running_loop()):
        text = await processes.run_action(
            settings,
            *("transcribe", model, language),
            given=audio,
            seconds=limits.TRANSCRIBE_SECONDS,
            failure=NOT_HEARD,
        )
    return text.decode(errors="replace")


async def speak(settings: Settings, text: str, notify: Notify) -> bytes:
    processes.require("piper", "av")
    voice, seconds = await models.piper(settings, notify), limits.SPEAK_SECONDS
    async with _slots(asyncio.get_running_loop()):
        samples = await processes.run_module(
            settings,
            *("piper", "--model", str(voice), "--output-raw", "--sentence-silence", "0.2"),
            given=text.encode(errors="replace"),
            seconds=seconds,
            failure=NOT_SPOKEN,
        )
    if not samples:
        raise UsageError(f"{NOT_SPOKEN}: this voice can read none of it.")
    rate = json.loads(voice.with_name(f"{voice.name}.json").read_bytes())["audio"]["sample_rate"]
    return await processes.run_action(
        settings, "encode", rate, given=samples, seconds=seconds, failure=NOT_SPOKEN
    )


@lru_cache(maxsize=1)
def _slots(_: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    return asyncio.Semaphore(limits.MOST_AT_ONCE)
