"""Finds a local model: at the path that a setting names, or in the cache after a download."""

import re
from pathlib import Path

from perdure.client.sessions.speech import Notify
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.extras.voice import limits, processes
from perdure.service import conda

DEFAULT_WHISPER = "small"
DEFAULT_PIPER = "en_US-ljspeech-medium"

_WHISPER_FILES = ("model.bin", "config.json", "tokenizer.json")


async def whisper(settings: Settings, notify: Notify) -> Path:
    name = settings.config().voice.transcription.model or DEFAULT_WHISPER
    if not _is_path(name):
        return await _downloaded(settings, "whisper", name, _WHISPER_FILES, notify)
    folder = Path(name).expanduser()
    if missing := _first_missing(folder, _WHISPER_FILES):
        fix = "Set `voice.transcription.model` to a Whisper model in CTranslate2's format."
        raise UsageError(f"{folder} has no {missing}.", fix)
    return folder


async def piper(settings: Settings, notify: Notify) -> Path:
    name = settings.config().voice.speech.voice or DEFAULT_PIPER
    fix = f"Set `voice.speech.voice` to a name like `{DEFAULT_PIPER}`, or an .onnx file's path."
    if _is_path(name):
        file = Path(name).expanduser()
        if missing := _first_missing(file.parent, (file.name, f"{file.name}.json")):
            raise UsageError(f"{file.parent} has no {missing}.", fix)
        return file
    if not re.fullmatch(r"[a-z]+_[A-Z]+-\w+-\w+", name):
        raise UsageError(f"`{name[:80]}` is not the name of a Piper voice.", fix)
    files = f"{name}.onnx", f"{name}.onnx.json"
    return await _downloaded(settings, "piper", name, files, notify) / files[0]


async def _downloaded(
    settings: Settings, kind: str, name: str, files: tuple[str, ...], notify: Notify
) -> Path:
    folder = conda.prefix_of(f"{kind} {name}", conda.cache_folder(settings) / "voice")
    # Written last, so that a download which was cut off is made again.
    if (whole := folder / "downloaded").exists() and not _first_missing(folder, files):
        return folder
    what = f"{kind.title()} model `{name[:80]}`"
    await notify(f"Downloading the {what} first. This happens once, and may take minutes.")
    failure, seconds = f"The {what} could not be downloaded", limits.DOWNLOAD_SECONDS
    try:
        await processes.run_action(
            settings, f"download_{kind}", name, folder, seconds=seconds, failure=failure
        )
        if missing := _first_missing(folder, files):
            raise UsageError(f"{failure}: {missing} did not arrive.")
    except UsageError as error:
        setting = "voice.transcription.model" if kind == "whisper" else "voice.speech.voice"
        fix = f"Try again, or set `{setting}` to another model or to a path on this machine."
        raise UsageError(error.cause, fix) from None
    whole.touch()
    return folder


def _is_path(name: str) -> bool:
    return name.startswith(("/", "~/"))


def _first_missing(folder: Path, files: tuple[str, ...]) -> str | None:
    return next((name for name in files if not (folder / name).is_file()), None)
