"""The terminal chat's voice mode: a key records into the input line, and replies are spoken."""

import asyncio
from collections.abc import Callable, Coroutine

from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent, merge_key_bindings
from rich.text import Text

from perdure.cli.chat.screen import Screen
from perdure.cli.render.output import plain
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash import SlashCommand, SlashReply
from perdure.client.sessions.speech import is_switched_on, reply_to_speak
from perdure.client.sessions.turn_views import TurnView
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.extras.voice import limits, processes
from perdure.extras.voice.speech import ConfiguredSpeech

_DEVICE_SECONDS = limits.LONGEST_AUDIO_MINUTES * 60 + 60
_CHECK_SECONDS = 60
_POLL_SECONDS = 0.1
_NOT_RECORDED = "Nothing can be recorded"

Work = Coroutine[None, None, None]


class VoiceMode:
    def __init__(
        self, settings: Settings, screen: Screen, spawn: Callable[[Work], asyncio.Task[None]]
    ) -> None:
        """`spawn` starts a task, shows its error, and cancels it when the chat ends."""
        self.settings, self.screen, self._spawn = settings, screen, spawn
        self.speech = ConfiguredSpeech(settings)
        self._is_on = False
        self._doing = ""
        self._listening: asyncio.Task[None] | None = None
        self._speaking: asyncio.Task[None] | None = None
        self._recorded = asyncio.Event()
        app = screen.app
        app.key_bindings = merge_key_bindings([app.key_bindings or KeyBindings(), self._keys()])

    @property
    def command(self) -> SlashCommand:
        return SlashCommand("voice", "[on|off]", "Talk with Ctrl-T, and hear replies", self._switch)

    def activity(self) -> list[Text]:
        if _is_running(self._listening):
            return [plain(f"{self._doing} · Ctrl-C discards", "cyan")]
        return [plain("Speaking · Ctrl-C stops", "dim")] if _is_running(self._speaking) else []

    def on_turn(self, turn: TurnView) -> None:
        if self._is_on and (reply := reply_to_speak(turn)) and not _is_running(self._listening):
            self._stop()
            self._speaking = self._spawn(self._speak(reply))

    async def _switch(self, _: ActiveSession, word: str) -> SlashReply:
        if not is_switched_on(word, was_on=self._is_on):
            self._is_on = False
            self._stop()
            return SlashReply("Voice mode is off.")
        processes.require("sounddevice", "av")
        self._is_on = True
        try:
            await self._use_device("check_microphone", b"", _NOT_RECORDED, _CHECK_SECONDS)
        except UsageError as error:
            return SlashReply(f"Replies are spoken. {error}")
        return SlashReply("Voice mode is on. Ctrl-T starts and ends a recording.")

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()

        @keys.add("c-t", filter=Condition(lambda: self._is_on))
        def record(_: KeyPressEvent) -> None:
            if _is_running(self._listening):
                self._doing = "Transcribing"
                self._recorded.set()
            elif self.screen.question:
                self.screen.show([Text("Type the answer. It cannot be spoken.", "yellow")])
            else:
                self._stop()
                self._doing, self._recorded = "Recording · Ctrl-T ends it", asyncio.Event()
                self._listening = self._spawn(self._listen())

        @keys.add("c-c", filter=Condition(lambda: bool(self.activity())))
        def stop(_: KeyPressEvent) -> None:
            self._stop()

        return keys

    async def _listen(self) -> None:
        audio = await self._use_device("record", self._recorded, _NOT_RECORDED)
        text = await self.speech.transcribe(audio, self._notify)
        # While a question is open, the input line is its answer.
        while self.screen.question:
            self._doing = "The transcript waits for your answer"
            await asyncio.sleep(_POLL_SECONDS)
        before = self.screen.input.document.text_before_cursor
        self.screen.input.insert_text(f" {text}" if before[-1:].strip() else text)
        self.screen.refresh()

    async def _speak(self, reply: str) -> None:
        if note := await self.speech.speak(reply, self._notify):
            await self._use_device("play", note.content, "The reply cannot be played")
        self.screen.refresh()

    async def _use_device(
        self,
        action: str,
        given: bytes | asyncio.Event,
        failure: str,
        seconds: int = _DEVICE_SECONDS,
    ) -> bytes:
        return await processes.run_action(
            self.settings, action, given=given, seconds=seconds, failure=failure
        )

    async def _notify(self, notice: str) -> None:
        self.screen.show([plain(notice, "dim")])

    def _stop(self) -> None:
        for task in filter(None, (self._listening, self._speaking)):
            task.cancel()
        self._listening = self._speaking = None


def _is_running(task: asyncio.Task[None] | None) -> bool:
    return task is not None and not task.done()
