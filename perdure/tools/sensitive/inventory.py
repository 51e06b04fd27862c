"""Lists the sensitive files of a workspace on this machine, and the secrets in them.

The functions here do blocking I/O.

Files are found among the 1,000 names nearest the top, by a command's own words, and by a scan of
200,000 names every ten minutes. A file of variables over 1 MB is masked whole.
"""

import os
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TypeVar

from perdure.core import disk
from perdure.core.errors import PerdureError
from perdure.core.key_shapes import KeyMatch
from perdure.core.masking import Masker
from perdure.tools.base import ToolEnvironment
from perdure.tools.files import text, workspace_paths
from perdure.tools.sensitive import names, values
from perdure.tools.sensitive.names import SensitiveKind, kind_of, may_be_sensitive
from perdure.tools.workspace import git
from perdure.tools.workspace.globs import Globs, fixed_part

K = TypeVar("K")
V = TypeVar("V")

QUICK_SCAN = 1_000
"""How many directory entries are scanned before each command, from the top down."""
DEEP_SCAN = 200_000
"""How many entries of a larger workspace are scanned before the first command."""
PLACEHOLDER = "perdure-masked-"
"""A command reads this prefix and the secret's name in place of a secret. It is valid in a URL."""

_DEEP_SCAN_SECONDS = 600
_FILE_TOOLS = ("files", "read_file", "write_file", "patch")
_MOST_CACHED = 256
_MOST_VALUES = 500
"""The most secret values from one file that are masked in every text."""
_LINKED_FROM_HOME = (
    *(".bashrc", ".bash_profile", ".bash_aliases", ".profile", ".zshrc", ".zshenv", ".zprofile"),
    *(".gitconfig", ".vimrc", ".tmux.conf", ".config/fish/config.fish", ".netrc", ".npmrc"),
    *(".ssh/config", ".ssh/authorized_keys", ".aws/credentials"),
)
"""Files in the home that are often symlinks into a repository of dot files."""


@dataclass(frozen=True)
class SensitiveFile:
    path: Path
    """The resolved path."""
    name: str
    """The file name that makes it sensitive, which may be that of a link to it."""
    kind: SensitiveKind
    data: bytes
    """The content, which is empty if the file is too large or cannot be read."""

    @cached_property
    def text(self) -> str:
        document = text.decode(self.data)
        return document.raw if document else ""

    @cached_property
    def spans(self) -> tuple[KeyMatch, ...]:
        return values.secret_spans(self.name, self.kind, self.text)

    @property
    def is_sensitive(self) -> bool:
        return self.kind is not SensitiveKind.CONFIG or bool(self.spans)


@dataclass(frozen=True)
class Inventory:
    files: dict[Path, SensitiveFile]
    """The sensitive files, without those that the contract allows or the run created."""
    allowed: tuple[Path, ...]
    created: tuple[Path, ...]
    earlier_secrets: tuple[tuple[str, str], ...] = ()
    """Secrets that the run's files held before. A command may have moved them, as to a stash."""

    @cached_property
    def secrets(self) -> tuple[tuple[str, str], ...]:
        found = list(self.earlier_secrets)
        for file in self.files.values():
            example = _example_beside(file) if file.spans else ""
            distinctive = islice(values.distinctive(file.text, file.spans), _MOST_VALUES)
            found += [(name, value) for name, value in distinctive if value not in example]
            found += [(span.name, PLACEHOLDER + span.name) for span in file.spans]
        return tuple(dict.fromkeys(found))


_latest: dict[tuple[Path, str], Inventory] = {}
_deep_scans: dict[tuple[Path, str], tuple[float, set[Path]]] = {}


def run_masker(tool_env: ToolEnvironment) -> Masker:
    """Returns a masker for the secrets in the settings and the workspace's credential files."""
    masker = tool_env.settings.masker(tool_env.secret_names)
    with suppress(PerdureError):  # The store is unavailable, which the caller will find out.
        if secrets := latest(tool_env).secrets:
            return _adding(masker, secrets)
    return masker


def latest(tool_env: ToolEnvironment) -> Inventory:
    """Returns the run's latest inventory. It is taken once for a run, and again by each command."""
    return _latest.get((tool_env.workspace, tool_env.run_id)) or take(tool_env)


def take(tool_env: ToolEnvironment, named: Iterable[Path] = (), *, deep: bool = False) -> Inventory:
    """Scans the workspace for sensitive files.

    `named` paths are examined wherever they lie. With `deep`, so is the rest of a large workspace.
    """
    top, globs = workspace_paths.root(tool_env), Globs(allowed_globs(tool_env))
    found = {
        file.path: file
        for path in sorted({*_candidates(tool_env, deep=deep), *named})
        if (file := file_at(path, str(top))) and file.is_sensitive
    }
    inside = {p: p.relative_to(top).as_posix() for p in found if p.is_relative_to(top)}
    allowed = [path for path, name in inside.items() if globs.match(name)]
    allowed += [disk.real(top / glob) for glob in allowed_globs(tool_env)]
    own = [top / name for name in created_names(tool_env)] if found or deep else []
    files = {path: found[path] for path in found.keys() - {*allowed, *own}}
    earlier = _latest.get((tool_env.workspace, tool_env.run_id))
    inventory = Inventory(files, tuple(allowed), tuple(own), earlier.secrets if earlier else ())
    if tool_env.run_id:
        _remember(_latest, (tool_env.workspace, tool_env.run_id), inventory)
    return inventory


