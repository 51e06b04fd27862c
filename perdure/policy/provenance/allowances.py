"""What a contract allows by name, whatever its run has read."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from perdure.contracts.model import Authority, Contract, Rule
from perdure.contracts.sources import HostSource
from perdure.core import hosts
from perdure.core.problems import BadValue
from perdure.policy.authority import AuthorityLevel, matches, rules_for
from perdure.policy.provenance import kinds, links
from perdure.tools import tool_names
from perdure.tools.base import Facet


def unattended(authority: Authority, tool: str) -> Iterator[Rule]:
    """The entries that let the tool run with no person."""
    for level, rule in rules_for(authority, tool):
        if level in (AuthorityLevel.ALONE, AuthorityLevel.AFTER_VERIFY):
            yield rule


def patterns(authority: Authority, tool: str, facet: Facet, argument: str) -> list[str]:
    """The globs for this argument, in those of the entries that match the call."""
    return [
        glob
        for rule in unattended(authority, tool)
        if (glob := rule.when.get(argument)) and (facet.plain or glob == "*")
        if matches(rule, facet)
    ]


def covers(glob: str, whole: str, value: str, *, is_address: bool) -> bool:
    """Whether a glob that matches a whole argument also vouches for this one target in it.

    `*@example.com` matches "eve@evil.example, bob@example.com", and `https://*.example.com/*`
    matches `https://evil.example/.example.com/`.
    """
    if glob == "*" or "*" not in glob:
        return True
    if is_address and "://" in glob:
        host = links.host_of(value)
        return "\\" not in host and fnmatchcase(host, links.host_of(glob))
    if value.count("@") > 1 or ("@" in value and len(value.split()) > 1):
        return False
    return value == whole or fnmatchcase(value, glob)


def reads_only_the_web(contract: Contract) -> bool:
    """Whether its runs hold only its own text and pages of the public hosts that it names."""
    named = _named_hosts(contract)
    if len(named) < len(contract.sources) or any(host.is_private for host in named):
        return False
    has_more = contract.inputs or contract.skills or contract.trigger.webhook
    return not has_more and {*tool_names.offered(contract)} <= kinds.WEB


def names_site(contract: Contract, site: str) -> bool:
    """Whether a `host` source other than `*` covers it. `site` may have a port."""
    try:
        host = hosts.parse(site)
    except BadValue:
        return False
    return any(each.covers(host.name, host.port or 443) for each in _named_hosts(contract))


def _named_hosts(contract: Contract) -> list[hosts.Host]:
    stated = (source.host for source in contract.sources if isinstance(source, HostSource))
    return [hosts.parse(each) for each in stated if each != "*"]
