"""What the model may read and never write, because a later run or git would act on it."""

import os
from pathlib import Path, PurePosixPath

from perdure.tools import disk, git, installation, workspace
from perdure.tools.base import Place, Refused
from perdure.tools.contract_files import is_contract, is_yaml
from perdure.tools.globs import Globs, fixed_part


def require_writable(place: Place, given: str, path: Path) -> None:
    """Raises Refused if the resolved `path` is one of the contract's, git's or Perdure's files."""
    if _is_among(path, [place.workspace / file for file in place.protected]):
        raise Refused(f"{given} belongs to this run's contract, so it is read-only.")
    if _is_among(path, installation.paths_in(workspace.root(place))):
        raise Refused(f"{given} is part of the Perdure that is running, so it is read-only.")
    if place.protect:
        for name in (workspace.relative(place, path), os.path.normpath(given)):
            require_unprotected(protected_globs(place), given, name)
    if _is_gits(place, given, path):
        raise Refused(f"{given} is part of git's own data, hooks or config, so it is read-only.")


def require_unprotected(globs: Globs, given: str, name: str) -> None:
    if not name.startswith(("/", "../")) and (glob := globs.match(name)):
        raise Refused(f"{given} is protected by the contract (`{glob}`), so it is read-only.")


def protected_globs(place: Place) -> Globs:
    return Globs(resolved_globs(place))


def resolved_globs(place: Place) -> list[str]:
    """The contract's `protect`. A glob that starts with a symlink also covers where that leads."""
    top, found = workspace.root(place), list(place.protect)
    for parts in (PurePosixPath(glob).parts for glob in place.protect):
        named = top.joinpath(*(fixed := fixed_part(parts)))
        if (target := disk.real(named)) != named and target.is_relative_to(top):
            found.append(str(target.relative_to(top).joinpath(*parts[len(fixed) :])))
    return found


def require_no_contract(given: str, path: Path, *versions: bytes | None) -> None:
    if (is_yaml(given) or is_yaml(path.name)) and any(map(is_contract, filter(None, versions))):
        raise Refused(
            f"{given} is or would be a Perdure contract, which only a person may write. "
            "Propose the text in your report."
        )


def _is_gits(place: Place, given: str, path: Path) -> bool:
    top = workspace.root(place)
    if any(map(git.is_dot_git, (*Path(given).parts, *path.parts[len(top.parts) :]))):
        return True
    if any(git.is_git_dir(folder) for folder in path.parents if folder.is_relative_to(top)):
        return True
    controls = git.user_files(place.settings.environ)
    for tree in git.work_trees(path.parent):
        controls += git.configured_controls(place.settings.environ, tree)
    return _is_among(path, controls)


def _is_among(path: Path, guarded: list[Path]) -> bool:
    """Whether `path` is one of these or lies in one, under any of its names."""
    folded = disk.folded(str(path))
    if any(folded.startswith(disk.folded(os.path.realpath(other))) for other in guarded):
        return True
    return workspace.has_other_names(path) and (
        workspace.identity(path) in map(workspace.identity, guarded)
    )
