"""Masks the secrets in other versions of a credential file, which git or diff can print.

A stash, a branch or an old commit holds values that are in no file of the workspace.
"""

import posixpath
import re
from itertools import groupby

from perdure.core.masking import replace_spans
from perdure.tools.sensitive import names, values

_HUNKS = re.compile(
    r"(?m)^--- (?P<old>.+)\n\+\+\+ (?P<new>.+)\n(?P<body>(?:(?!--- .+\n\+\+\+ )[-+ @\\].*\n?)+)"
)
_REVISION_AND_PATH = re.compile(r"\bgit\b[^|;&\n]*?\s[\"']?[^\s:\"']*:(?:\d:)?([^\s\"';|&)]+)")


def masked(script: str, output: str) -> str:
    output = _HUNKS.sub(_masked_hunks, output)
    for path in _REVISION_AND_PATH.findall(script):
        output = _masked(path, output)
    return output


def _masked_hunks(found: re.Match[str]) -> str:
    paths = (found[side].partition("\t")[0].strip('"') for side in ("new", "old"))
    if not (path := next((each for each in paths if names.kind_of(f"/{each}", "")), None)):
        return found[0]
    parts = [found[0].removesuffix(found["body"])]
    for sign, lines in groupby(found["body"].splitlines(keepends=True), lambda line: line[0]):
        text = _masked(path, "".join(line[1:] for line in lines))
        parts += [sign + line for line in text.splitlines(keepends=True)]
    return "".join(parts)


def _masked(path: str, text: str) -> str:
    if (kind := names.kind_of(f"/{path}", "")) is None:
        return text
    return replace_spans(text, values.secret_spans(posixpath.basename(path), kind, text))
