"""Checks that a contract's sandbox or backend is available, and lets commands be undone."""

from collections.abc import Iterator

from perdure.config.settings import Settings
from perdure.contracts import step_data
from perdure.contracts.model import Contract
from perdure.contracts.rules import RuleViolation
from perdure.contracts.templates import references
from perdure.tools.backends import named
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.sandbox import bubblewrap, supervision


def sandbox_findings(
    contract: Contract, runs_commands: bool, settings: Settings
) -> Iterator[RuleViolation]:
    for index, step in enumerate(contract.steps):
        code = str(step.arguments.get("code")) if step.tool == "execute_code" else ""
        if references(code) or step_data.used_in(contract, code):
            cause = "A placeholder in `code` would let a value become part of the program."
            yield RuleViolation(("steps", index), cause, "Pass it to a script with `terminal`.")
    location, chosen = ("authority", "sandbox"), contract.authority.sandbox
    network = contract.authority.network
    tool_env = ToolEnvironment(
        settings, settings.home, sandbox=chosen, network=network, contract=contract
    )
    if runs_commands and (why := bubblewrap.why_no_host_filter(tool_env)):
        yield RuleViolation(("authority", "network"), why)
        return
    if chosen not in named.LOCAL:
        try:
            backend = named.backend(tool_env)
            in_use = backend and (runs_commands or backend.folder is not None)
            if backend and in_use and (why := backend.unavailable()):
                yield RuleViolation(location, why)
                return
        except ToolError as error:
            yield RuleViolation(location, str(error))
            return
    elif runs_commands and chosen != "none" and (why := bubblewrap.why_unavailable(settings)):
        if chosen == "auto":
            cause = "There is no sandbox here, so every command will wait for approval."
            cause += "" if contract.worktree else " None can be undone."
            fix = f"{why} To run them unconfined and alone instead, write `sandbox: none`."
            yield RuleViolation(location, cause, fix, is_warning=True)
        else:
            yield RuleViolation(location, why)
        return
    if runs_commands and (no_undo := supervision.why_no_undo(tool_env)):
        cause, fix = no_undo
        yield RuleViolation(location, f"Commands cannot be undone: {cause}.", fix, is_warning=True)
