"""The core's `Speech` interface, served by a local model or by the server in the settings."""

import asyncio

from perdure.channels.chat.outbound import OutboundFile
from perdure.client.sessions.speech import Notify
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.extras.voice import limits, local, processes, server
from perdure.extras.voice.spoken_text import spoken_text


class ConfiguredSpeech:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    async def transcribe(self, audio: bytes, notify: Notify) -> str:
        if self.settings.config().voice.transcription.base_url:
            text = await server.transcribe(self.settings, audio)
        else:
            text = await local.transcribe(self.settings, audio, notify)
        printable = "".join(each if each.isprintable() else " " for each in text)
        # Nothing that was spoken may start a slash command or a shell command.
        text = self.settings.masker().text(" ".join(printable.split())).lstrip("/!` ")
        if not any(map(str.isalnum, text)):
            raise UsageError("No speech was heard.", "Record it again, or type it.")
        if len(text) > limits.LONGEST_TRANSCRIPT:
            limit = f"A transcript may have {limits.LONGEST_TRANSCRIPT:,} characters."
            raise UsageError(limit, "Send the audio in parts.")
        return text

    def require_speaking(self) -> None:
        if not self.settings.config().voice.speech.base_url:
            processes.require("piper", "av")

    async def speak(self, markdown: str, notify: Notify) -> OutboundFile | None:
        if not (text := await asyncio.to_thread(spoken_text, markdown)):
            return None
        if self.settings.config().voice.speech.base_url:
            audio = await server.speak(self.settings, text)
        else:
            audio = await local.speak(self.settings, text, notify)
        return OutboundFile("reply.ogg", "audio/ogg", audio, is_voice=True, seconds=_seconds(audio))


def _seconds(ogg_opus: bytes) -> float:
    """The header of the last page counts the samples so far, at 48 kHz."""
    page = ogg_opus.rfind(b"OggS\0")
    return max(0, int.from_bytes(ogg_opus[page + 6 : page + 14], "little", signed=True) / 48_000)
