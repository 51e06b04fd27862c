"""The YAML file that a `scripted/FILE` model plays.

An exported script also has `recorded: true`, under which texts are literal and only the calls
numbered in a reply's `fails` may fail. Its `stop` says that a reply was cut off, and `agents` has
the `replies` for each sub-agent's `task`.
"""

import re
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, PositiveInt, model_validator

from perdure.core.document import parse_document, read_located
from perdure.core.fields import DurationOrZero, Many, Section
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue


def _text_is_said(value: Any) -> Any:
    return value if isinstance(value, dict) else {"say": value}


def _name_is_called(value: Any) -> Any:
    return {value: None} if isinstance(value, str) else value


def _gives_a_verdict(text: str) -> str:
    if not re.match(r"(PASS|FAIL)\s*(\n|$)", text):
        raise BadValue(
            "A judge's reply has PASS or FAIL alone on its first line.",
            'Write `PASS`, or "FAIL\\nThe reason." in double quotes.',
        )
    return text


class ScriptedReply(Section):
    say: str | None = None
    call: Many[Annotated[dict[str, JsonObject | None], BeforeValidator(_name_is_called)]] = ()
    delay: DurationOrZero = timedelta()
    stop: Literal["done", "length", "paused", "refused"] = "done"
    fails: Many[PositiveInt] = ()
    """In a recording: the numbers of the calls that failed."""

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if self.say is None and not any(self.call):
            raise BadValue("This reply is empty.", "Give it `say`, `call` or both.")
        return self


class ScriptedVerdict(Section):
    say: Annotated[str, AfterValidator(_gives_a_verdict)]
    when: Many[str] = ()
    """Texts that must all be in what the judge is shown."""


Replies = Many[Annotated[ScriptedReply, BeforeValidator(_text_is_said)]]


class ScriptedAgent(Section):
    task: str
    """The sub-agent's whole first message."""
    replies: Replies = ()


class Script(Section):
    recorded: bool = False
    """Its texts are played as they stand, and a call must not fail unless it did then."""
    replies: Replies = ()
    agents: Many[ScriptedAgent] = ()
    agent: Replies = ()
    """What each sub-agent plays whose task is not in `agents`."""
    judge: Many[Annotated[ScriptedVerdict, BeforeValidator(_text_is_said)]] = ()

    @model_validator(mode="before")
    @classmethod
    def _list_is_replies(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"replies": value}

    @model_validator(mode="after")
    def _has_replies(self) -> Self:
        if not self.replies and not self.judge:
            raise BadValue("The script has no replies.", "List them, such as `- say: Done.`")
        return self


def read_script(path: Path) -> Script:
    return _parse(read_located(path), path)


@lru_cache(maxsize=16)
def _parse(text: str, path: Path) -> Script:
    return parse_document(text, path).validate(Script)
