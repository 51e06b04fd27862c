"""Tells the model when a write has broken a file's syntax. Nothing in the file is run."""

import json
import re
import sys
import time
import tomllib
from collections.abc import Callable

from perdure.core import python_source
from perdure.tools.files import text

LARGEST = 500_000
_YAML_SECONDS = 0.5

_TEMPLATE = re.compile(r"\{\{|\{%|<%|\$\{|^#(if|set|for)\b", re.MULTILINE)
_STRINGS = re.compile(r'"(?:[^"\\\n]|\\.)*+"?')
_COMMENTS_ALLOWED = re.compile(r"(^|/)([tj]sconfig[^/]*|\.vscode/[^/]*|\.?devcontainer\.json)$")

_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"

Problem = tuple[int, int, str]
"""A syntax error's line, column and message."""


def note(name: str, old: bytes | None, new: bytes) -> str:
    """Returns a line to add to the result, which is empty unless this write introduced an error."""
    language, find = _LANGUAGES.get(name.rpartition(".")[2].lower(), ("", None))
    if find is None or "." not in name or _COMMENTS_ALLOWED.search(name):
        return ""
    if not (problem := _problem(find, new)):
        return ""
    line, column, message = problem
    # A model that writes the same broken text again has not fixed it, so it is warned again.
    earlier = _problem(find, old) if old and old != new else None
    if old and earlier and _error_identity(earlier, old) == _error_identity(problem, new):
        return ""
    where = f"line {line}, column {column}"
    return f"\n[It is saved, but is not valid {language}: {where}: {message[:200].rstrip('.')}.]"


def _problem(find: Callable[[str], Problem | None], data: bytes) -> Problem | None:
    document = text.decode(data) if len(data) <= LARGEST else None
    if not document or document.doubt:
        return None
    try:
        return find(document.text) if document.text.strip() else None
    except Exception:  # The write has happened, so a failure of the parser is ignored.
        return None


def _error_identity(problem: Problem, data: bytes) -> tuple[str, str]:
    """Returns an error's message and line, which stay the same when the error only moves."""
    document = text.decode(data)
    lines = document.text.split("\n") if document else []
    return re.sub(r"\d+", "", problem[2]), "".join(lines[problem[0] - 1 : problem[0]]).strip()


def _python(source: str) -> Problem | None:
    try:
        python_source.parse(source)
    except SyntaxError as error:
        is_template = re.search(r"\{%|\{\{ *cookiecutter", error.text or "")
        return None if is_template else (error.lineno or 1, error.offset or 1, error.msg)
    return None


def _json(source: str) -> Problem | None:
    try:
        json.loads(source, parse_int=str)
    except json.JSONDecodeError as error:
        bare = _STRINGS.sub('""', source)
        is_json_lines = error.msg == "Extra data" and source[error.pos] in "{[" and error.colno == 1
        if not (is_json_lines or re.search(r"//|/\*", bare) or _TEMPLATE.search(bare)):
            example = ', as in {"name": "text"}' if "double quotes" in error.msg else ""
            return error.lineno, error.colno, error.msg + example
    return None


def _toml(source: str) -> Problem | None:
    try:
        tomllib.loads(source)
    except tomllib.TOMLDecodeError as error:
        if _TEMPLATE.search(_STRINGS.sub('""', source)):
            return None
        message, _, where = str(error).rpartition(" (at ")
        lines = source.rstrip("\n").split("\n")
        line, column = re.findall(r"\d+", where) or (len(lines), len(lines[-1]) + 1)
        return int(line), int(column), message
    return None


def _yaml(source: str) -> Problem | None:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError

    deadline = time.monotonic() + _YAML_SECONDS
    try:
        # Only events are parsed, so no tag needs to be known and no alias is expanded.
        for _ in YAML(typ="safe", pure=True).parse(source):
            if time.monotonic() > deadline:
                break
    except MarkedYAMLError as error:
        # `${{ … }}` is plain YAML, and common in workflow files.
        if not re.search(r"(?<!\$)\{\{|\{%|<%", source):
            return error.problem_mark.line + 1, error.problem_mark.column + 1, str(error.problem)
    return None


_LANGUAGES: dict[str, tuple[str, Callable[[str], Problem | None]]] = {
    "py": (_PYTHON, _python),
    "pyi": (_PYTHON, _python),
    "json": ("JSON", _json),
    "toml": ("TOML", _toml),
    "yaml": ("YAML", _yaml),
    "yml": ("YAML", _yaml),
}
