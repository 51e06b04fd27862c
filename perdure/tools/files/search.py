"""The `search_files` tool."""

import asyncio
import io
import math
import os
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import IO, Self

import regex
from pydantic import Field, model_validator

from perdure.core import charsets, disk, file_names
from perdure.tools.backends.folders import remote_folder
from perdure.tools.backends.named import LOCAL
from perdure.tools.base import (
    EffectClass,
    Facet,
    Invocation,
    InvocationResult,
    ToolEnvironment,
    ToolError,
    ToolTraits,
)
from perdure.tools.files import text_stream, workspace_paths
from perdure.tools.files.edits import EncodingName, explaining, path_facets
from perdure.tools.sensitive import access
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.typed import Arguments, TypedTool
from perdure.tools.workspace import git, globs
from perdure.tools.workspace.changes.items import named

LARGEST_SEARCHED = 20_000_000
MOST_MATCHES = 200

_SECONDS = 20
_SECONDS_FOR_ONE_MATCH = 3
_LONGEST_LINE = 300
_LONGEST_RESULT = 25_000
_MOST_REPEATS = 100_000
_LONGEST_MATCH = 50_000
"""A large file is searched in pieces, which overlap by this many characters."""


class SearchArguments(Arguments):
    pattern: str | None = Field(default=None, max_length=2000)
    """A regular expression for the text. Start it with (?i) to ignore case."""
    name: str | None = Field(default=None, max_length=200)
    """Part of a file's name, or a glob such as *.pdf."""
    path: str = "."
    """A folder or a file."""
    encoding: EncodingName = None
    """Only for files that are not UTF-8."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not (self.pattern or self.name):
            raise ValueError("Give `pattern`, `name` or both")
        return self

    def is_named(self, path: str) -> bool:
        """Compares `name` with the end of the path, in any case."""
        if not self.name:
            return True
        glob = disk.folded(self.name).strip("/").removeprefix("./").replace("**/", "*")
        glob = glob if globs.is_glob(glob) else f"*{glob}*"
        path = disk.folded(path if "/" in self.name else path.rpartition("/")[2])[:-1]
        return fnmatchcase(path, glob) or fnmatchcase(path, f"*/{glob}")


class SearchFiles(TypedTool[SearchArguments]):
    toolsets = ("files",)
    traits = ToolTraits(EffectClass.READ)

    def __init__(self) -> None:
        description = "Find files by name, or lines as path:line:text. Skips what git ignores."
        super().__init__("search_files", description, SearchArguments)

    def timeout(self, call: Invocation) -> float:
        return 30 if call.tool_env.sandbox in LOCAL else 60

    def facets(self, call: Invocation) -> list[Facet]:
        return path_facets(call)

    async def run(self, call: Invocation) -> InvocationResult:
        args = self.args(call)
        search = _search if args.pattern else _find_by_name
        return InvocationResult(await asyncio.to_thread(search, call, args))


def _find_by_name(call: Invocation, args: SearchArguments) -> str:
    access.require_approved(call, args.path)
    found, deadline = list[str](), time.monotonic() + _SECONDS
    with explaining("search", args.path):
        for name in _names(call, args.path):
            if time.monotonic() > deadline:
                return "\n".join([*found, "[The search took too long. Narrow the path.]"])
            if args.is_named(name):
                if len(found) == MOST_MATCHES:
                    return "\n".join([*found, "[There are more. Narrow the name or the path.]"])
                found.append(file_names.shown(name))
    return "\n".join(found) or "No file has such a name."


def _names(call: Invocation, given: str) -> Iterable[str]:
    """The files at or below a path, but not those in a folder whose listing needs approval."""
    tool_env = call.tool_env
    if remote := remote_folder(tool_env):
        return remote.names(remote.locate(given))
    top, start = workspace_paths.root(tool_env), workspace_paths.resolve_typed(tool_env, given)
    start.stat()

    def may_list(path: Path) -> bool:
        is_open = call.needs_approval or not path.is_dir()
        return is_open or not access.is_guarded(tool_env, path.relative_to(top).as_posix())

    return (path.relative_to(top).as_posix() for path in _files(tool_env, start, may_list))


def _search(call: Invocation, args: SearchArguments) -> str:
    tool_env, pattern = call.tool_env, _compile(unicodedata.normalize("NFC", args.pattern or ""))
    access.require_approved(call, args.path)
    is_candidate, masker = access.candidates(tool_env), run_masker(tool_env)
    default = tool_env.settings.config().encoding
    is_approved = call.needs_approval and access.is_guarded(tool_env, args.path)
    withheld: list[str] = []
    in_doubt: dict[str, charsets.UnknownEncoding] = {}

    def may_search(name: str) -> bool:
        if (
            is_withheld := not is_approved
            and is_candidate(name)
            and access.is_guarded(tool_env, name)
        ):
            withheld.append(name)
        return not is_withheld

    with explaining("search", args.path):
        files, unread = _contents(tool_env, args, may_search)
    deadline = time.monotonic() + _SECONDS
    found: list[str] = []
    space_left, stopped = _LONGEST_RESULT, ""
    for path, file in files:
        name = file_names.shown(path)
        try:
            try:
                encoding = charsets.identify(file, args.encoding, default)
            except charsets.UnknownEncoding as why:
                encoding, in_doubt[name] = charsets.UNKNOWN, why
            # The masked text is searched, or patterns could reveal a secret character by character.
            pieces = text_stream.masked(
                tool_env, masker, file, encoding, name if is_candidate(path) else None
            )
            for line in _matches(pattern, pieces, deadline):
                space_left -= len(name) + len(line) + 2
                if len(found) == MOST_MATCHES or space_left < 0:
                    stopped = "There are more matches. Narrow the pattern or the path."
                    break
                found.append(f"{name}:{line}")
        except (TimeoutError, MemoryError):
            stopped = f"The search took too long and stopped in {name}. Simplify or narrow it."
        except charsets.NotText:
            pass
        except OSError as error:
            unread.append(f"{name} ({error.strerror})")
        if stopped:
            break
    notes = [f"[{stopped}]"] if stopped else []
    if unread:
        notes.append(f"[{len(unread)} not searched, such as: {', '.join(unread[:3])}]")
    if in_doubt:
        examples = next(iter(in_doubt.values())).examples
        notes.append(
            f"[Only ASCII was searched in files of an unknown encoding: {named(list(in_doubt))}. "
            f"Call again with `encoding`, such as {examples}.]"
        )
    if withheld:
        notes.append(f"[Not searched, since reading them needs approval: {named(withheld)}]")
    return "\n".join([*found, *notes] if found or stopped else [_no_matches(args), *notes])


def _no_matches(args: SearchArguments) -> str:
    is_phrase = " " in (args.pattern or "").strip()
    return "No matches." + " The words must stand exactly so: try just one of them." * is_phrase


def _contents(
    tool_env: ToolEnvironment, args: SearchArguments, may_search: Callable[[str], bool]
) -> tuple[Iterable[tuple[str, IO[bytes]]], list[str]]:
    """Returns the open files with their names, and a list of the unreadable ones.

    The list fills as the files are iterated.
    """
    if remote := remote_folder(tool_env):
        files, left_out = remote.texts(remote.locate(args.path), LARGEST_SEARCHED)
        wanted = filter(may_search, filter(args.is_named, files))
        return [(name, io.BytesIO(files[name])) for name in wanted], left_out
    top, start = workspace_paths.root(tool_env), workspace_paths.resolve_typed(tool_env, args.path)
    start.stat()
    unread: list[str] = []

    def each() -> Iterator[tuple[str, IO[bytes]]]:
        for path in _files(
            tool_env, start, lambda path: may_search(path.relative_to(top).as_posix())
        ):
            if not args.is_named(name := path.relative_to(top).as_posix()):
                continue
            try:
                with disk.open_below(top, path, LARGEST_SEARCHED) as file:
                    yield name, file
            except OSError as error:
                unread.append(f"{file_names.shown(name)} ({error.strerror})")

    return each(), unread


def _compile(pattern: str) -> regex.Pattern[str]:
    # Compiling unrolls counted repeats, with no time-out: nested ones would exhaust the memory.
    counts = regex.findall(r"([)}]?)\{(\d+)", "".join(pattern.split()))
    of_groups = math.prod(int(count) or 1 for group, count in counts if group)
    longest = max((int(count) or 1 for group, count in counts if not group), default=1)
    if of_groups * longest > _MOST_REPEATS:
        raise ToolError("The pattern's {n} counts are too large. Use * or + instead.")
    try:
        return regex.compile(pattern, regex.MULTILINE, cache_pattern=False)
    except (regex.error, RecursionError, ValueError) as error:
        raise ToolError(
            f"The pattern is not a regular expression: {error}. "
            "Put a backslash before characters such as ( [ * + ? to match them as they are."
        ) from None


def _matches(pattern: regex.Pattern[str], pieces: Iterable[str], deadline: float) -> Iterator[str]:
    """Yields each line in which a match starts, prefixed with its number."""
    text, position, number = "", 0, 1
    dropped = 0  # How many characters of the first line were cut from the start of `text`.
    is_reported = False  # Whether the line at `position` has been yielded.
    for piece in chain(pieces, [None]):
        text += unicodedata.normalize("NFC", piece or "")
        if piece is not None and len(text) < text_stream.PIECE:
            continue
        limit = len(text) if piece is None else len(text) - _LONGEST_MATCH
        while position < limit:
            if is_reported:
                end = text.find("\n", position)
                is_reported = end < 0
                position, number = (len(text), number) if is_reported else (end + 1, number + 1)
                continue
            seconds = min(deadline - time.monotonic(), _SECONDS_FOR_ONE_MATCH)
            if seconds <= 0:
                raise TimeoutError
            match = pattern.search(text, position, concurrent=True, timeout=seconds)
            at = min(match.start(), limit) if match else limit
            position, number = at, number + text.count("\n", position, at)
            if match and (at < limit or (piece is None and text[-1] != "\n")):
                yield f"{number}:{_line_at(text, at, dropped)}"
                is_reported = True
        cut = max(position - _LONGEST_LINE, 0)
        dropped = cut - text.rfind("\n", 0, cut) - 1 if "\n" in text[:cut] else dropped + cut
        text, position = text[cut:], position - cut


def _line_at(text: str, at: int, dropped: int) -> str:
    """Returns the line, or if it is long, the part of it around `at`."""
    start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at)
    start, end = start or -dropped, len(text) if end < 0 else end
    if end - start <= _LONGEST_LINE:
        return text[start:end]
    left = max(start, at - _LONGEST_LINE // 3)
    return f"[from column {left - start + 1}] {text[left : min(end, left + _LONGEST_LINE)]}…"


def _files(
    tool_env: ToolEnvironment, start: Path, may_search: Callable[[Path], bool]
) -> Iterator[Path]:
    """Yields the files to search.

    Symlinks are skipped: their targets are found by their own names.
    """
    if not start.is_dir():
        yield from filter(may_search, [start])
        return
    skipped = {tool_env.settings.home}
    for tree in git.work_trees(start)[:1]:
        skipped |= git.ignored(tool_env.settings.environ, tree, start)
    for name, folders, files in os.walk(start):
        folder = Path(name)
        if folder != start and (".git" in folders or ".git" in files):
            skipped |= git.ignored(tool_env.settings.environ, folder, folder)
        folders[:] = sorted(
            f
            for f in folders
            if not git.is_dot_git(f)
            and folder / f not in skipped
            and (f[0] != "." or may_search(folder / f))
        )
        for path in (folder / file for file in sorted(files) if not git.is_dot_git(file)):
            if path not in skipped and _may_open(tool_env, path) and may_search(path):
                yield path


def _may_open(tool_env: ToolEnvironment, path: Path) -> bool:
    try:
        if workspace_paths.has_other_names(path):
            workspace_paths.resolve(tool_env, path)
        return not path.is_symlink()
    except (ToolError, OSError):
        return False
