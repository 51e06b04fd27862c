"""What a template asks, and which answers it takes."""

import os
import re
from pathlib import Path
from typing import Literal

from perdure.contracts import selectors
from perdure.contracts.params import Param
from perdure.contracts.templates import split
from perdure.contracts.values import Regex
from perdure.core import hosts
from perdure.core.fields import Section, Words
from perdure.core.problems import BadValue, shown
from perdure.tools.base import ToolError
from perdure.tools.web.host_rules import web_address
from perdure.tools.workspace import git

LONGEST_ANSWER = 4000
MOST_URLS = 50

Answer = str | int | list[str]
Kind = (
    Literal["text", "list", "number", "url", "urls", "host", "selector"]
    | Literal["file", "folder", "repository", "command"]
)


class Question(Section):
    ask: Words
    kind: Kind = "text"
    default: str | None = None
    """An empty one makes the answer optional."""
    pattern: Regex | None = None
    maximum: int = 10**12
    asked: bool = True
    """With `false`, it takes its default unless an answer is given beforehand."""

    def read(self, typed: str, folder: Path) -> Answer:
        """The answer in its type, with a path taken from `folder`. Raises BadValue."""
        text = typed.strip() or self.default
        if text is None:
            raise BadValue("This needs an answer.")
        if len(text) > LONGEST_ANSWER or not text.isprintable():
            raise BadValue(f"An answer is one line of up to {LONGEST_ANSWER:,} characters.")
        if not text:
            return text
        if split(text, None) != [text]:
            raise BadValue("An answer cannot hold a placeholder, or doubled braces.")
        if self.pattern and not re.fullmatch(self.pattern, text):
            raise BadValue(f"{shown(text)} is not of the right form.")
        match self.kind:
            case "list":
                return _list(text)
            case "number":
                return _number(text, self.maximum)
            case "url":
                return _url(text)
            case "urls":
                return _urls(text)
            case "host":
                return _host(text)
            case "selector":
                selectors.check(text, for_json=True, for_html=True)
            case "file" | "folder" | "repository":
                return str(_path(text, self.kind, folder))
        return text


def _list(text: str) -> list[str]:
    if not (entries := list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))):
        raise BadValue("This needs an answer.")
    return entries


def _number(text: str, maximum: int) -> int:
    try:
        return int(Param(type="integer", minimum=1, maximum=maximum).check(text))
    except BadValue as error:
        raise BadValue(f"It {error.cause}") from None


def _url(text: str) -> str:
    try:
        if " " not in text and ("://" in text or re.match(r"[^/]+[.:]", text)):
            return web_address(text)
    except ToolError:
        pass
    raise BadValue(f"{shown(text)} is not a web address.", "Write it like https://example.com/a.")


def _urls(text: str) -> list[str]:
    found = list(dict.fromkeys(map(_url, re.split(r",? +", text))))
    if len(found) > MOST_URLS:
        raise BadValue(f"A job takes up to {MOST_URLS} addresses.")
    return found


def _host(text: str) -> str:
    if "*" in text:
        raise BadValue(f"{shown(text)} is not one host.", "Write it like example.com.")
    return str(hosts.parse(text.split("://")[-1].partition("/")[0]))


def _path(text: str, kind: str, folder: Path) -> Path:
    path = Path(os.path.normpath(folder / os.path.expanduser(text)))  # noqa: PTH111
    # Unlike pathlib's, these functions raise nothing for a name that is too long.
    if not (os.path.isfile if kind == "file" else os.path.isdir)(path):
        raise BadValue(f"There is no {'file' if kind == 'file' else 'folder'} {str(path)[:200]}.")
    if kind == "repository" and not git.work_trees(path):
        raise BadValue(f"{path} is not in a git repository.")
    return path
