"""What the model may read and never write, because a later run or git would act on it."""

import os
from pathlib import Path

from perdure.tools import disk, git, workspace
from perdure.tools.base import Place, ToolError
from perdure.tools.contract_files import is_contract, is_yaml


def require_writable(place: Place, given: str, path: Path) -> None:
    """Raises ToolError if the resolved `path` is one of the contract's files or of git's."""
    if _is_among(path, [place.workspace / file for file in place.protected]):
        raise ToolError(f"{given} belongs to this run's contract, so it is read-only.")
    if _is_gits(place, given, path):
        raise ToolError(f"{given} is part of git's own data, hooks or config, so it is read-only.")


def require_no_contract(given: str, path: Path, *versions: bytes | None) -> None:
    if (is_yaml(given) or is_yaml(path.name)) and any(map(is_contract, filter(None, versions))):
        raise ToolError(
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
