"""The commands that prepare a workspace, and the globs that protect parts of it."""

from datetime import timedelta
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, model_validator

from perdure.contracts.rights import CommandRights
from perdure.core.fields import Duration, Words
from perdure.core.problems import BadValue, shown

MOST_GLOBS = 100
_LONGEST_GLOB = 500


class SetupCommand(CommandRights):
    """A command that prepares the workspace. Its text alone may stand for it."""

    command: Words
    """A shell command."""
    timeout: Duration = timedelta(minutes=10)
    """How long it may take."""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise BadValue(f"{shown(value)} is not a command.", "Write one, such as `npm ci`.")
        return {"command": value} if isinstance(value, str) else value


def _glob(text: str) -> str:
    path = PurePosixPath(text)
    if len(text) > _LONGEST_GLOB or "\0" in text:
        raise BadValue(f"A glob may have up to {_LONGEST_GLOB} characters, and no NUL.")
    if path.is_absolute() or ".." in path.parts or text.startswith("~/"):
        raise BadValue(
            f"{shown(text)} is not inside the workspace.",
            "Write it relative to the workspace, as in `tests/**`.",
        )
    if text.startswith("!"):
        raise BadValue("A glob has no exceptions with `!`.", "List only the files that are meant.")
    if any("{" in part and "," in part for part in path.parts):
        raise BadValue("A glob does not expand braces.", "Write one glob for each choice.")
    if any("**" in part and part != "**" for part in path.parts):
        raise BadValue("`**` must stand alone between slashes.", "Write it like `**/*.py`.")
    return text


ProtectedGlob = Annotated[Words, AfterValidator(_glob)]
