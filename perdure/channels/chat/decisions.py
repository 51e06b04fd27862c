"""What a person can decide from a chat, as a button's data and as a reply command."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from perdure.channels.chat import services
from perdure.channels.chat.outbound import Button
from perdure.core.errors import UsageError
from perdure.core.ids import short


class DecisionKind(StrEnum):
    """Each is also the name of its command."""

    APPROVE = "approve"
    APPROVE_SESSION = "approve-session"
    APPROVE_ALWAYS = "approve-always"
    DENY = "deny"
    ANSWER = "answer"
    HAPPENED = "happened"
    DID_NOT_HAPPEN = "did-not-happen"
    ACCEPT = "accept"
    REJECT = "reject"


_TAKES = {
    DecisionKind.ANSWER: "ID TEXT",
    DecisionKind.ACCEPT: "RUN",
    DecisionKind.REJECT: "RUN WHY",
}
_LABELS = {
    DecisionKind.APPROVE_SESSION: "For this conversation",
    DecisionKind.APPROVE_ALWAYS: "Always",
}
_ID = re.compile(r"[0-9a-z]{1,40}")
_COMMAND = re.compile(r"[/!]([a-z_-]+)(?:@\w+)?(?:\s+(\S+))?(?:\s+(.*))?", re.I | re.S)


@dataclass(frozen=True)
class ChatDecision:
    verb: DecisionKind
    id: str
    """The id of the approval, the effect in doubt or the run. A typed one may be shortened."""
    text: str = ""
    """The answer or the reason. A button has none."""
    choice: int | None = None
    """The number of the button that was pressed under a question."""
    text_is_below: bool = field(default=False, compare=False)
    """The text starts on a line after the command's, as a signature does."""

    @property
    def data(self) -> str:
        return f"{self.verb}:{self.id}"

    @property
    def button(self) -> Button:
        return Button(_LABELS.get(self.verb, self.verb.replace("-", " ").capitalize()), self.data)

    def command(self, channel: str) -> str:
        """What to type, such as `/reject 4f2a91c0 WHY`."""
        sign = service.command_prefix if (service := services.find(channel)) else "!"
        more = _TAKES.get(self.verb, "ID").split()[1:]
        return " ".join([f"{sign}{self.verb}", short(self.id), *more])


def on_approval(approval_id: str) -> tuple[Button, ...]:
    return _buttons(approval_id, DecisionKind.APPROVE, DecisionKind.DENY)


def on_lasting_approval(approval_id: str) -> tuple[Button, ...]:
    """The answers that also cover later calls."""
    return _buttons(approval_id, DecisionKind.APPROVE_SESSION, DecisionKind.APPROVE_ALWAYS)


def on_question(approval_id: str) -> tuple[Button, ...]:
    """The reply to a question. The outbox always shows it as a command, since it needs text."""
    return _buttons(approval_id, DecisionKind.ANSWER)


def on_doubt(effect_id: str) -> tuple[Button, ...]:
    return _buttons(effect_id, DecisionKind.HAPPENED, DecisionKind.DID_NOT_HAPPEN)


def on_report(run_id: str) -> tuple[Button, ...]:
    return _buttons(run_id, DecisionKind.ACCEPT, DecisionKind.REJECT)


def from_button(data: str) -> ChatDecision | None:
    name, _, target = data.partition(":")
    verb = _verb(name)
    return ChatDecision(verb, target) if verb and _ID.fullmatch(target) else None


def from_text(text: str) -> ChatDecision | None:
    """Parses a decision command, or returns None. Raises UsageError if its id is missing."""
    text = text.strip()
    # It may have been copied with the backticks that it was shown in.
    typed = _COMMAND.fullmatch(text.strip("`") if text.startswith("`") else text)
    if not typed or not (verb := _verb(typed[1].lower().replace("_", "-"))):
        return None
    target, rest = (typed[2] or "").lower().rstrip("`"), (typed[3] or "").strip()
    if not _ID.fullmatch(target) or (verb is DecisionKind.ANSWER and not rest):
        command = f"{typed[0][0]}{verb}"
        needs = "an id and the answer" if verb is DecisionKind.ANSWER else "an id"
        usage = f"Write it like `{command} {_TAKES.get(verb, 'ID')}`."
        raise UsageError(f"`{command}` needs {needs}.", usage)
    is_below = bool(rest) and "\n" in typed[0][typed.end(2) : typed.start(3)]
    return ChatDecision(verb, target, rest, text_is_below=is_below)


def offer(buttons: Iterable[Button], channel: str, can_press: bool) -> tuple[list[Button], str]:
    """The buttons to show, and a line of Markdown with the commands that stand in for the rest."""
    shown, commands = [], []
    for button in buttons:
        decision = from_button(button.data)
        if decision and (not can_press or decision.verb is DecisionKind.ANSWER):
            commands.append(f"`{decision.command(channel)}`")
        elif can_press:
            shown.append(button)
    return shown, f"Reply with {' or '.join(commands)}" if commands else ""


def _buttons(target: str, *verbs: DecisionKind) -> tuple[Button, ...]:
    return tuple(ChatDecision(verb, target).button for verb in verbs)


def _verb(name: str) -> DecisionKind | None:
    return next((verb for verb in DecisionKind if verb == name), None)
