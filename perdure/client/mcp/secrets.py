"""Finds the secrets in a server's settings, and puts `{secret.NAME}` in their place."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from perdure.config.sections.mcp import SECRET

_SECRET_NAME = re.compile(
    r"(key|token|secret|pass(word|wd|phrase)?|pwd|credentials?|auth(orization)?|cookie|bearer"
    r"|(?<![a-z])(pat|dsn|sig|signature|headers)|connection.?string)$",
    re.IGNORECASE,
)
_PAIR = re.compile(r"([\w.-]+)(=|: ?(?!//))(.+)", re.DOTALL)
_SCHEME = re.compile(r"((?:bearer|basic|token) +)?(.*)", re.IGNORECASE | re.DOTALL)
_CREDENTIAL = re.compile(
    r"://[^/@\s]*:[^@\s]+@|(?i:(key|token|secret|password|pwd|sig)\"?\s*[=:]|\bbearer )"
    r"|\b(sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA)[\w-]{12}"
    r"|(?<!sha256:)(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{24}"
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)
_PATH = re.compile(r"(~|\.{0,2})/\S*|[A-Za-z]:\\.*")
_NOTHING_TO_HIDE = ("", "true", "false", "none", "0", "1")


class SecretExtractor:
    """Extracts likely secrets only, since whatever `.env` holds is masked everywhere."""

    def __init__(self, server: str, stored: Mapping[str, str]) -> None:
        self._server = server
        self._stored = stored
        self.secrets: dict[str, str] = {}

    def sifted(self, stated: dict[str, Any]) -> dict[str, Any]:
        clean = dict(stated)
        for key in {"env", "headers"} & stated.keys():
            clean[key] = {name: self._value(name, text) for name, text in stated[key].items()}
        if "url" in stated:
            clean["url"] = self._value("url", stated["url"])
        if words := stated.get("command"):
            pairs = pairwise(words)
            clean["command"] = [words[0], *(self._argument(*pair) for pair in pairs)]
        return clean

    def _argument(self, before: str, word: str) -> str:
        is_value = re.fullmatch(r"-[\w-]+", before) and not word.startswith("-")
        if is_value and _SECRET_NAME.search(before):
            return self._value(before, word)
        if pair := _PAIR.fullmatch(word):
            return pair[1] + pair[2] + self._value(pair[1], pair[3])
        return self._value(before if is_value else "argument", word)

    def _value(self, label: str, text: str) -> str:
        if SECRET.search(text) or "${" in text or text.lower() in _NOTHING_TO_HIDE:
            return text
        by_name = _SECRET_NAME.search(label)
        is_path = _PATH.fullmatch(text) and (not by_name or re.search(r"\.\w+$|/\.", text))
        if is_path or not (by_name or _CREDENTIAL.search(text)):
            return text
        scheme, value = _SCHEME.fullmatch(text).groups("")  # type: ignore[union-attr]
        return f"{scheme}{{secret.{self._name_for(label, value)}}}"

    def _name_for(self, label: str, value: str) -> str:
        """Picks a variable for a secret, never one that holds another value, such as an API key."""
        name = stem = variable_name(f"MCP_{self._server}_{label}")
        taken, count = {**self._stored, **self.secrets}, 1
        while taken.get(name, value) != value:
            name = f"{stem}_{(count := count + 1)}"
        self.secrets[name] = value
        return name


def variable_name(text: str) -> str:
    return "_".join(re.findall("[A-Z0-9]+", text.upper()))
