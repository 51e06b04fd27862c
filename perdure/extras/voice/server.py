"""Any server with OpenAI's `/v1/audio/transcriptions` and `/v1/audio/speech`."""

import json
from contextlib import suppress
from typing import Any

from perdure.config.sections.voice import AudioServer
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.labels import one_line
from perdure.extras.voice import limits
from perdure.extras.voice.local import NOT_HEARD, NOT_SPOKEN
from perdure.network import http

_LARGEST_ANSWER = 20 * 1024 * 1024
_SIGNATURES = {
    b"OggS": "ogg",
    b"RIFF": "wav",
    b"fLaC": "flac",
    b"\x1aE\xdf\xa3": "webm",
    b"ftyp": "m4a",
}


async def transcribe(settings: Settings, audio: bytes) -> str:
    config = settings.config().voice.transcription
    # Servers go by the file's ending, and a voice note often has none.
    ending = _SIGNATURES.get(audio[:4]) or _SIGNATURES.get(audio[4:8], "mp3")
    fields = {"model": config.model} | ({"language": config.language} if config.language else {})
    answer = await _post(
        settings,
        config,
        "transcriptions",
        limits.TRANSCRIBE_SECONDS,
        NOT_HEARD,
        data=fields,
        files={"file": (f"audio.{ending}", audio)},
    )
    with suppress(ValueError, LookupError, TypeError):
        if isinstance(text := json.loads(answer)["text"], str):
            return text
    fix = "Check `voice.transcription.base_url`."
    raise UsageError(f"{NOT_HEARD}: the server's answer has no `text`.", fix)


async def speak(settings: Settings, text: str) -> bytes:
    config = settings.config().voice.speech
    body = {"model": config.model, "voice": config.voice or "alloy", "input": text}
    body["response_format"] = "opus"
    audio = await _post(settings, config, "speech", limits.SPEAK_SECONDS, NOT_SPOKEN, json=body)
    if not (audio.startswith(b"OggS") and b"OpusHead" in audio[:100]):
        fix = "Use a server that supports `response_format: opus`."
        raise UsageError(f"{NOT_SPOKEN}: the server's answer is not Ogg Opus.", fix)
    return audio


async def _post(
    settings: Settings, server: AudioServer, path: str, seconds: int, failure: str, **body: Any
) -> bytes:
    import httpx2

    encoded = httpx2.Request("POST", "/", **body)
    headers = {"Content-Type": encoded.headers["Content-Type"]}
    if server.key:
        if not (key := settings.get(server.key)):
            fix = f"Store it with `perdure config set {server.key}`."
            raise UsageError(f"{failure}: {server.key} is not set.", fix)
        headers["Authorization"] = f"Bearer {key}"
    url = f"{str(server.base_url).rstrip('/')}/audio/{path}"
    try:
        answer = await http.send(
            "POST",
            url,
            headers=headers,
            content=encoded.read(),
            timeout=seconds,
            limit=_LARGEST_ANSWER,
            follow_redirects=False,
        )
    except (http.NotSent, http.NoAnswer) as error:
        raise UsageError(f"{failure}. {error}", "Try again later.") from None
    if not answer.ok:
        said = one_line(settings.masker().text(answer.text[:2000]), 200)
        raise UsageError(f"{failure}: {http.describe(url)} answered {answer.status}. {said}")
    if answer.truncated:
        raise UsageError(f"{failure}: the server's answer is over the limit of 20 MB.")
    return answer.body
