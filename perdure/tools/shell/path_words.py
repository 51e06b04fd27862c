"""Finds the words in a text that could be paths. The text may be shell, Python or output."""

import re

_PLAIN = re.compile(r"[\w./@+~-]{1,4096}")
_BETWEEN_OPERATORS = re.compile(r"""[^\s:;|&<>()'"`=,]{1,255}""")
_QUOTED = re.compile(r"""'([^'\n]{1,255})'|"([^"\n]{1,255})\"""")


def plain(text: str) -> list[str]:
    """Returns each run of the characters that most paths are made of, with `$HOME` as `~`."""
    return list(dict.fromkeys(_PLAIN.findall(re.sub(r"\$\{?HOME\}?", "~", text))))


def candidates(text: str) -> list[str]:
    """Returns the `plain` words, and those with other characters, or with spaces in quotes."""
    quoted = map("".join, _QUOTED.findall(text))
    return list(dict.fromkeys([*_BETWEEN_OPERATORS.findall(text), *plain(text), *quoted]))
