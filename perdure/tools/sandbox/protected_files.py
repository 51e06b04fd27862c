"""Lists the files that a command must not change: its contract's, and git's hooks and config."""

# os.path is used, because the tests of pathlib raise where access is denied.
# ruff: noqa: PTH112, PTH114

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from perdure.core.disk import real
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.files import protection, workspace_paths
from perdure.tools.sandbox import installation
from perdure.tools.workspace import contract_files, git
from perdure.tools.workspace.changes.comparison import Listing
from perdure.tools.workspace.changes.record import FileVersion
from perdure.tools.workspace.globs import Globs, is_cache


def known_paths(tool_env: ToolEnvironment) -> set[Path]:
    """Returns the resolved protected paths that can be found without walking the workspace.

    The supervisor recognises the rest as it meets them.
    """
    top = workspace_paths.root(tool_env)
    named = [
        *(tool_env.workspace / file for file in tool_env.protected),
        *installation.paths_in(top),
    ]
    named += _controls(tool_env, git.work_trees(top)[:1], [], nested=False)
    return {*map(real, named), *(link for path in named for link in _links_to(path))}


def all_paths(tool_env: ToolEnvironment, listing: Listing) -> set[Path]:
    """Returns all resolved protected paths.

    With no supervisor, a backend mounts those that exist read-only.
    """
    top = workspace_paths.root(tool_env)
    folders: dict[str, list[Path]] = {name: [] for name in (".git", "HEAD")}
    for path in listing:
        parent, _, name = path.rpartition("/")
        if name in folders and parent:
            folders[name].append(top / parent)
    trees = [*git.work_trees(top)[:1], *folders[".git"]]
    named = [
        *(tool_env.workspace / file for file in tool_env.protected),
        *installation.paths_in(top),
    ]
    named += [
        *_contracts(tool_env, listing),
        *_controls(tool_env, trees, folders["HEAD"], nested=True),
    ]
    return {*map(real, named), *matching_protect(tool_env, listing), *tool_env.file_access.guarded}


def matching_protect(tool_env: ToolEnvironment, listing: Listing) -> set[Path]:
    """Returns the outermost real paths that match `protect` or the instruction globs."""
    top = workspace_paths.root(tool_env)
    globs = Globs([*protection.resolved_globs(tool_env), *tool_env.instruction_globs])
    if globs.match("."):
        return {top}
    found = {path for path in listing if globs.match(path) and not is_cache(path)}
    outermost = (real(top / path) for path in found if path.rpartition("/")[0] not in found)
    return {path for path in outermost if path.is_relative_to(top)}


def _controls(
    tool_env: ToolEnvironment, trees: list[Path], maybe_bare: Iterable[Path], *, nested: bool
) -> Iterator[Path]:
    top, environ = workspace_paths.root(tool_env), tool_env.settings.environ
    directories = [*map(git.git_dir, trees), *filter(git.is_git_dir, maybe_bare)]
    for directory in dict.fromkeys([*directories, *map(git.common_dir, directories)]):
        if git.is_git_dir(directory):
            yield from git.controls(directory, nested=nested)
    yield from (
        t / ".git" for t in trees if os.path.islink(t / ".git") or not os.path.isdir(t / ".git")
    )
    configured = git.user_files(environ)
    for tree in trees:
        configured += git.configured_controls(environ, tree)
    yield from (path for path in configured if real(path).is_relative_to(top))


def _contracts(tool_env: ToolEnvironment, listing: Listing) -> Iterator[Path]:
    for name in filter(contract_files.is_yaml, listing):
        with suppress(ToolError):
            path, version = workspace_paths.resolve(tool_env, name), listing[name]
            if (
                _was_contract(path, version)
                if version.is_file
                else contract_files.holds_contract(path)
            ):
                yield path


@lru_cache(maxsize=20_000)
def _was_contract(path: Path, version: FileVersion) -> bool:
    """Caches the answer for each version, so that YAML files are not read before every command."""
    return contract_files.holds_contract(path)


def _links_to(path: Path, depth: int = 0) -> Iterator[Path]:
    """Yields the symlinks on the way to `path`."""
    for step in (path, *path.parents):
        if depth < 10 and os.path.islink(step):
            yield (link := real(step.parent) / step.name)
            yield from _links_to(link.parent / link.readlink(), depth + 1)
