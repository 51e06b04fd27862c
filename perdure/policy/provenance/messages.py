"""Which part of a person's message is their own."""

import re

_QUOTED = re.compile(r"<data name=.*?(</data>|\Z)", re.DOTALL)
EARLIER = "earlier message"
"""Labels a quote of the sender or of this conversation, which is no instruction and no new text."""

_FORWARDED = re.compile(
    r"\A(\[[^\]\n]*\] *)?(fwd?|wg|tr|rv|enc) ?:"
    r"|^\[Forwarded\b|^[-_ ]*(Begin )?(Forwarded|Original) message[-_: ]*$",
    re.IGNORECASE | re.MULTILINE,
)
SPOKEN = "[Transcribed from a voice note, so a word may be misheard.]"
_ATTACHED = "[Attached, in the workspace: "


def own_words(text: str) -> str:
    """Returns the text without quoted data, and without all that follows a sign of forwarding."""
    text = without_data(text)
    forwarded = _FORWARDED.search(text)
    return text[: forwarded.start()] if forwarded else text


def without_data(text: str) -> str:
    return _QUOTED.sub("\n", text)


def untrusted_part(text: str) -> str | None:
    """Describes the part that somebody else wrote, for an approver. None if there is none."""
    if any(not each[0].startswith(f'<data name="{EARLIER}">') for each in _QUOTED.finditer(text)):
        return "text that was quoted in a message"
    if _FORWARDED.search(text):
        return "a forwarded message"
    return "an attached document" if _ATTACHED in text else None
