"""Which placeholders are allowed in which fields of a contract."""

import re
from collections.abc import Iterator, Mapping

from perdure.contracts.model import Contract, Param
from perdure.contracts.rules import RuleViolation
from perdure.contracts.step_rules import data_mistakes
from perdure.contracts.templates import Reference, references, split, strings
from perdure.core.errors import did_you_mean
from perdure.core.problems import Location

_EVERYWHERE = frozenset({"input", "run"})
_NEAR_MISS = re.compile(r"(?<![{$])\{ *(input|param|secret|connection)s?\.([\w-]+) *\}")
_DOUBLED = re.compile(r"\{\{ *((?:input|param|secret|connection)\.[\w-]+) *\}\}")
_ONLY_IN = {
    "param": "an action's calls, conditions, `push` and `once_per`, and under `mcp`",
    "key": "an action's calls and conditions, and the `arguments` under `mcp`",
    "result": "an action's `undo` and `before_undo`, or an `undo` under `mcp`",
}


def misplaced_placeholders(contract: Contract) -> Iterator[RuleViolation]:
    for location, text in strings(contract.dump()):
        if "{" not in text:
            continue
        allowed = namespaces(location)
        for reference in references(text, ["before"]):
            if reference.namespace == "connection" and "secret" in allowed:
                yield from _not_a_connection(location, reference)
            elif reference.namespace == "before":
                yield from _before(contract, location, reference)
            elif reference.namespace not in allowed:
                yield _not_here(location, reference, allowed)
            elif reference.namespace == "input":
                yield from _undeclared(location, reference, contract.inputs, "inputs")
            elif reference.namespace == "param" and location[0] == "actions":
                params = contract.actions[str(location[1])].params
                yield from _undeclared(location, reference, params, "params")
        if allowed:
            yield from _look_alikes(location, text)
            yield from data_mistakes(contract, location, text)


def namespaces(location: Location) -> frozenset[str]:
    """The placeholder namespaces allowed at this location. Empty where text is taken as it is."""
    match location:
        case ("actions", _, "skip_undo_if" | "undo_only_if") | ("actions", _, _, "select"):
            return _EVERYWHERE | {"param", "key"}
        case ("actions", _, "push", "to" | "token"):
            return _EVERYWHERE | {"secret"}
        case ("actions", _, "push", "branch" | "message"):
            return _EVERYWHERE | {"param"}
        case ("actions", _, "do" | "check" | "before", *_) | ("mcp", _, "check", "arguments", *_):
            return _EVERYWHERE | {"secret", "param", "key"}
        case ("actions", _, "undo" | "before_undo", *_) | ("mcp", _, "undo", "arguments", *_):
            return _EVERYWHERE | {"secret", "param", "key", "result"}
        case ("actions" | "mcp", _, "once_per") | ("mcp", _, "check", "found" | "missing"):
            return _EVERYWHERE | {"param"}
        case ("sources" | "verifier", _, "url" | "feed" | "calendar" | "command" | "headers", *_):
            return _EVERYWHERE | {"secret"}
        case ("consumer", "deliver", _) | ("setup", _, "command"):
            return _EVERYWHERE | {"secret"}
        case (
            ("outcome" | "instructions",)
            | ("steps", _, "arguments", *_)
            | ("sources", _, "file" | "skip_if" | "select")
            | ("sources", _, "arguments" | "options" | "mail" | "search", *_)
            | ("verifier", _, "file" | "judge" | "contains" | "matches" | "options", *_)
            | ("verifier", _, "report", "contains" | "matches", _)
        ):
            return _EVERYWHERE
    return frozenset()


def _before(contract: Contract, location: Location, found: Reference) -> Iterator[RuleViolation]:
    """Outside an action that has a `before`, `{before}` is text, as a jq filter may have it."""
    match location:
        case ("actions", str(name), "do" | "before" | "once_per" | "push", *_):
            if contract.actions[name].before:
                cause = f"`{found}` has a value only in an action's `check` and `undo`."
                yield RuleViolation(location, cause, f"For the text, write `{{{found}}}`.")
        case ("actions", str(name), "undo" | "check" | "before_undo", *_):
            if not contract.actions[name].before:
                cause = f"`{found}` stays text, since this action has no `before`."
                fix = "Add `before: {get: URL}`, if you meant its answer."
                yield RuleViolation(location, cause, fix, is_warning=True)


def _not_here(location: Location, reference: Reference, allowed: frozenset[str]) -> RuleViolation:
    if not allowed:
        cause = f"`{reference}` would stay as it is: this field takes no placeholders."
        # A description may well mention one.
        harmless = location[-1] in ("description", "decides") and not reference.is_secret
        return RuleViolation(location, cause, "Write the value itself.", is_warning=harmless)
    if reference.is_secret:
        cause = f"`{reference}` would be stored or shown to the model here."
        return RuleViolation(
            location, cause, "Use it in an action's call, a URL, a header or a command."
        )
    cause = f"`{reference}` has a value only in {_ONLY_IN[reference.namespace]}."
    return RuleViolation(location, cause, f"For the text itself, write `{{{reference}}}`.")


def _not_a_connection(location: Location, reference: Reference) -> Iterator[RuleViolation]:
    if reference.path[1:]:
        cause = f"`{reference}` looks inside a token, which is only text."
        yield RuleViolation(location, cause, f"Write `{{connection.{reference.name}}}`.")


def _undeclared(
    location: Location, reference: Reference, declared: Mapping[str, Param], section: str
) -> Iterator[RuleViolation]:
    if reference.name not in declared:
        fix = did_you_mean(reference.name, declared)
        declare = f"Declare it: `{section}: {{{reference.name}: string}}`."
        yield RuleViolation(
            location, f"`{reference}` is not one of the `{section}`.", fix or declare
        )
    elif reference.path[1:] and (kind := declared[reference.name].type) not in ("array", "object"):
        cause = f"`{reference}` looks inside `{reference.name}`, whose type is `{kind}`."
        yield RuleViolation(location, cause, f"Write `{{{reference.namespace}.{reference.name}}}`.")


def _look_alikes(location: Location, text: str) -> Iterator[RuleViolation]:
    for found in _NEAR_MISS.finditer(text):
        if found[0] != (meant := f"{{{found[1]}.{found[2]}}}"):
            yield RuleViolation(
                location, f"`{found[0]}` is no placeholder.", f"Did you mean `{meant}`?"
            )
    for found in _DOUBLED.finditer(text):
        cause = f"`{found[0]}` has doubled braces, so it stays text."
        yield RuleViolation(
            location, cause, f"For the value, write `{{{found[1]}}}`.", is_warning=True
        )
    match location[-1], split(text):
        case "url", [Reference(namespace="param") as base, _, *_] if location[0] != "mcp":
            cause = f"`{base}` is escaped, so it cannot be the start of a longer URL."
            yield RuleViolation(
                location, cause, "Start with the host, or with an input or a secret."
            )
