"""The child process: `python -m perdure.extras.voice.program SECONDS ACTION ARGUMENT...`.

Audio and text pass through standard input and output. After a failure, the last line of standard
error is the reason. Each action imports only the libraries that it needs.
"""

import io
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from perdure.extras.voice.limits import LONGEST_AUDIO_MINUTES

_WHISPER_RATE = 16_000
_OPUS_RATE = 48_000
_SAMPLE_BYTES = 2
# No playlists, which would make FFmpeg open the files and addresses that they name.
_FORMATS = "ogg,mp3,wav,flac,aac,mov,matroska,amr,aiff,caf"
_PIPER_VOICES = "rhasspy/piper-voices"


def transcribe(model: str, language: str) -> bytes:
    samples = _decode(sys.stdin.buffer.read(), _WHISPER_RATE)
    import numpy
    from faster_whisper import WhisperModel

    sound = numpy.frombuffer(samples, numpy.int16).astype(numpy.float32) / 2**15
    whisper = WhisperModel(model, device="cpu", compute_type="int8", local_files_only=True)
    # Without the filter, Whisper makes up words for silence.
    segments, _ = whisper.transcribe(sound, language=language or None, vad_filter=True)
    return "".join(segment.text for segment in segments).encode()


def encode(rate: str) -> bytes:
    return _encode(sys.stdin.buffer.read(), int(rate))


def download_whisper(name: str, folder: str) -> bytes:
    from faster_whisper import download_model

    download_model(name, output_dir=folder)
    return b""


def download_piper(name: str, folder: str) -> bytes:
    from huggingface_hub import hf_hub_download

    locale, speaker, quality = name.split("-")
    for file in (f"{name}.onnx.json", f"{name}.onnx"):
        path = f"{locale.partition('_')[0]}/{locale}/{speaker}/{quality}/{file}"
        Path(hf_hub_download(_PIPER_VOICES, path, local_dir=folder)).replace(Path(folder, file))
    return b""


def check_microphone() -> bytes:
    _devices("input")
    return b""


def record() -> bytes:
    """Records until standard input ends. What comes after the longest length is dropped."""
    samples, most = bytearray(), LONGEST_AUDIO_MINUTES * 60 - 1
    devices, rate = _devices("input")

    def keep(block: bytes, *_: object) -> None:
        if len(samples) < most * rate * _SAMPLE_BYTES:
            samples.extend(block)

    with devices.RawInputStream(samplerate=rate, channels=1, dtype="int16", callback=keep):
        sys.stdin.buffer.read()
    if not any(samples):
        sys.exit("the microphone gave no sound. Unmute it, and allow this terminal to use it")
    return _encode(bytes(samples), rate)


def play() -> bytes:
    devices, rate = _devices("output")
    samples = _decode(sys.stdin.buffer.read(), rate)
    with devices.RawOutputStream(samplerate=rate, channels=1, dtype="int16") as stream:
        stream.write(samples)
    return b""


def _devices(kind: str) -> tuple[Any, int]:
    """The library, and the sample rate of the default device of this kind."""
    try:
        import sounddevice
    except OSError:
        sys.exit("PortAudio is missing. On Debian or Ubuntu, install libportaudio2")
    try:
        return sounddevice, int(sounddevice.query_devices(kind=kind)["default_samplerate"])
    except (sounddevice.PortAudioError, ValueError):
        device = "microphone" if kind == "input" else "speaker"
        sys.exit(f"this machine has no {device}. Over SSH, your own cannot be reached")


def _decode(audio: bytes, rate: int) -> bytes:
    """16-bit mono samples. A small file can hold hours, so it stops at the limit."""
    import av

    samples, most = bytearray(), LONGEST_AUDIO_MINUTES * 60 * rate * _SAMPLE_BYTES
    resampler = av.AudioResampler("s16", "mono", rate)
    options = {"format_whitelist": _FORMATS}
    try:
        with av.open(io.BytesIO(audio), options=options, metadata_errors="ignore") as file:
            for frame in file.decode(audio=0):
                for part in resampler.resample(frame):
                    samples += bytes(part.planes[0])[: part.samples * _SAMPLE_BYTES]
                if len(samples) > most:
                    sys.exit(f"it is longer than {LONGEST_AUDIO_MINUTES} minutes. Send it in parts")
    except (av.FFmpegError, IndexError, ValueError):
        sys.exit("it is damaged, or is not Ogg, MP3, M4A, AAC, WAV, FLAC, WebM or AMR")
    return bytes(samples)


def _encode(samples: bytes, rate: int) -> bytes:
    """Ogg Opus, from 16-bit mono samples."""
    import av

    frame = av.AudioFrame("s16", "mono", len(samples) // _SAMPLE_BYTES)
    frame.planes[0].update(samples)
    frame.sample_rate = rate
    with av.open(audio := io.BytesIO(), "w", format="ogg") as file:
        stream = file.add_stream("libopus", _OPUS_RATE, layout="mono", bit_rate=32_000)
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return audio.getvalue()


_ACTIONS: tuple[Callable[..., bytes], ...] = (
    *(transcribe, encode, download_whisper, download_piper),
    *(check_microphone, record, play),
)


def main(seconds: str, action: str, *arguments: str) -> None:
    signal.alarm(int(seconds) + 5)  # The parent keeps the limit too, but it may be killed.
    try:
        output = next(each for each in _ACTIONS if each.__name__ == action)(*arguments)
    except Exception as error:
        cause = error.__cause__ or error  # The hub's library wraps it in paragraphs of advice.
        sys.exit(str(cause).strip().partition("\n")[0] or type(cause).__name__)
    sys.stdout.buffer.write(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
