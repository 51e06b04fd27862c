"""Whether `worktree`, `setup` and `protect` can do here what they promise."""

from collections.abc import Iterator

from perdure.contracts.loader import ContractFile
from perdure.contracts.rules import Finding
from perdure.core.errors import UsageError
from perdure.core.settings import Settings
from perdure.tools import sandbox, supervision
from perdure.tools.backends import named
from perdure.tools.base import Place, ToolError
from perdure.tools.worktrees import plumbing
from perdure.tools.worktrees.state import Worktree


def workspace_findings(
    file: ContractFile, runs_commands: bool, settings: Settings, *, to_run: bool
) -> Iterator[Finding]:
    contract = file.contract
    if not (contract.worktree or contract.setup or contract.protect):
        return
    place = Place(settings, file.workspace, sandbox=contract.authority.sandbox)
    try:
        backend = named.backend(place)
    except ToolError:
        return  # It is reported at `authority.sandbox`.
    if backend and backend.folder is not None:
        for key in ("worktree", "setup"):
            if getattr(contract, key):
                cause = f"`{key}` works on this machine, and the model's files are on another."
                yield Finding((key,), cause, f"Remove `{key}`, or `sandbox: {place.sandbox}`.")
    elif contract.worktree and file.workspace.is_dir():
        yield from _repository(Worktree.of(settings, contract.name, "RUN", file.workspace), to_run)
    if runs_commands:
        yield from _enforcement(file, place)


def _repository(worktree: Worktree, to_run: bool) -> Iterator[Finding]:
    is_warning = False
    try:
        plumbing.starting_point(worktree)
        is_warning = not to_run  # The machine that runs it may have an identity.
        plumbing.require_identity(worktree)
    except UsageError as error:
        yield Finding(("worktree",), error.cause, error.fix, is_warning)


def _enforcement(file: ContractFile, place: Place) -> Iterator[Finding]:
    contract, fix = file.contract, "Use `sandbox: auto` on Linux 5.19 or later, with bubblewrap."
    if supervision.is_supervised(place):
        return
    is_confined = sandbox.is_sandboxed(place)
    if contract.protect:
        cause = (
            "Here a command can still create a new file that matches `protect`, unless its whole "
            "folder is protected."
            if is_confined
            else "`protect` holds for the file tools, but not for commands: they have no sandbox."
        )
        yield Finding(("protect",), cause, fix, is_warning=True)
    if contract.worktree and not is_confined:
        cause = "With no sandbox, a command can change your checkout, branches and stash."
        yield Finding(("worktree",), cause, fix, is_warning=True)
