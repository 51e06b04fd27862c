"""The `voice` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from perdure.config.sections.channels import Url
from perdure.config.sections.models import KeyVariable
from perdure.core.fields import Section, Words, matching
from perdure.core.problems import BadValue


class AudioServer(Section):
    base_url: Url | None = None
    """A server with OpenAI's audio API, usually ending in `/v1`. By default the model is local."""
    key: KeyVariable | None = None
    """The variable that holds the server's key."""
    model: Words | None = None
    """The server's model. For local transcription, a Whisper model's name, repository or folder,
    by default `small`."""

    @model_validator(mode="after")
    def _server_has_a_model(self) -> Self:
        if self.base_url and not self.model:
            raise BadValue("A server needs a `model`.", "Set `model` first, and then `base_url`.")
        return self


class TranscriptionConfig(AudioServer):
    language: Annotated[str, matching("[a-z]{2,3}", "a language", "Write it as `en`.")] | None = (
        None
    )
    """Such as `de`. By default it is detected."""


class SpeechConfig(AudioServer):
    model: Words | None = None
    """The server's model."""
    voice: Words | None = None
    """A Piper voice's name or `.onnx` file, by default `en_US-ljspeech-medium`. Or the server's
    voice, by default `alloy`."""


class VoiceConfig(Section):
    transcription: TranscriptionConfig = Field(default_factory=TranscriptionConfig)
    speech: SpeechConfig = Field(default_factory=SpeechConfig)
