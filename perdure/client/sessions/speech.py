"""Speech to text and text to speech, as the interfaces use them. `extras/voice` does the work."""

from collections.abc import Awaitable, Callable
from pkgutil import resolve_name
from typing import Protocol

from perdure.channels.chat.outbound import OutboundFile
from perdure.client.sessions.turn_views import TurnView
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.states import RunStatus, TurnKind
from perdure.registry.built_in import built_in

Notify = Callable[[str], Awaitable[None]]
"""Tells the person of a long wait, such as a model's download."""


class Speech(Protocol):
    """Each method raises UsageError with a message for the person."""

    async def transcribe(self, audio: bytes, notify: Notify) -> str:
        """One masked line, which is not empty and does not start as a command does."""

    def require_speaking(self) -> None: ...

    async def speak(self, markdown: str, notify: Notify) -> OutboundFile | None:
        """A voice note, or None if the text has nothing to read aloud."""


def speech_for(settings: Settings) -> Speech:
    speech: Speech = resolve_name(built_in("voice")["speech"])(settings)
    return speech


def reply_to_speak(turn: TurnView) -> str | None:
    is_answered = not (turn.status.is_open or turn.status is RunStatus.CANCELLED or turn.failure)
    is_models = turn.kind is TurnKind.SAY and not (turn.steered or turn.is_command)
    return turn.reply if is_answered and is_models else None


def is_switched_on(word: str, *, was_on: bool) -> bool:
    """Reads the argument of `/voice`. With none, the command switches over."""
    if word.lower() not in ("", "on", "off"):
        raise UsageError("`/voice` takes `on` or `off`.")
    return word.lower() == "on" if word else not was_on
