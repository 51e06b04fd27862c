"""Whether `worktree`, `setup` and `protect` can do here what they promise."""

from collections.abc import Iterator

from perdure.config.settings import Settings
from perdure.contracts.loader import ContractFile
from perdure.contracts.rules import RuleViolation
from perdure.core.errors import UsageError
from perdure.tools.backends import named
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.sandbox import bubblewrap, supervision
from perdure.tools.workspace.worktrees import plumbing
from perdure.tools.workspace.worktrees.state import Worktree


def workspace_findings(
    file: ContractFile, runs_commands: bool, settings: Settings, *, to_run: bool
) -> Iterator[RuleViolation]:
    contract = file.contract
    if not (contract.worktree or contract.setup or contract.protect):
        return
    tool_env = ToolEnvironment(settings, file.workspace, sandbox=contract.authority.sandbox)
    try:
        backend = named.backend(tool_env)
    except ToolError:
        return  # It is reported at `authority.sandbox`.
    if backend and backend.folder is not None:
        for key in ("worktree", "setup"):
            if getattr(contract, key):
                cause = f"`{key}` works on this machine, and the model's files are on another."
                yield RuleViolation(
                    (key,), cause, f"Remove `{key}`, or `sandbox: {tool_env.sandbox}`."
                )
    elif contract.worktree and file.workspace.is_dir():
        yield from _repository(Worktree.of(settings, contract.name, "RUN", file.workspace), to_run)
    if runs_commands:
        yield from _enforcement(file, tool_env)


def _repository(worktree: Worktree, to_run: bool) -> Iterator[RuleViolation]:
    is_warning = False
    try:
        plumbing.starting_point(worktree)
        is_warning = not to_run  # The machine that runs it may have an identity.
        plumbing.require_identity(worktree)
    except UsageError as error:
        yield RuleViolation(("worktree",), error.cause, error.fix, is_warning)


def _enforcement(file: ContractFile, tool_env: ToolEnvironment) -> Iterator[RuleViolation]:
    contract, fix = file.contract, "Use `sandbox: auto` on Linux 5.19 or later, with bubblewrap."
    if supervision.is_supervised(tool_env):
        return
    is_confined = bubblewrap.is_sandboxed(tool_env)
    if contract.protect:
        cause = (
            "Here a command can still create a new file that matches `protect`, unless its whole "
            "folder is protected."
            if is_confined
            else "`protect` holds for the file tools, but not for commands: they have no sandbox."
        )
        yield RuleViolation(("protect",), cause, fix, is_warning=True)
    if contract.worktree and not is_confined:
        cause = "With no sandbox, a command can change your checkout, branches and stash."
        yield RuleViolation(("worktree",), cause, fix, is_warning=True)
