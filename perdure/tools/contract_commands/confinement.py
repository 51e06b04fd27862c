"""Decides whether a contract's command runs in the sandbox or with its owner's rights.

The functions here do blocking I/O.
"""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from perdure.config.network import Network
from perdure.config.settings import Settings
from perdure.contracts.model import CommandSource, ContractCommand, RunCall, SetupCommand
from perdure.contracts.rights import CommandRights
from perdure.core.disk import real
from perdure.tools import tool_names
from perdure.tools.backends import named
from perdure.tools.base import ToolEnvironment
from perdure.tools.contract_commands import inspection, programs
from perdure.tools.workspace import git
from perdure.tools.workspace.changes import finalize, model_files

_WRITING_TOOLS = frozenset({"write_file", "patch", "terminal", "execute_code"})
_FOUND_UPWARDS = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg"),
    *("package.json", "node_modules", ".npmrc", ".yarnrc.yml", "uv.toml", ".venv", "Gemfile"),
    *("Cargo.toml", ".cargo/config.toml", "go.mod", "go.work", "justfile", "Rakefile"),
)
"""The files that build and test tools look for in each folder above their working folder."""
_MODULE_ENDINGS = (".py", ".pyc", "/__init__.py")


@dataclass(frozen=True)
class Confinement:
    findings: inspection.Inspection
    model_folders: set[Path]
    """The command's folders in which a model can write, or has written."""
    is_sandboxed: bool
    network: Network
    """The network that the command has if it runs in the sandbox."""

    @property
    def can_load_model_code(self) -> bool:
        return bool(self.model_folders and self.findings.loads_code_because)

    @property
    def needs_privileges(self) -> set[str]:
        return self.findings.programs & programs.NEED_PRIVILEGES


def words_of(command: ContractCommand) -> str | Sequence[str]:
    return command.run if isinstance(command, RunCall) else command.command


def decide(command: ContractCommand, tool_env: ToolEnvironment) -> Confinement:
    # The checkout is inspected, because a worktree's scripts are copies of its scripts, and other
    # runs write there.
    settings, workspace = tool_env.settings, real(tool_env.project)
    search_path = tool_env.search_path or settings.environ.get("PATH") or os.defpath
    finalize.note_model_files(settings)
    found = inspection.inspect(words_of(command), workspace, search_path, settings)
    model_folders = _model_folders(found, workspace, settings)
    if _follows_own_model(command, tool_env):
        model_folders.add(workspace)
    mode = sandbox_of(command, tool_env)
    is_needed = mode == "auto" and bool(model_folders and found.loads_code_because)
    is_sandboxed = is_needed or mode == "bubblewrap" or command.limits_network
    network = tool_env.network if command.network is None else command.network
    return Confinement(found, model_folders, is_sandboxed, network)


def _model_folders(found: inspection.Inspection, workspace: Path, settings: Settings) -> set[Path]:
    home = real(git.user_home(settings.environ))
    repository = (tree for tree in git.work_trees(workspace)[:1] if tree != home)
    folders = {*map(real, found.folders), *repository}
    written = {folder for folder in folders if model_files.has_written_in(settings, folder)}
    above = (folder / name for folder in workspace.parents for name in _FOUND_UPWARDS)
    if any(path.exists() and model_files.has_written(settings, path) for path in above):
        written.add(workspace)
    return written


def shadowing_files(how: Confinement, tool_env: ToolEnvironment) -> list[Path]:
    """Returns the files that would shadow a standard module, if the Python import guard is off."""
    if not (how.model_folders and how.findings.drops_python_guard):
        return []
    folders = {
        tool_env.project,
        tool_env.project / "src",
        *(s.parent for s in how.findings.scripts),
    }
    folders.update(tool_env.worktree.copies(folders) if tool_env.worktree else ())
    forms = [f"{name}{end}" for name in sys.stdlib_module_names for end in _MODULE_ENDINGS]
    return sorted(path for each in folders for form in forms if (path := each / form).is_file())


def sandbox_of(command: CommandRights, tool_env: ToolEnvironment) -> str:
    return command.sandbox or ("none" if tool_env.sandbox == "none" else "auto")


def _follows_own_model(command: ContractCommand, tool_env: ToolEnvironment) -> bool:
    """Whether the contract's model may have written in the workspace, in any of its runs."""
    contract = tool_env.contract
    if (
        contract is None
        or contract.steps
        or _WRITING_TOOLS.isdisjoint(tool_names.offered(contract))
    ):
        return False
    if contract.worktree and isinstance(command, SetupCommand | CommandSource):
        return False
    backend = named.backend(tool_env)
    return backend is None or backend.folder is None
