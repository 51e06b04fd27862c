"""The choices that come with a question: how they are listed, and what a typed number may mean."""

import re
from collections.abc import Sequence

_STARTS_WITH_A_NUMBER = re.compile(r"\W*\d")


def labelled(choices: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs each choice with its list marker, which is a number or a dash."""
    if _are_numbered(choices):
        return [(f"{number}.", choice) for number, choice in enumerate(choices, 1)]
    return [("-", choice) for choice in choices]


def listed(choices: Sequence[str]) -> list[str]:
    return [f"{marker} {choice}" for marker, choice in labelled(choices)]


def with_number(choices: Sequence[str], typed: str) -> str | None:
    """The choice that was listed under this number, if any was."""
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
    return numbered.get(typed) if _are_numbered(choices) else None


def _are_numbered(choices: Sequence[str]) -> bool:
    """Whether to number the choices. Not if they are numbers: to "5, 10 or 25?", 3 means three."""
    return not any(_STARTS_WITH_A_NUMBER.match(choice) for choice in choices)
