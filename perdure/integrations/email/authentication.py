"""Checks that the receiving server has authenticated a mail's From line (RFC 8601)."""

import re
from collections.abc import Sequence
from itertools import takewhile

from perdure.core import hosts

Headers = Sequence[tuple[str, str]]
"""A mail's headers from the top, with names in lower case and values that are not decoded."""

_RESULTS = "authentication-results"
_PAIR = re.compile(r'([\w./-]+)=((?:"[^"]*"|[^\s"])*)')
_ADDRESS = re.compile(r"[\[(](?:ipv6:)?([0-9a-f:.]+)[\])]")
_VERDICT = re.compile(r"\s*(dmarc|dkim|spf)\s*[=/]")
_PREAMBLE = re.compile(r"\s*(x-[\w-]+|bimi)\s*=")
_LONGEST = 8000


def is_proven(sender: str, headers: Headers, trusted: Sequence[str]) -> bool:
    """Whether a trusted server authenticated the sender.

    A server puts its own results above any that came with the mail, which prove nothing.
    """
    for index, (name, value) in enumerate(headers):
        if name != _RESULTS:
            continue
        if _is_trusted(server := server_of(value), trusted):
            parsed = [_clauses(each) for each in _servers_own(headers, index, trusted)]
            clauses = [clause for each, _ in parsed for clause in each[1:]]
            is_whole = all(is_whole for _, is_whole in parsed)
            return is_whole and _passes(clauses, sender.rpartition("@")[2])
        # If a sibling such as `mx2` received the mail, a header of the trusted `mx1` further down
        # came with the mail.
        if not server or _is_trusted(_unnumbered(server), [*map(_unnumbered, trusted)]):
            return False
    return False


def server_of(header: str) -> str:
    return "".join(_clauses(header)[0][0].split()[:1]).strip('"')


def _is_trusted(server: str, trusted: Sequence[str]) -> bool:
    names = [name.lower() for name in trusted]
    return server in names or any(n.startswith("*.") and server.endswith(n[1:]) for n in names)


def _unnumbered(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _servers_own(headers: Headers, first: int, trusted: Sequence[str]) -> list[str]:
    """Of the adjacent results from `first` on, those that the sender cannot have added."""
    adjacent = takewhile(
        lambda each: each[0] == _RESULTS and _is_trusted(server_of(each[1]), trusted),
        headers[first:],
    )
    block = [value for _, value in adjacent]
    above, below = (
        [value.lower() for name, value in part if name == "received"]
        for part in (headers[:first], headers[first:])
    )
    # All that the sender wrote lies below the line that records the mail's arrival.
    if above and below and all(map(_is_internal_hop, above)):
        # A server gives one DMARC result. A second shows that this line is the sender's too.
        return block if sum(map(_has_dmarc, block)) < 2 else []
    # Fastmail and iCloud start with other checks, and always go on to those of the sender.
    if any(map(_PREAMBLE.match, _clauses(block[0])[0][1:])):
        for index, header in enumerate(block):
            if any(map(_VERDICT.match, _clauses(header)[0][1:])):
                return block[: index + 1]
    return block[:1]


def _has_dmarc(header: str) -> bool:
    return any(clause.lstrip().startswith("dmarc") for clause in _clauses(header)[0][1:])


def _is_internal_hop(received: str) -> bool:
    """Whether a `Received` line records only the way from the receiving server to the mailbox."""
    addresses = list(filter(None, map(hosts.address_in, _ADDRESS.findall(received))))
    if any(map(hosts.is_public, addresses)):
        return False
    is_loopback = bool(addresses) and all(address.is_loopback for address in addresses)
    how = received.rpartition(" by ")[2]  # What stands before that is partly the sender's.
    return "with lmtp" in how or "(lmtp" in how or (is_loopback and "milter" in how)


def _passes(clauses: list[str], domain: str) -> bool:
    """Whether the results authenticate the domain.

    DKIM and SPF must name the very domain. Only DMARC knows which others belong with it.
    """
    passed = False
    for clause in clauses:
        if not (pairs := _PAIR.findall(re.sub(r"\s*=\s*", "=", " ".join(clause.split()), count=1))):
            continue
        (method, result), about = pairs[0], dict(reversed(pairs[1:]))
        match method.partition("/")[0]:
            case "dmarc" if result == "fail":
                return False
            case "dmarc":
                named = about.get("header.from", "")
            case "dkim":
                named = about.get("header.d") or about.get("header.i", "")
            case "spf":
                named = about.get("smtp.mailfrom", "")
            case _:
                continue
        passed |= result == "pass" and named.rpartition("@")[2].strip('"') == domain
    return passed


def _clauses(header: str) -> tuple[list[str], bool]:
    """Split at `;`, without comments, and whether that was beyond doubt.

    Servers copy the sender's own words into comments and quotes, where they prove nothing.
    """
    clauses, depth, is_quoted = [""], 0, False
    is_whole = len(header) <= _LONGEST
    for char in header[:_LONGEST].lower():
        if char == "\\" or (char == '"' and depth) or (char == ")" and not (depth or is_quoted)):
            is_whole = False
        elif char in "()" and not is_quoted:
            depth += 1 if char == "(" else -1
            clauses[-1] += " "
        elif char == ";" and not (depth or is_quoted):
            clauses.append("")
        elif not depth:
            is_quoted ^= char == '"'
            clauses[-1] += char
    return clauses, is_whole and not (depth or is_quoted)
