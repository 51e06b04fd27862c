"""A parent run's outcome and report, from the rows of its children."""

from collections.abc import Iterator, Sequence
from textwrap import indent

from sqlmodel import Session

from perdure.contracts.for_each import ForEach
from perdure.core.errors import Layer
from perdure.core.ids import short
from perdure.core.problems import counted
from perdure.core.states import RunStatus
from perdure.effects import branches, lifecycle
from perdure.schedules import outcomes
from perdure.schedules.for_each import retries
from perdure.store import items, runs
from perdure.store.items import key_of
from perdure.store.tables import RunRow

_MOST_NAMED = 100
_MOST_IN_A_LINE = 3
_LONGEST_REPORT = 4000
_KEYLESS = "Left out for having no key"


def conclude(db: Session, parent: RunRow, for_each: ForEach) -> None:
    """Seals a parent whose children have all closed. It succeeds only if each of them did."""
    children, counts = items.children(db, parent), parent.item_counts or {}
    failed = [child for child in children if child.status.is_bad]
    reported = [child for child in children if child.status is RunStatus.SUCCEEDED]
    done = len(children) - len(failed)
    fates = {child.id: _why_set_aside(db, child, for_each) for child in failed}
    parent.item_counts = counts | {"done": done, "newly_set_aside": sum(map(bool, fates.values()))}
    headline = f"{done:,} of {counted(len(children), 'item')} done"
    if failed:
        keys = ", ".join(map(key_of, failed[:_MOST_IN_A_LINE]))
        headline += f", {len(failed):,} failed ({keys}{', …' * (len(failed) > _MOST_IN_A_LINE)})"
    head = " ".join([f"{headline}.", *_notes(counts, for_each, children)])
    sections = [
        _section("Failed", [_failure(db, child, fates[child.id]) for child in failed]),
        _section("Done", [_result(db, child) for child in reported[:_MOST_NAMED]], len(reported)),
    ]
    report = "\n\n".join(filter(None, [head, *sections]))
    if failed:
        layer = next(filter(None, (child.failure_layer for child in failed)), Layer.AUTHORITY)
        reason = f"{headline}."
        lifecycle.seal(db, parent.id, RunStatus.FAILED, report=report, layer=layer, reason=reason)
    elif reported:
        lifecycle.seal(db, parent.id, RunStatus.SUCCEEDED, report=report)
    else:
        lifecycle.seal(db, parent.id, RunStatus.NOTHING_TO_REPORT, reason=head)


def why_idle(set_aside: Sequence[RunRow], keyless: int) -> str:
    said = "No item is new." + f" {_KEYLESS}: {keyless:,}." * bool(keyless)
    if not set_aside:
        return said
    named = [f"{key_of(run)} (run {short(run.id)})" for run in set_aside[:_MOST_IN_A_LINE]]
    more = ", …" * (len(named) < len(set_aside))
    return f"{said} {counted(len(set_aside), 'item')} set aside: {', '.join(named)}{more}."


def _notes(counts: dict[str, int], for_each: ForEach, children: Sequence[RunRow]) -> Iterator[str]:
    if left := counts["left"]:
        is_spent = any(map(retries.met_period_cap, children))
        why = "the budget is spent" if is_spent else f"`for_each.limit` is {for_each.limit:,}"
        yield f"Left for the next run: {left:,}, since {why}."
    if set_aside := counts["set_aside"]:
        yield f"Set aside earlier: {set_aside:,}."
    if repeats := counts["repeats"]:
        yield f"Left out for repeating another item's key: {repeats:,}."
    if keyless := counts.get("keyless"):
        yield f"{_KEYLESS}: {keyless:,}."


def _why_set_aside(db: Session, child: RunRow, for_each: ForEach) -> str | None:
    if (item := items.item_of_run(db, child)) is None:
        return None
    failed = retries.failures(db, item, child, runs.with_version(db, child.id)[1].behaviour)
    return retries.why_set_aside(db, child, failed, for_each.tries)


def _failure(db: Session, child: RunRow, why_set_aside: str | None) -> str:
    said = f"{key_of(child)} (run {short(child.id)}) {outcomes.predicate(db, child)}"
    if why_set_aside:
        again = f"To try again: perdure runs rerun {short(child.id)}"
        return f"{said} It is set aside, because {why_set_aside}. {again}"
    return f"{said} The next run tries it again." if items.item_of_run(db, child) else said


def _result(db: Session, child: RunRow) -> str:
    text = (child.report or "").strip()
    if len(text) > _LONGEST_REPORT:
        text = f"{text[:_LONGEST_REPORT]}…\nFor all of it: perdure runs show {short(child.id)}"
    if branch := branches.name_of(db, child.id):
        text += f"\nIts changes are on the branch {branch}."
    return f"{key_of(child)}: {text}"


def _section(title: str, entries: list[str], count: int | None = None) -> str:
    # An entry's later lines are indented, so that an item's text cannot pose as another entry.
    lines = [f"- {indent(entry, '  ').strip()}" for entry in entries[:_MOST_NAMED]]
    if more := (count or len(entries)) - len(lines):
        lines.append(f"- and {more:,} more")
    return "\n".join([f"{title}:", *lines]) if lines else ""
