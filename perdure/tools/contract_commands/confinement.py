"""Decides whether a contract's command runs in the sandbox or with its owner's rights. Blocks."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from perdure.contracts.model import CommandSource, ContractCommand, RunCall, SetupCommand
from perdure.contracts.rights import CommandRights
from perdure.core.network import Network
from perdure.core.settings import Settings
from perdure.tools import git, registry
from perdure.tools.backends import named
from perdure.tools.base import Place
from perdure.tools.changes import model_files, sealing
from perdure.tools.contract_commands import inspection, programs
from perdure.tools.disk import real

_WRITING_TOOLS = frozenset({"write_file", "patch", "terminal", "execute_code"})
_FOUND_UPWARDS = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg"),
    *("package.json", "node_modules", ".npmrc", ".yarnrc.yml", "uv.toml", ".venv", "Gemfile"),
    *("Cargo.toml", ".cargo/config.toml", "go.mod", "go.work", "justfile", "Rakefile"),
)
"""What tools look for in each folder above the one that they start in."""
_MODULE_ENDINGS = (".py", ".pyc", "/__init__.py")


@dataclass(frozen=True)
class Confinement:
    findings: inspection.Findings
    model_folders: set[Path]
    """Those of its folders in which a model can write, or has."""
    is_sandboxed: bool
    network: Network
    """In the sandbox."""

    @property
    def can_load_model_code(self) -> bool:
        return bool(self.model_folders and self.findings.loads_code_because)

    @property
    def needs_privileges(self) -> set[str]:
        return self.findings.programs & programs.NEED_PRIVILEGES


def words_of(command: ContractCommand) -> str | Sequence[str]:
    return command.run if isinstance(command, RunCall) else command.command


def decide(command: ContractCommand, place: Place) -> Confinement:
    # A worktree's scripts are copies of the checkout's, and it is there that other runs write.
    settings, workspace = place.settings, real(place.project)
    search_path = place.search_path or settings.environ.get("PATH") or os.defpath
    sealing.note_model_files(settings)
    found = inspection.inspect(words_of(command), workspace, search_path, settings)
    model_folders = _model_folders(found, workspace, settings)
    if _follows_own_model(command, place):
        model_folders.add(workspace)
    mode = sandbox_of(command, place)
    is_needed = mode == "auto" and bool(model_folders and found.loads_code_because)
    is_sandboxed = is_needed or mode == "bubblewrap" or command.limits_network
    network = place.network if command.network is None else command.network
    return Confinement(found, model_folders, is_sandboxed, network)


def _model_folders(found: inspection.Findings, workspace: Path, settings: Settings) -> set[Path]:
    home = real(git.user_home(settings.environ))
    repository = (tree for tree in git.work_trees(workspace)[:1] if tree != home)
    folders = {*map(real, found.folders), *repository}
    written = {folder for folder in folders if model_files.has_written_in(settings, folder)}
    above = (folder / name for folder in workspace.parents for name in _FOUND_UPWARDS)
    if any(path.exists() and model_files.has_written(settings, path) for path in above):
        written.add(workspace)
    return written


def shadowing_files(how: Confinement, place: Place) -> list[Path]:
    """Where the guard in Python is off: those that take the place of one of Python's modules."""
    if not (how.model_folders and how.findings.drops_python_guard):
        return []
    folders = {place.project, place.project / "src", *(s.parent for s in how.findings.scripts)}
    folders.update(place.worktree.copies(folders) if place.worktree else ())
    forms = [f"{name}{end}" for name in sys.stdlib_module_names for end in _MODULE_ENDINGS]
    return sorted(path for each in folders for form in forms if (path := each / form).is_file())


def sandbox_of(command: CommandRights, place: Place) -> str:
    return command.sandbox or ("none" if place.sandbox == "none" else "auto")


def _follows_own_model(command: ContractCommand, place: Place) -> bool:
    """Whether the contract's own model may have written there, in this run or an earlier one."""
    contract = place.contract
    if contract is None or contract.steps or _WRITING_TOOLS.isdisjoint(registry.offered(contract)):
        return False
    if contract.worktree and isinstance(command, SetupCommand | CommandSource):
        return False
    backend = named.backend(place)
    return backend is None or backend.folder is None
