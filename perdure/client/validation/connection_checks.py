"""Finds the connections that a contract names and that nobody is signed in to."""

from collections.abc import Iterator

from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.contracts.rules import RuleViolation
from perdure.contracts.templates import references, strings
from perdure.core.errors import did_you_mean


def connection_findings(
    contract: Contract, settings: Settings, principal: str, *, to_run: bool
) -> Iterator[RuleViolation]:
    """One that has lapsed is only a warning, since a run waits for it."""
    first_uses = {
        found.name: location
        for location, text in reversed(list(strings(contract.dump())))
        for found in references(text)
        if found.namespace == "connection"
    }
    if not first_uses:
        return
    from perdure.client.access.connections import of_home  # Other contracts need no SQL.

    known = {each.name: each for each in of_home(settings, principal)}
    for name, location in first_uses.items():
        fix = f"Run `perdure connect {name}`."
        if name not in known or not known[name].signed_in_at:
            fix = did_you_mean(name, known.keys() - {name}) or fix
            yield RuleViolation(location, f"There is no connection `{name}`.", fix, not to_run)
        elif problem := known[name].problem:
            cause = f"The connection `{name}` needs a sign-in: {problem}."
            yield RuleViolation(location, cause, fix, is_warning=True)
