"""Mistakes in a contract's `for_each`, and in its use of `{item}`."""

import re
from collections.abc import Iterator

from perdure.contracts.model import Contract, HostSource
from perdure.contracts.placeholders import namespaces
from perdure.contracts.rules import RuleViolation
from perdure.contracts.templates import Reference, data_references, item_references, strings
from perdure.core.errors import did_you_mean
from perdure.core.problems import Location

_FOR_AN_ITEM = ("outcome", "instructions", "steps", "verifier", "actions", "mcp")
_NEAR_MISS = re.compile(r"(?<![{$])\{ *items?((?:\.[\w-]+)+) *\}|\{\{ *item((?:\.[\w-]+)+) *\}\}")
_IN_HOST = re.compile(r"(?:[^/?#]*//)?[^/?#]*\{item\b")


def item_mistakes(contract: Contract) -> Iterator[RuleViolation]:
    texts = [(at, text) for at, text in strings(contract.dump()) if "{" in text]
    if (for_each := contract.for_each) is None:
        for location, text in texts:
            if namespaces(location) and (found := item_references(text)):
                cause = f"`{found[0]}` stays text, since the contract has no `for_each`."
                fix = "Add `for_each: {source: NAME, key: id}`, if you meant an item."
                yield RuleViolation(location, cause, fix, is_warning=True)
        return
    named = {source.name: source for source in contract.sources if source.name}
    if (source := named.get(for_each.source)) is None:
        fix = did_you_mean(for_each.source, named) or f"Add `name: {for_each.source}` to one."
        yield RuleViolation(("for_each", "source"), f"No source is named `{for_each.source}`.", fix)
        return
    if isinstance(source, HostSource):
        fix = "Read the list with `url`."
        yield RuleViolation(("for_each", "source"), "Nothing is read from a `host`.", fix)
    if for_each.key and "{" in for_each.key:
        fix = "Write only the field's name, such as `id`."
        yield RuleViolation(("for_each", "key"), "`key` takes no placeholder.", fix)
    for location, text in texts:
        if location[0] != "for_each":
            yield from _in_text(location, text, for_each.source, is_trusted=source.trusted)


def _in_text(
    location: Location, text: str, source: str, *, is_trusted: bool
) -> Iterator[RuleViolation]:
    is_allowed = location[0] in _FOR_AN_ITEM and bool(namespaces(location))
    if (found := item_references(text)) and not is_allowed:
        cause = f"`{found[0]}` has no value here."
        fix = "Use it in `outcome`, `instructions`, a step, a check or an action's call."
        yield RuleViolation(location, cause, fix, location[-1] in ("description", "decides"))
    is_address = location[-1] == "url" or location[2:] == ("push", "to")
    is_request = is_address and location[0] in ("actions", "verifier") and len(location) < 5
    if found and is_request and _IN_HOST.match(text) and not is_trusted:
        cause = "Whoever wrote the item would choose the host that this request goes to."
        fix = f"Write the host out, or add `trusted: true` to `{source}` if its text is yours."
        yield RuleViolation(location, cause, fix)
    for each in data_references(text) if location[0] == "steps" else ():
        if (each.namespace, each.name) == ("source", source):
            cause = f"`{each}` is the whole list, and the steps run for one item."
            yield RuleViolation(location, cause, "Write `{item}`.")
    for near in _NEAR_MISS.finditer(text) if is_allowed else ():
        meant = Reference("item", tuple((near[1] or near[2]).split(".")[1:]))
        if near[0] != str(meant):
            cause = f"`{near[0]}` is no placeholder, and stays text."
            yield RuleViolation(location, cause, f"Did you mean `{meant}`?", is_warning=True)
