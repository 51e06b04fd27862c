"""Mistakes in the use of `{source.NAME}` and `{step.NAME}`."""

import re
from collections.abc import Iterator

from perdure.contracts.model import Contract, HostSource
from perdure.contracts.rules import RuleViolation
from perdure.contracts.step_data import position
from perdure.contracts.templates import Reference, data_references, split
from perdure.core.errors import did_you_mean
from perdure.core.problems import Location, listed

_BRACED = re.compile(r"(?<![{$])\{ *([A-Za-z_][\w-]*)((?:[.\[][^\s{}]*)?) *\}")
_DOUBLED = re.compile(r"\{\{ *((?:source|step)\.[\w.-]+) *\}\}")


def data_mistakes(contract: Contract, location: Location, text: str) -> Iterator[RuleViolation]:
    match location:
        case ("steps", int(index), "arguments", *_):
            for reference in data_references(text):
                if problem := _problem(contract, index, reference):
                    yield RuleViolation(location, *problem)
            yield from _look_alikes(contract, location, text)
        case _:
            for reference in data_references(text):
                cause = f"`{reference}` stays text here: it has a value only in a step's arguments."
                fix = "Remove it. A model is given every source anyway."
                is_meant = position(contract, reference) is not None or reference.name.isdecimal()
                yield RuleViolation(location, cause, fix, is_warning=not is_meant)


def _problem(contract: Contract, index: int, reference: Reference) -> tuple[str, str] | None:
    at, kind = position(contract, reference), reference.namespace
    if at is None:
        entries = contract.steps if kind == "step" else contract.sources
        names = [name for each in entries if (name := getattr(each, "name", None))]
        fix = did_you_mean(reference.name, names) or (
            f"Use {listed(names)}."
            if names
            else f"Give the {kind} a `name`, and write `{{{kind}.NAME}}`."
        )
        return f"`{reference}` names no {kind}.", f"{fix} For the text, write `{{{reference}}}`."
    if kind == "source":
        is_host = isinstance(contract.sources[at], HostSource)
        cause = f"`{reference}` has no value, since nothing is read from a `host`."
        return (cause, "Read one page with `url`.") if is_host else None
    if at >= index:
        cause = f"`{reference}` is the result of step {at + 1}, which has not ended by then."
        return cause, "Name an earlier step, or change their order."
    tool = contract.steps[at].tool
    if any(rule.tool == tool and not rule.when for rule in contract.authority.after_verify):
        cause = f"`{reference}` has no value yet, since `{tool}` waits for the verifier."
        return cause, f"Move `{tool}` from `after_verify` to `alone`."
    return None


def _look_alikes(contract: Contract, location: Location, text: str) -> Iterator[RuleViolation]:
    """Braces are common in programs, so there only what names a real source or step counts."""
    is_program = location[-1] in ("command", "code")
    for found in _BRACED.finditer(text):
        word, rest = found.groups()
        if split(found[0], None) != [found[0]]:
            continue
        near = [k for k in ("source", "step") if word == k or did_you_mean(word.lower(), [k])]
        name = re.findall(r"[\w-]+", rest)[:1]
        guesses = [Reference(kind, tuple(name)) for kind in near]
        guesses += [] if is_program else [Reference(kind, (word,)) for kind in ("source", "step")]
        cause = f"`{found[0]}` is no placeholder."
        if meant := [g for g in guesses if g.name and position(contract, g) is not None]:
            fix = f"Write `{meant[0]}`, or reach into it as in `{str(meant[0])[:-1]}.items.0.id}}`."
            yield RuleViolation(location, cause, fix)
        elif not is_program and word.removesuffix("s") not in ("input", "param", "secret"):
            fix = f"Use `{{source.NAME}}` or `{{step.NAME}}`. For the text, write `{{{found[0]}}}`."
            if rest or word.removesuffix("s") in ("source", "step"):
                yield RuleViolation(location, cause, fix, is_warning=True)
    for found in _DOUBLED.finditer(text):
        if any(position(contract, each) is not None for each in data_references(f"{{{found[1]}}}")):
            cause = f"`{found[0]}` has doubled braces, so it stays text."
            yield RuleViolation(location, cause, f"For the value, write `{{{found[1]}}}`.", True)
