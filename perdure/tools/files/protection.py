"""What the model may read and never write, because a later run or git would act on it."""

import os
from pathlib import Path, PurePosixPath

from perdure.core import disk
from perdure.tools.base import ToolEnvironment, ToolRefused
from perdure.tools.files import workspace_paths
from perdure.tools.sandbox import installation
from perdure.tools.workspace import git
from perdure.tools.workspace.contract_files import is_contract, is_yaml
from perdure.tools.workspace.globs import Globs, fixed_part


def require_writable(tool_env: ToolEnvironment, given: str, path: Path) -> None:
    """Raises ToolRefused if the resolved `path` belongs to the contract, git or Perdure."""
    if _is_among(path, [tool_env.workspace / file for file in tool_env.protected]):
        raise ToolRefused(f"{given} belongs to this run's contract, so it is read-only.")
    if _is_among(path, installation.paths_in(workspace_paths.root(tool_env))):
        raise ToolRefused(f"{given} is part of the Perdure that is running, so it is read-only.")
    if tool_env.protect:
        for name in (workspace_paths.relative(tool_env, path), os.path.normpath(given)):
            require_unprotected(protected_globs(tool_env), given, name)
    if _is_gits(tool_env, given, path):
        raise ToolRefused(
            f"{given} is part of git's own data, hooks or config, so it is read-only."
        )


def require_unprotected(globs: Globs, given: str, name: str) -> None:
    if not name.startswith(("/", "../")) and (glob := globs.match(name)):
        raise ToolRefused(f"{given} is protected by the contract (`{glob}`), so it is read-only.")


def protected_globs(tool_env: ToolEnvironment) -> Globs:
    return Globs(resolved_globs(tool_env))


def resolved_globs(tool_env: ToolEnvironment) -> list[str]:
    """Returns the contract's `protect` globs.

    One that starts with a symlink also covers its target.
    """
    top, found = workspace_paths.root(tool_env), list(tool_env.protect)
    for parts in (PurePosixPath(glob).parts for glob in tool_env.protect):
        named = top.joinpath(*(fixed := fixed_part(parts)))
        if (target := disk.real(named)) != named and target.is_relative_to(top):
            found.append(str(target.relative_to(top).joinpath(*parts[len(fixed) :])))
    return found


def require_no_contract(given: str, path: Path, *versions: bytes | None) -> None:
    if (is_yaml(given) or is_yaml(path.name)) and any(map(is_contract, filter(None, versions))):
        raise ToolRefused(
            f"{given} is or would be a Perdure contract, which only a person may write. "
            "Propose the text in your report."
        )


def _is_gits(tool_env: ToolEnvironment, given: str, path: Path) -> bool:
    top = workspace_paths.root(tool_env)
    if any(map(git.is_dot_git, (*Path(given).parts, *path.parts[len(top.parts) :]))):
        return True
    if any(git.is_git_dir(folder) for folder in path.parents if folder.is_relative_to(top)):
        return True
    controls = git.user_files(tool_env.settings.environ)
    for tree in git.work_trees(path.parent):
        controls += git.configured_controls(tool_env.settings.environ, tree)
    return _is_among(path, controls)


def _is_among(path: Path, guarded: list[Path]) -> bool:
    """Whether `path` is one of these or lies in one, under any of its names."""
    folded = disk.folded(str(path))
    if any(folded.startswith(disk.folded(os.path.realpath(other))) for other in guarded):
        return True
    return workspace_paths.has_other_names(path) and (
        workspace_paths.identity(path) in map(workspace_paths.identity, guarded)
    )
