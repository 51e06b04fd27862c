"""Whether a contract's own commands can run here, and which lines they may need."""

import re
from collections.abc import Iterator
from pathlib import Path

from perdure.config.settings import Settings
from perdure.contracts.model import CommandCheck, Contract
from perdure.contracts.rules import RuleViolation
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.contract_commands import confinement, environment, runner
from perdure.tools.shell import network_use

_HINTS_AT_NETWORK = re.compile(r"https?://|\{secret\.|\b(install|localhost)\b")


def command_findings(
    contract: Contract, workspace: Path, settings: Settings, *, to_run: bool
) -> Iterator[RuleViolation]:
    authority = contract.authority
    tool_env = ToolEnvironment(
        settings,
        workspace,
        sandbox=authority.sandbox,
        network=authority.network,
        secret_names=contract.secret_names,
        contract=contract,
    )
    for location, command in contract.commands():
        try:
            how = confinement.decide(command, tool_env)
        except ToolError:
            return  # It is reported at `authority.sandbox`.
        for name in command.secrets:
            if not settings.get(name):
                fix = f"Export it, or store it with `perdure config set {name}`."
                where = (*location, "secrets")
                yield RuleViolation(where, f"The secret {name} is not set.", fix, not to_run)
        if problem := runner.why_cannot_run(command, tool_env, how):
            yield RuleViolation(location, *problem, is_warning=not to_run)
            continue
        # Most checks need nothing from outside, and a warning on every test suite would be noise.
        is_local = isinstance(command, CommandCheck) and not (
            network_use.fetches(command.command) or _HINTS_AT_NETWORK.search(command.command)
        )
        is_decided = command.network is not None or command.sandbox or how.network is True
        if how.is_sandboxed and not (is_local or is_decided):
            fact, fix = runner.describe_sandbox(how)
            yield RuleViolation(
                location, fact, f"{fix} If not, add `network: false`.", is_warning=True
            )
        if names := environment.withheld(command, tool_env, how):
            yield RuleViolation(
                location, *runner.describe_withheld(names, command), is_warning=True
            )
