"""`search_files`."""

import asyncio
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import regex
from pydantic import Field

from perdure.tools import disk, git, text, workspace
from perdure.tools.backends.folders import remote_folder
from perdure.tools.backends.named import LOCAL
from perdure.tools.base import Call, EffectClass, Facet, Place, Result, ToolError, Traits
from perdure.tools.changes.items import named
from perdure.tools.edits import explaining, path_facets
from perdure.tools.sensitive import access
from perdure.tools.typed import Arguments, TypedTool

LARGEST_SEARCHED = 20_000_000
MOST_MATCHES = 200

_SECONDS = 20
_SECONDS_FOR_ONE_MATCH = 3
_LONGEST_LINE = 300
_LONGEST_RESULT = 25_000
_MOST_REPEATS = 100_000


class SearchArguments(Arguments):
    pattern: str = Field(min_length=1, max_length=2000)
    """A regular expression. Start it with (?i) to ignore case."""
    path: str = "."
    """A folder or a file."""


class SearchFiles(TypedTool[SearchArguments]):
    traits = Traits(EffectClass.READ)

    def __init__(self) -> None:
        description = "Find lines in text files, as path:line:text. Skips what git ignores."
        super().__init__("search_files", description, SearchArguments)

    def timeout(self, call: Call) -> float:
        return 30 if call.place.sandbox in LOCAL else 60

    def facets(self, call: Call) -> list[Facet]:
        return path_facets(call)

    async def run(self, call: Call) -> Result:
        return Result(await asyncio.to_thread(_search, call, self.args(call)))


def _search(call: Call, args: SearchArguments) -> str:
    place, pattern = call.place, _compile(args.pattern)
    access.require_approved(call, args.path)
    is_candidate, mask = access.candidates(place), place.masker().text
    is_approved = call.needs_approval and access.is_guarded(place, args.path)
    withheld: list[str] = []

    def may_search(name: str) -> bool:
        if is_withheld := not is_approved and is_candidate(name) and access.is_guarded(place, name):
            withheld.append(name)
        return not is_withheld

    with explaining("search", args.path):
        files, unread = _contents(place, args.path, may_search)
    deadline = time.monotonic() + _SECONDS
    found: list[str] = []
    room, stopped = _LONGEST_RESULT, ""
    for name, data in files:
        # Searches the masked text, or a pattern could spell out a secret letter by letter.
        content = document.text if (document := text.decode(data)) else ""
        content = access.masked(place, name, content) if is_candidate(name) else mask(content)
        try:
            for line in _matches(pattern, content, deadline):
                room -= len(name) + len(line) + 2
                if len(found) == MOST_MATCHES or room < 0:
                    stopped = "There are more matches. Narrow the pattern or the path."
                    break
                found.append(f"{name}:{line}")
        except (TimeoutError, MemoryError):
            stopped = f"The search took too long and stopped in {name}. Simplify or narrow it."
        if stopped:
            break
    notes = [f"[{stopped}]"] if stopped else []
    if unread:
        notes.append(f"[{len(unread)} not searched, such as: {', '.join(unread[:3])}]")
    if withheld:
        notes.append(f"[Not searched, since reading them needs approval: {named(withheld)}]")
    return "\n".join([*found, *notes] if found or stopped else [_no_matches(args), *notes])


def _no_matches(args: SearchArguments) -> str:
    is_phrase = " " in args.pattern.strip()
    return "No matches." + " The words must stand exactly so: try just one of them." * is_phrase


def _contents(
    place: Place, given: str, may_search: Callable[[str], bool]
) -> tuple[Iterable[tuple[str, bytes]], list[str]]:
    """The files by name, and a list of the unreadable ones that fills as they are gone through."""
    if far := remote_folder(place):
        files, left_out = far.texts(far.locate(given), LARGEST_SEARCHED)
        return [item for item in files.items() if may_search(item[0])], left_out
    top, start = workspace.root(place), workspace.resolve(place, given)
    start.stat()
    unread: list[str] = []

    def each() -> Iterator[tuple[str, bytes]]:
        for path in _files(place, start, lambda path: may_search(path.relative_to(top).as_posix())):
            name = path.relative_to(top).as_posix()
            try:
                yield name, disk.read(top, path, LARGEST_SEARCHED)
            except OSError as error:
                unread.append(f"{name} ({error.strerror})")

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


def _matches(pattern: regex.Pattern[str], content: str, deadline: float) -> Iterator[str]:
    position, number = 0, 1
    while position < len(content):
        seconds = min(deadline - time.monotonic(), _SECONDS_FOR_ONE_MATCH)
        if seconds <= 0:
            raise TimeoutError
        match = pattern.search(content, position, concurrent=True, timeout=seconds)
        if match is None:
            return
        start = content.rfind("\n", 0, match.start()) + 1
        if start == len(content):
            return
        end = content.find("\n", match.start())
        end = len(content) if end < 0 else end
        number += content.count("\n", position, start)
        if end - start <= _LONGEST_LINE:
            yield f"{number}:{content[start:end]}"
        else:
            left = max(start, match.start() - _LONGEST_LINE // 3)
            excerpt = content[left : min(end, left + _LONGEST_LINE)]
            yield f"{number}:[from column {left - start + 1}] {excerpt}…"
        position, number = end + 1, number + 1


def _files(place: Place, start: Path, may_search: Callable[[Path], bool]) -> Iterator[Path]:
    """The files to search. Symlinks are passed over: their targets are found by their own names."""
    if not start.is_dir():
        yield from filter(may_search, [start])
        return
    skipped = {place.settings.home}
    for tree in git.work_trees(start)[:1]:
        skipped |= git.ignored(place.settings.environ, tree, start)
    for name, folders, files in os.walk(start):
        folder = Path(name)
        if folder != start and (".git" in folders or ".git" in files):
            skipped |= git.ignored(place.settings.environ, folder, folder)
        folders[:] = sorted(
            f
            for f in folders
            if not git.is_dot_git(f)
            and folder / f not in skipped
            and (f[0] != "." or may_search(folder / f))
        )
        for path in (folder / file for file in sorted(files) if not git.is_dot_git(file)):
            if path not in skipped and _may_open(place, path) and may_search(path):
                yield path


def _may_open(place: Place, path: Path) -> bool:
    try:
        if workspace.has_other_names(path):
            workspace.resolve(place, path)
        return not path.is_symlink()
    except (ToolError, OSError):
        return False
