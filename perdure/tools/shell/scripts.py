"""Finds the files that a command runs as code, as opposed to those that it only reads."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from perdure.tools.shell.wrappers import unwrap

_BASH = Language(tree_sitter_bash.language())
_DEEPEST = 8

_INTERPRETERS = {
    # By name: the options that take a value, and those with which there is no script file.
    r"(ba|da|z|k|a)?sh": ("-o -O --rcfile --init-file", "-c -s"),
    r"source|\.": ("", ""),
    r"(python|pypy)[\d.]*": ("-W -X", "-c -m"),
    r"node(js)?|tsx|ts-node|bun|deno": (
        "-r --require --import --loader --env-file --config",
        "-e -p --eval --print",
    ),
    r"ruby": ("-I -r -C", "-e"),
    r"perl": ("-I", "-e -E"),
    r"php": ("-d -c", "-r"),
    r"Rscript|lua|pwsh|fish|bats": ("", "-e -c"),
}
_RUNNERS = {"uv", "poetry", "pipenv", "pdm", "hatch", "pixi", "pipx", "coverage"}
_RUNNER_OPTIONS = (
    "--with -w --with-requirements --with-editable --python -p --project --directory --extra "
    "--group --only-group --no-group --package --env-file --index --from --spec --source -e"
)
_PYTEST_OPTIONS = "--ignore --ignore-glob --deselect --cov -k -m -p"


def in_script(script: str, cwd: Path, depth: int = 0) -> Iterator[Path]:
    """Yields the paths that a shell script would run, if they exist."""
    if depth > _DEEPEST:
        return
    # Whether a `cd` still holds depends on subshells and branches, so every folder is tried.
    folders = [cwd]
    for words in simple_commands(script):
        if words[0] in ("cd", "pushd") and words[1:]:
            entered = [path_of(words[-1], folder) for folder in folders]
            folders = list(dict.fromkeys([*folders, *filter(os.path.isdir, entered)]))
        for folder in folders:
            yield from in_command(words, folder, depth)


def in_command(words: list[str], cwd: Path, depth: int = 0) -> Iterator[Path]:
    """Yields the paths that a program with these arguments would run, if they exist."""
    if not words or depth > _DEEPEST:
        return
    if "/" in words[0]:
        yield path_of(words[0], cwd)
    inner = unwrap(words)
    for span in inner.commands:
        yield from in_command(words[span], cwd, depth + 1)
    for script in inner.scripts:
        yield from in_script(script, cwd, depth + 1)

    name, arguments = words[0].rpartition("/")[2], words[1:]
    if name in ("pytest", "py.test"):
        for before, word in pairwise(words):
            file = word.partition("::")[0]
            if file.endswith(".py") and before not in _PYTEST_OPTIONS.split():
                yield path_of(file, cwd)
    elif name in ("awk", "gawk", "sed", "jq", "make"):
        yield from (path_of(word, cwd) for before, word in pairwise(words) if before == "-f")
    elif command := _run_by(name, arguments):
        if "." in command[0]:
            yield path_of(command[0], cwd)
        yield from in_command(command, cwd, depth + 1)
    else:
        for pattern, (valued, inline) in _INTERPRETERS.items():
            if re.fullmatch(pattern, name):
                yield from _interpreted(name, arguments, valued, inline, cwd, depth)


def _run_by(name: str, arguments: list[str]) -> list[str]:
    """Returns the command that `uv run` or its like starts."""
    _, rest = split_options(arguments, _RUNNER_OPTIONS)
    if name in ("uvx", "npx"):
        return rest
    if name in _RUNNERS and rest[:1] == ["run"]:
        return split_options(rest[1:], _RUNNER_OPTIONS)[1]
    return []


def _interpreted(
    name: str, arguments: list[str], valued: str, inline: str, cwd: Path, depth: int
) -> Iterator[Path]:
    if name in ("bun", "deno") and arguments[:1] in (["run"], ["test"]):
        arguments = arguments[1:]
    options, operands = split_options(arguments, valued)
    if not options & set(inline.split()):
        yield from (path_of(script, cwd) for script in operands[:1])
    elif "-m" in options:
        yield from in_command(operands, cwd, depth + 1)


def split_options(arguments: list[str], valued: str) -> tuple[set[str], list[str]]:
    """Returns the leading options, with `-eu` as `-e` and `-u`, and what follows them."""
    options: set[str] = set()
    rest = list(arguments)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        word = rest.pop(0)
        if word == "--":
            break
        flags = [word] if word.startswith("--") else [f"-{letter}" for letter in word[1:]]
        for flag in flags:
            options.add(flag)
            if flag in valued.split():
                del rest[: flag == flags[-1]]
                break
    return options, rest


def simple_commands(script: str) -> Iterator[list[str]]:
    """Yields the words of each simple command, without their quotes, in the order of the text."""
    pending = [Parser(_BASH).parse(script.encode(errors="replace")).root_node]
    while pending:
        node = pending.pop()
        pending += reversed(node.children)
        if node.type == "command" and (name := node.child_by_field_name("name")):
            yield [_unquoted(word) for word in (name, *node.children_by_field_name("argument"))]


def _unquoted(word: Node) -> str:
    text = (word.text or b"").decode(errors="replace")
    with suppress(ValueError):
        text = " ".join(shlex.split(text))
    return text


def path_of(word: str, cwd: Path) -> Path:
    word = re.sub(r"^\$(PWD|\{PWD\}|\(pwd\))/", "./", word)
    word = re.sub(r"^(~|\$HOME|\$\{HOME\})/", lambda _: f"{Path.home()}/", word)
    return Path(os.path.normpath(cwd / word))
