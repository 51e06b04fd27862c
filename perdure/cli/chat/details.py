"""What the chat shows beside a turn's events: the diff of each edit, and reasoning if asked."""

from rich.text import Text

from perdure.cli.chat.event_printer import edit_lines, error_lines
from perdure.cli.render.output import plain
from perdure.client.runs.events import ReplyEvent, ResultEvent
from perdure.client.sessions import reasoning
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.changes import SessionChanges
from perdure.client.sessions.conversations import TurnUpdate
from perdure.client.sessions.slash import SlashCommand, SlashReply
from perdure.client.sessions.slash.work_commands import REASONING
from perdure.core.errors import PerdureError, UsageError


class Details:
    def __init__(self, active: ActiveSession) -> None:
        self.active = active
        self.shows_reasoning = False
        about = f"{REASONING.help}, or in each from now on"
        self.command = SlashCommand(REASONING.name, "[on|off]", about, self._reasoning)

    async def of(self, turn_update: TurnUpdate) -> dict[int, list[Text]]:
        """The lines for each event that has any, by its id."""
        client, turn, found = self.active.client, turn_update.turn, {}
        for event in turn_update.update.events:
            if isinstance(event, ResultEvent) and event.edit:
                try:
                    changes = await SessionChanges(client).of_call(turn.id, event.edit)
                    found[event.id] = [*edit_lines(changes)]
                except PerdureError as error:
                    found[event.id] = [*error_lines(error)]
            elif isinstance(event, ReplyEvent) and self.shows_reasoning and not event.depth:
                text = await client.store.read(reasoning.of_step, turn.session, event.step)
                found[event.id] = [plain(text, "dim italic")] if text else []
        return found

    async def _reasoning(self, active: ActiveSession, switch: str) -> SlashReply:
        if not switch:
            return await REASONING.run(active, "")
        if switch not in ("on", "off"):
            raise UsageError("/reasoning takes `on`, `off` or nothing.", "Try: /reasoning on")
        self.shows_reasoning = switch == "on"
        return SlashReply(
            f"Reasoning is {'shown before each reply' if switch == 'on' else 'hidden'}."
        )
