"""Finds the secrets in the text of a sensitive file, and leaves its plain settings."""

import re
from collections.abc import Iterator
from functools import lru_cache

from perdure.core import key_shapes
from perdure.core.key_shapes import KeyMatch
from perdure.tools.sensitive.names import SensitiveKind

LARGEST = 1_000_000
"""The most bytes of a file that are searched for secrets."""

_SECRET_NAME = (
    r"(?i:(?:[a-z_.-]key|token|secret|pass(?:word|wd|phrase)?|pwd|_pw|auth|credentials?|salt|_pin)"
    r"(?:[_-](?:base|data|\d+))?)"
)
_PLAIN_NAME = re.compile(
    r"(?i)(^|[_.-])(host(name)?|port|env(ironment)?|region|name|user(name)?|dir|path|file|model"
    r"|level|mode|bucket|version|from|locale|lang|tz|timezone|origins?|hosts|module|app|title)$"
)
_VALUE = (
    r"""(?:"(?P<double>(?:[^"\\]|\\.)*+)"|'(?P<single>[^']*+)'"""
    r"|(?P<bare>(?![{\[|>#])\S++(?:[ \t]++(?!#)\S++)*+))"
)
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,100}+)"
_VARIABLE = re.compile(rf"{_NAME}[ \t]*+=[ \t]*+{_VALUE}", re.DOTALL)
_SETTING = re.compile(rf"""{_NAME}["']?[ \t]*+[=:][ \t]*+{_VALUE}""", re.DOTALL)
_SECRET_SETTING = re.compile(
    rf"""(?<![\w.-])(?P<name>[\w.-]{{0,100}}?{_SECRET_NAME})["']?[ \t]*+[=:][ \t]*+{_VALUE}""",
    re.DOTALL,
)
_URL_PASSWORD = re.compile(r"://[^\s/:@]{0,200}+:(?!\$)([^\s/]{1,500})@")
_LONE_WORD = re.compile(r"(?m)^(?![#\[-])([^\s=]{8,}+(?:(?<=[^=]{40})={1,2})?)\r?$")
_LOGIN = re.compile(r"(?m)\bpassword[ \t]++(\S++)|^(?:[^:\s]*+:){4}(\S++)")
"""Matches a password as `.netrc` or `.pgpass` writes it."""

_NO_VALUE = re.compile(r"(?i:true|false|yes|no|on|off|null|none),?$|\$[{(]|\$[A-Z_]+\b|\{\{|$")
_PLAIN_VALUE = re.compile(
    r"[\d.]{1,15}[a-z]{0,2},?|[A-Z]?[a-z]{1,15}|[A-Z]{1,10}|\*|v\d+|[.~]*/[\w./-]*"
    r"|([\w.+-]+@)?([a-z0-9-]+\.)+[a-z]{2,}(:\d+)?|(localhost|[\d.]+):\d+"
)
_IDENTIFIER = re.compile(
    r"-\d{1,9}|--[a-z][\w=. -]*|[a-z]{1,6}\d|[a-z]{1,15}([_,/.-][a-z]{1,15}){1,2}"
)
"""Matches values such as `shop_orders`, `s3` or `data/uploads`.

They are secret only if `_HINT` matches too.
"""
_HINT = re.compile(r"(?i)secret|token|key|pass|private|auth|cred|live|sign")
_URL = re.compile(r"[\w+:]{1,40}://([^\s/:@]*:[^\s/]*@)?[^\s@?]*(\?(\w++=\w{1,12}+&?){1,10})?")
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)[A-Za-z0-9]{16}|[0-9a-f]{8}-[0-9a-f]{4}-")
_LONGEST_PLAIN = 300


@lru_cache(maxsize=256)
def secret_spans(name: str, kind: SensitiveKind | None, text: str) -> tuple[KeyMatch, ...]:
    """Returns where the secrets are in the text of the file called `name`.

    In a file that is meant for secrets, a doubtful value counts as one.
    """
    label, spans = _label(name), list(key_shapes.find(text))
    settings = _SETTING if "secret" in name.casefold() else _SECRET_SETTING
    spans[:0] = _assigned(_VARIABLE if kind is SensitiveKind.ENV else settings, text)
    spans += _groups(_URL_PASSWORD, text, "password")
    if kind is SensitiveKind.KEY:
        spans += _groups(_LOGIN, text, "password")
    is_raw = name.endswith((".key", ".txt")) and "-----BEGIN" not in text
    if kind in (SensitiveKind.ENV, SensitiveKind.KEY) or is_raw:
        spans += _groups(_LONE_WORD, text, label)
    return tuple(spans)


def distinctive(text: str, spans: tuple[KeyMatch, ...]) -> Iterator[tuple[str, str]]:
    """Yields the names and values that are distinctive enough to mask in any text.

    A password such as `postgres` is not, since it is also a word.
    """
    for start, end, name in spans:
        lines = re.split(r"\s*\n\s*|\\n", text[start:end])
        for value in lines if len(lines) > 1 else [text[start:end]]:
            is_word = len(value) < 16 and value.isalpha() and value[1:].islower()
            is_phrase = value.count(" ") > 0 and not re.search(f"{_SECRET_NAME}$", name)
            if len(value) >= 8 and not (is_word or is_phrase or value.startswith("-----")):
                yield name, value


def _assigned(pattern: re.Pattern[str], text: str) -> Iterator[KeyMatch]:
    for found in pattern.finditer(text):
        name, group = found["name"], str(found.lastgroup)
        if _is_secret(name, found[group]):
            yield KeyMatch(*found.span(group), _label(name))


def _is_secret(name: str, value: str) -> bool:
    if _NO_VALUE.match(value):
        return False
    if re.search(f"{_SECRET_NAME}$", name) or len(value) > _LONGEST_PLAIN:
        return True
    if _RANDOM.search(_URL_PASSWORD.sub("", value)):
        return True
    if "://" in value:  # A URL's password is masked separately, so that the rest stays a URL.
        return not _URL.fullmatch(value)
    if _IDENTIFIER.fullmatch(value) and not _HINT.search(f"{name} {value}"):
        return False
    return not (_PLAIN_NAME.search(name) or _PLAIN_VALUE.fullmatch(value))


def _groups(pattern: re.Pattern[str], text: str, label: str) -> Iterator[KeyMatch]:
    return (KeyMatch(*found.span(found.lastindex or 0), label) for found in pattern.finditer(text))


def _label(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII).strip("_") or "value"
