"""Whether a contract's hosts and its web tools fit each other."""

from collections.abc import Collection, Iterator

from perdure.contracts.model import Contract
from perdure.contracts.rules import RuleViolation
from perdure.contracts.sources import FeedSource, HostSource, UrlSource
from perdure.tools.web.host_rules import OPENING_TOOLS


def host_findings(contract: Contract, tools: Collection[str]) -> Iterator[RuleViolation]:
    opening = [name for name in OPENING_TOOLS if name in tools]
    sources = contract.sources
    hosts = [index for index, source in enumerate(sources) if isinstance(source, HostSource)]
    if opening and not hosts and not any(isinstance(s, UrlSource | FeedSource) for s in sources):
        cause = f"`{opening[0]}` reaches only the hosts under `sources`, and there are none."
        fix = 'Add `- host: example.com` there, or `- host: "*"` for any public host.'
        yield RuleViolation(("tools" if contract.tools else "steps",), cause, fix, is_warning=True)
    if hosts and not opening:
        cause, fix = "No tool of this contract uses a `host`.", "Add `web_fetch` to `tools`."
        yield RuleViolation(("sources", hosts[0], "host"), cause, fix, is_warning=True)
    if hosts and len(hosts) == len(sources) and contract.trigger.when == "changed":
        cause = "A `host` is not read, so `when: changed` would never see a change."
        yield RuleViolation(("trigger", "when"), cause, "Add the page as a `url` source.")