def follow(tool_env: ToolEnvironment, paths: Iterable[Path]) -> None:
    """Adds the files that a command has moved, so that they stay known at any depth."""
    if (
        key := (workspace_paths.root(tool_env), tool_env.session_id or tool_env.run_id)
    ) in _deep_scans:
        _deep_scans[key][1].update(paths)


def file_at(path: Path, top: str) -> SensitiveFile | None:
    if (kind := kind_of(str(path), top)) and os.path.isfile(path):  # noqa: PTH113
        return SensitiveFile(disk.real(path), path.name, kind, disk.peek(path, values.LARGEST))
    return None


def created_names(tool_env: ToolEnvironment) -> set[str]:
    if tool_env.store is None:
        return set()
    from perdure.tools.sensitive import created  # `validate` must not load the store.

    return created.names(tool_env)


def allowed_globs(tool_env: ToolEnvironment) -> list[str]:
    """Returns `authority.sensitive_files`, and each file that a rule allows by its exact `path`."""
    if (contract := tool_env.contract) is None:
        return []
    authority = contract.authority
    rules = (*authority.alone, *authority.after_verify)
    paths = [rule.when.get("path", "") for rule in rules if rule.tool in _FILE_TOOLS]
    exact = [p for p in paths if fixed_part(PurePosixPath(p).parts) == [*PurePosixPath(p).parts]]
    return [*authority.sensitive_files, *(p for p in exact if kind_of(f"/{p}", ""))]


def user_home(tool_env: ToolEnvironment) -> Path:
    return disk.real(git.user_home(tool_env.settings.environ))


def _candidates(tool_env: ToolEnvironment, *, deep: bool) -> set[Path]:
    top, home = workspace_paths.root(tool_env), user_home(tool_env)
    found, is_whole = _walk(tool_env, [top], QUICK_SCAN)
    # A command can read the repository that its workspace is a subfolder of.
    above = [tree for tree in git.work_trees(top)[:1] if tree not in (top, home, Path("/"))]
    key = top, tool_env.session_id or tool_env.run_id
    at, earlier = _deep_scans.get(key, (0.0, set()))
    if deep and (above or not is_whole) and not (at and time.monotonic() < at + _DEEP_SCAN_SECONDS):
        at, earlier = time.monotonic(), earlier | _walk(tool_env, [top, *above], DEEP_SCAN)[0]
    # A file that was found once stays known, even if new files push it past the scan's limit.
    found |= earlier
    if key[1]:
        _remember(_deep_scans, key, (at, found))
    links = (home / name for name in _LINKED_FROM_HOME)
    return found | {p for p in links if (to := disk.real(p)) != p and to.is_relative_to(top)}


def _walk(tool_env: ToolEnvironment, tops: list[Path], most: int) -> tuple[set[Path], bool]:
    """Returns the paths with a sensitive name, and whether the scan was complete."""
    top, home = str(tops[0]), str(user_home(tool_env))
    skipped = {str(tool_env.settings.home), *map(str, tops)}
    found: set[Path] = set()
    for start in tops:
        folders = deque([str(start)])
        while folders:
            entries = _entries(folder := folders.popleft(), most + 1)
            is_in_dot_folder = "/." in folder
            for entry in entries[:most]:
                if entry.is_dir(follow_symlinks=False):
                    if not (
                        entry.name in names.INSTALLED
                        or entry.path in skipped
                        or (folder == home and entry.name.startswith("."))
                    ):
                        folders.append(entry.path)
                elif (is_in_dot_folder or may_be_sensitive(entry.name)) and kind_of(
                    entry.path, top
                ):
                    found.add(Path(entry.path))
            if (most := most - len(entries)) < 0:
                return found, False
    return found, True


def _entries(folder: str, most: int) -> list[os.DirEntry[str]]:
    found: list[os.DirEntry[str]] = []
    with suppress(OSError), os.scandir(folder) as entries:
        found += islice(entries, most)
    return found


def _example_beside(file: SensitiveFile) -> str:
    """Returns the text of the `.env.example` beside a file.

    A value copied from there is no secret.
    """
    examples = (file.path.parent / f".env.{end}" for end in ("example", "sample", "template"))
    plain = (path for path in examples if file.kind is SensitiveKind.ENV and not path.is_symlink())
    return "\n".join(disk.peek(path, values.LARGEST).decode(errors="replace") for path in plain)


@lru_cache(maxsize=32)
def _adding(masker: Masker, secrets: tuple[tuple[str, str], ...]) -> Masker:
    return masker.adding(secrets)


def _remember(cache: dict[K, V], key: K, value: V) -> None:
    cache.pop(key, None)
    cache[key] = value
    for oldest in list(cache)[:-_MOST_CACHED]:
        cache.pop(oldest, None)
