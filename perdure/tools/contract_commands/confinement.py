"""Decides whether a contract's command runs in the sandbox or with its owner's rights. Blocks."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from perdure.contracts.model import CommandSource, ContractCommand, RunCall, SetupCommand
from perdure.contracts.rights import CommandRights
from perdure.core.network import Network
from perdure.tools import git, registry
from perdure.tools.backends import named
from perdure.tools.base import Place
from perdure.tools.changes import model_files, sealing
from perdure.tools.contract_commands import inspection, programs
from perdure.tools.disk import real

_WRITING_TOOLS = frozenset({"write_file", "patch", "terminal", "execute_code"})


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
        return bool(self.model_folders and self.findings.way_in)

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
    folders = {real(folder) for folder in found.folders}
    # A test runner looks for its settings upwards, as far as the top of the repository.
    home = real(git.user_home(settings.environ))
    folders.update(tree for tree in git.work_trees(workspace)[:1] if tree != home)
    model_folders = {each for each in folders if model_files.has_written_in(settings, each)}
    if _follows_own_model(command, place):
        model_folders.add(workspace)
    network = place.network if command.network is None else command.network
    decided = Confinement(found, model_folders, is_sandboxed=False, network=network)
    mode = sandbox_of(command, place)
    is_needed = mode == "auto" and decided.can_load_model_code
    return replace(
        decided, is_sandboxed=is_needed or mode == "bubblewrap" or command.limits_network
    )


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
