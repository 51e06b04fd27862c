"""Whether the place where a contract's commands are to run is there, and lets them be undone."""

from collections.abc import Iterator

from perdure.contracts.model import Contract
from perdure.contracts.rules import Finding
from perdure.contracts.templates import references
from perdure.core.settings import Settings
from perdure.tools import sandbox, supervision
from perdure.tools.backends import named
from perdure.tools.base import Place, ToolError


def sandbox_findings(
    contract: Contract, runs_commands: bool, settings: Settings
) -> Iterator[Finding]:
    for index, step in enumerate(contract.steps):
        if step.tool == "execute_code" and references(str(step.arguments.get("code"))):
            cause = "A placeholder in `code` would let an input become part of the program."
            yield Finding(("steps", index), cause, "Pass it to a script with `terminal`.")
    location, chosen = ("authority", "sandbox"), contract.authority.sandbox
    network = contract.authority.network
    place = Place(settings, settings.home, sandbox=chosen, network=network, contract=contract)
    if runs_commands and (why := sandbox.why_no_host_filter(place)):
        yield Finding(("authority", "network"), why)
        return
    if chosen not in named.LOCAL:
        try:
            backend = named.backend(place)
            in_use = backend and (runs_commands or backend.folder is not None)
            if backend and in_use and (why := backend.unavailable()):
                yield Finding(location, why)
                return
        except ToolError as error:
            yield Finding(location, str(error))
            return
    elif runs_commands and chosen != "none" and (why := sandbox.why_unavailable(settings)):
        if chosen == "auto":
            cause = "There is no sandbox here, so every command will wait for approval."
            cause += "" if contract.worktree else " None can be undone."
            fix = f"{why} To run them unconfined and alone instead, write `sandbox: none`."
            yield Finding(location, cause, fix, is_warning=True)
        else:
            yield Finding(location, why)
        return
    if runs_commands and (no_undo := supervision.why_no_undo(place)):
        cause, fix = no_undo
        yield Finding(location, f"Commands cannot be undone: {cause}.", fix, is_warning=True)
