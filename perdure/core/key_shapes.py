"""Finds API keys and private keys by the formats that their issuers give them.

Every repeat in a pattern is bounded or possessive, so a search takes linear time.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple


class KeyMatch(NamedTuple):
    start: int
    end: int
    name: str


class _Shape(NamedTuple):
    name: str
    markers: tuple[str, ...]
    """Every match holds one of these, so most texts need no regular expression."""
    pattern: str
    """If it has a group, only that is the secret."""


def _prefixed(name: str, prefixes: str, rest: str) -> _Shape:
    markers = tuple(prefixes.split())
    return _Shape(name, markers, f"(?:{'|'.join(map(re.escape, markers))}){rest}")


_ALNUM, _URL_SAFE, _BASE64 = "[A-Za-z0-9]", "[A-Za-z0-9_-]", "[A-Za-z0-9+/]"
_PRIVATE_KEY = "private_key"
_PEM_LABEL = "[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_IN_PEM = r"(?:(?!-----)[\s\S])"
"""Between two lines of a key there may be escapes, quotes, line numbers or a diff's signs."""
_PEM_REACH = 250

_SHAPES = (
    _Shape(
        _PRIVATE_KEY,
        ("PRIVATE KEY",),
        rf"-----BEGIN {_PEM_LABEL}(?:{_IN_PEM}{{0,160}}?{_BASE64}{{40,}}+=*+)++"
        rf"(?:{_IN_PEM}{{0,160}}?-{{5,6}}END {_PEM_LABEL})?",
    ),
    _prefixed("anthropic_key", "sk-ant-", f"{_URL_SAFE}{{24,}}+"),
    _prefixed("openrouter_key", "sk-or-v1-", f"{_ALNUM}{{32,}}+"),
    _prefixed("openai_key", "sk-proj- sk-svcacct- sk-admin-", f"{_URL_SAFE}{{24,}}+"),
    _prefixed("api_key", "sk-", f"{_ALNUM}{{32,}}+"),
    _prefixed("groq_key", "gsk_", f"{_ALNUM}{{48,}}+"),
    _prefixed("xai_key", "xai-", f"{_ALNUM}{{64,}}+"),
    _prefixed("huggingface_token", "hf_", f"{_ALNUM}{{34,}}+"),
    _prefixed("google_key", "AIza", f"{_URL_SAFE}{{35}}(?!{_URL_SAFE})"),
    _prefixed("google_client_secret", "GOCSPX-", f"{_URL_SAFE}{{28,}}+"),
    _prefixed("github_token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", "[A-Za-z0-9_]{36,}+"),
    _prefixed("gitlab_token", "glpat- glrt-", rf"{_URL_SAFE}{{20,}}+(?:\.\d\d\.{_ALNUM}++)?"),
    _prefixed("slack_token", "xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xapp-", "[A-Za-z0-9-]{20,}+"),
    _prefixed("stripe_key", "sk_live_ sk_test_ rk_live_ rk_test_", f"{_ALNUM}{{24,}}+"),
    _prefixed("sendgrid_key", "SG.", rf"{_URL_SAFE}{{22}}\.{_URL_SAFE}{{43}}"),
    _prefixed("npm_token", "npm_", f"{_ALNUM}{{36,}}+"),
    _prefixed("pypi_token", "pypi-AgE", f"{_URL_SAFE}{{50,}}+"),
    _prefixed("docker_token", "dckr_pat_", f"{_URL_SAFE}{{27,}}+"),
    _prefixed("digitalocean_token", "dop_v1_ doo_v1_ dor_v1_", "[a-f0-9]{64}"),
    _prefixed("shopify_token", "shpat_ shpca_ shppa_ shpss_", "[a-fA-F0-9]{32}"),
    _Shape("telegram_token", (":AA",), rf"(?:bot)?(\d{{8,10}}:AA{_URL_SAFE}{{33}})"),
    _prefixed("aws_key_id", "AKIA ASIA", f"[A-Z0-9]{{16}}(?!{_ALNUM})"),
    _Shape(
        "aws_secret_key",
        ("secret_access_key", "SECRET_ACCESS_KEY", "ecretAccessKey"),
        r"(?:secret_access_key|SECRET_ACCESS_KEY|[Ss]ecretAccessKey)[\\\"' \t]{0,8}[=:]"
        rf"[\\\"' \t]{{0,8}}({_BASE64}{{40}})(?!{_BASE64})",
    ),
)
NAMES = frozenset(shape.name for shape in _SHAPES)
_SHORTEST = 20

_IN_A_LONGER_WORD = re.compile(rf"(?:{_ALNUM}|{_URL_SAFE}{{12}})\Z")
_ESCAPE = re.compile(r"(?:\\[nrt]|%[0-9A-Fa-f]{2}|\x1b\[[0-9;]*m)\Z")
_SIGNED_LINK = ("Credential=", "AWSAccessKeyId=")
"""A presigned URL names its key's id, which is no secret there and which the link needs."""
_FILLER = re.compile(r"EXAMPLE|[xX]{12}|0{16}")
_WORD = re.compile(r"[a-z]{0,12}\d{0,4}|[A-Z]{1,12}")


def find(text: str) -> Iterator[KeyMatch]:
    """Yields the keys in the text, in no order. Two matches may overlap."""
    if len(text) < _SHORTEST:
        return
    for shape in _SHAPES:
        if any(marker in text for marker in shape.markers):
            for found in re.finditer(shape.pattern, text):
                if shape.name == _PRIVATE_KEY or _is_key(found):
                    yield KeyMatch(*found.span(found.re.groups), shape.name)


def start_of_unfinished(text: str) -> int:
    """Where a key may begin that more text would complete or extend. Else the text's length."""
    import regex  # `re` cannot tell that the end of a text is the start of a match.

    start = len(text)
    for shape in _SHAPES:
        for found in regex.finditer(shape.pattern, text, partial=True):
            is_open_block = shape.name == _PRIVATE_KEY and not found[0].endswith("-----")
            if len(text) - found.end() <= (_PEM_REACH if is_open_block else 0):
                start = min(start, found.start())
    return start


def _is_key(found: re.Match[str]) -> bool:
    """False for a piece of encoded data, and for a placeholder such as `sk-ant-your-key-here`."""
    before, key = found.string[max(0, found.start() - 16) : found.start()], found[found.re.groups]
    is_labelled = found.re.groups > 0
    if not is_labelled and _IN_A_LONGER_WORD.search(before) and not _ESCAPE.search(before):
        return False
    if key.startswith(("AKIA", "ASIA")) and before.endswith(_SIGNED_LINK):
        return False
    return not (_FILLER.search(key) or all(map(_WORD.fullmatch, re.split("[-_]", key))))
