"""Mistakes that show only when the fields of a contract are read together."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from perdure.config.limits import LEVELS
from perdure.contracts import selectors
from perdure.contracts.actions import READS
from perdure.contracts.model import Action, Contract, FeedSource, HttpCall, JudgeCheck, Source
from perdure.contracts.sources import MailSource
from perdure.contracts.templates import references, split, strings
from perdure.core.problems import Location, listed


class RuleViolation(NamedTuple):
    location: Location
    cause: str
    fix: str | None = None
    is_warning: bool = False


def contradictions(contract: Contract) -> Iterator[RuleViolation]:
    yield from _steps(contract)
    yield from _authority(contract)
    yield from _schedule(contract)
    yield from _skips(contract)
    yield from _names(contract)
    for name, action in contract.actions.items():
        yield from _action(("actions", name), action)
        yield from _reads(("actions", name), action)
        if action.push and not contract.worktree:
            cause = "This action pushes the run's branch, and the run has none."
            yield RuleViolation(("actions", name, "push"), cause, "Add `worktree: true`.")


def _steps(contract: Contract) -> Iterator[RuleViolation]:
    if not contract.steps:
        return
    judged = any(isinstance(check, JudgeCheck) for check in contract.verifier)
    for key in ("instructions", "skills") if judged else ("instructions", "skills", "model"):
        if getattr(contract, key):
            cause = f"`steps` run with no model, so `{key}` would do nothing."
            yield RuleViolation((key,), cause, f"Remove `{key}` or `steps`.")


def _authority(contract: Contract) -> Iterator[RuleViolation]:
    authority = contract.authority
    if authority.escalate and not authority.escalate_to:
        cause = "Nobody is named to answer for `escalate`."
        yield RuleViolation(("authority", "escalate"), cause, "Add `escalate_to: NAME`.")
    strictest = {
        (rule.tool, frozenset(rule.when.items())): level
        for level in LEVELS
        for rule in getattr(authority, level)
    }
    for level in LEVELS:
        for index, rule in enumerate(getattr(authority, level)):
            if (winner := strictest[rule.tool, frozenset(rule.when.items())]) != level:
                cause = f"`{rule.tool}` is also under `{winner}`, which is stricter and so wins."
                yield RuleViolation(
                    ("authority", level, index), cause, "Keep one.", is_warning=True
                )


def _schedule(contract: Contract) -> Iterator[RuleViolation]:
    trigger = contract.trigger
    if trigger.when == "changed" and not contract.sources:
        cause = "`when: changed` compares sources, and there are none."
        yield RuleViolation(("trigger", "when"), cause, "Add `sources`, or remove `when`.")
    if trigger.after == contract.name:
        cause = "A contract that starts after itself would never stop."
        yield RuleViolation(("trigger", "after"), cause, "Name another contract, or use `every`.")
    for section, moment, result in (
        ("trigger", trigger.at, "nothing will be scheduled"),
        ("stop", contract.stop.at, "the schedule is paused from the start"),
    ):
        if moment and trigger.localize(moment) <= datetime.now(UTC):
            cause = f"This time has passed, so {result}."
            yield RuleViolation((section, "at"), cause, "Give a later time.", is_warning=True)


def _names(contract: Contract) -> Iterator[RuleViolation]:
    for section in ("sources", "steps"):
        names = [each.name for each in getattr(contract, section)]
        for index, name in enumerate(names):
            if name and name in names[:index]:
                cause = f"Two {section} have the name `{name}`."
                yield RuleViolation((section, index, "name"), cause, "Rename one.")


def _skips(contract: Contract) -> Iterator[RuleViolation]:
    """Warns that one source's `skip_if` skips the whole run, even if others have new content."""
    news = [
        s for s in contract.sources if isinstance(s, FeedSource | MailSource) or _skips_if_empty(s)
    ]
    for index, source in enumerate(contract.sources):
        if len(news) > 1 and _skips_if_empty(source):
            yield RuleViolation(
                ("sources", index, "skip_if"),
                "The whole run is skipped whenever this source is empty, even if another has news.",
                "To run when any of them has news, remove each `skip_if` and add `when: changed` "
                "to `trigger`. With `required: false`, a source that is down stops no other.",
                is_warning=True,
            )


def _skips_if_empty(source: Source) -> bool:
    if source.skip_if is None:
        return False
    import regex

    pattern = "".join(part if isinstance(part, str) else "x" for part in split(source.skip_if))
    try:
        return regex.search(pattern, "", timeout=1) is not None
    except TimeoutError:
        return False


def _reads(location: Location, action: Action) -> Iterator[RuleViolation]:
    for key, call in action.calls.items():
        if key not in READS and call.select:
            cause = f"`select` narrows the answer of {listed(READS)}, and not of `{key}`."
            yield RuleViolation((*location, key, "select"), cause, "Remove it.")
        if "before" in key and isinstance(call, HttpCall) and call.method not in ("get", "post"):
            cause = f"`{key}` is a read, and a `{call.method}` changes something."
            yield RuleViolation((*location, key, call.method), cause, "Use `get`.")
    for key in ("before_undo", "skip_undo_if", "undo_only_if"):
        if getattr(action, key) and not action.undo:
            cause = f"`{key}` is for an undo, and there is none."
            yield RuleViolation((*location, key), cause, f"Add `undo`, or remove `{key}`.")
    for key in ("skip_undo_if", "undo_only_if"):
        named = selectors.fields_in(getattr(action, key) or "@")
        if not action.before and ("before" in named or ("now" in named and not action.before_undo)):
            cause = f"`{key}` looks at a read that this action does not make."
            yield RuleViolation((*location, key), cause, "Add `before`.")
    if (check := action.check) and check.select and getattr(action.do, "method", "") == "post":
        texts = (text for _, text in strings(check.model_dump()))
        used = {found.namespace for text in texts for found in references(text, ["before"])}
        if not (used & {"key", "before", "run"} or action.skip_undo_if):
            yield RuleViolation(
                (*location, "check", "select"),
                "An identical thing that was there already would pass for this call's own.",
                "Send `{key}` in it and look for that, or compare with `{before}`.",
                is_warning=True,
            )


def _action(location: Location, action: Action) -> Iterator[RuleViolation]:
    if action.read_only:
        is_get = isinstance(action.do, HttpCall) and action.do.method == "get"
        remedy = "add `read_only: false`" if is_get else "remove `read_only`"
        for key in ("before", "check", "undo", "once_per", "push"):
            if getattr(action, key):
                cause = f"This action is a read, so its `{key}` would never be used."
                fix = f"Remove `{key}`. If the call does change something, {remedy}."
                yield RuleViolation((*location, key), cause, fix)
    if action.once_for and not action.once_per:
        cause = "`once_for` says how long a `once_per` key holds, and there is none."
        yield RuleViolation((*location, "once_for"), cause, "Add `once_per`, or remove `once_for`.")
    if action.key_lifetime != Action.model_fields["key_lifetime"].default and not action.idempotent:
        cause = "`key_lifetime` applies only to a receiver that honours keys."
        yield RuleViolation(
            (*location, "key_lifetime"), cause, "Add `idempotent: true`, or remove it."
        )
