"""Says briefly how a source differs from an earlier reading. It blocks, so call it in a thread."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any

LONGEST = 6000
"""The most characters of a difference."""
_LONGEST_LINE = 500
_MOST_COMPARED = 1000
"""Comparing by position takes quadratic time, so more lines than this are compared as sets."""
_ABSENT = object()


def difference(old: Any, new: Any) -> str:
    """Each value is text or JSON data. In the result, `-` marks what was, and `+` what is."""
    are_texts = isinstance(old, str) and isinstance(new, str)
    shown: list[str] = []
    size = 0
    for line in _of_text(old, new) if are_texts else _of_data(old, new, ""):
        line = line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}… [cut]"
        if (size := size + len(line) + 1) > LONGEST:
            return "\n".join([*shown, "[There are more differences, which are left out.]"])
        shown.append(line)
    return "\n".join(shown) or "Only order or layout has changed."


def _of_text(old: str, new: str) -> Iterator[str]:
    before, after = _lines(old), _lines(new)
    # One equal line is kept at each end, as context.
    start = max(_shared(before, after) - 1, 0)
    before, after = before[start:], after[start:]
    end = max(_shared(before[::-1], after[::-1]) - 1, 0)
    before, after = before[: len(before) - end], after[: len(after) - end]
    if max(len(before), len(after)) > _MOST_COMPARED:
        yield from (f"+ {line}" for line in Counter(after) - Counter(before))
        yield from (f"- {line}" for line in Counter(before) - Counter(after))
        return
    for number, group in enumerate(SequenceMatcher(None, before, after).get_grouped_opcodes(1)):
        yield from ["…"] if number else []
        for change, old_from, old_to, new_from, new_to in group:
            mark = " " if change == "equal" else "-"
            yield from (f"{mark} {line}" for line in before[old_from:old_to])
            yield from (f"+ {line}" for line in after[new_from:new_to] if change != "equal")


def _shared(first: list[str], second: list[str]) -> int:
    """How many lines at the start are equal."""
    return sum(takewhile(bool, (a == b for a, b in zip(first, second, strict=False))))


def _lines(text: str) -> list[str]:
    """Splits long lines too, after a sentence if possible, so that no change is cut off."""
    lines: list[str] = []
    for line in filter(str.strip, text.splitlines()):
        is_short = len(line) <= 400
        lines += [line] if is_short else re.findall(r".{1,400}?(?:[.!?;,] |$)|.{400}", line)
    return lines


def _of_data(old: Any, new: Any, path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**new, **old}:
            inner = f"{path}.{key}" if path else key
            yield from _of_data(old.get(key, _ABSENT), new.get(key, _ABSENT), inner)
    elif isinstance(old, list) and isinstance(new, list):
        yield from _of_lists(old, new, path)
    elif isinstance(old, str) and isinstance(new, str) and len(old) + len(new) > _LONGEST_LINE:
        yield from [f"In {path}:", *_of_text(old, new)] if old != new else []
    elif _ABSENT in (old, new) or _json(old) != _json(new):
        for mark, value in (("-", old), ("+", new)):
            if value is not _ABSENT:
                yield f"{mark} {path}: {_json(value)}" if path else f"{mark} {_json(value)}"


def _of_lists(old: list[Any], new: list[Any], path: str) -> Iterator[str]:
    """Pairs items by `id`, or else by position. An item that has only moved is no difference."""
    before, after = _by_id(old), _by_id(new)
    if before is None or after is None:
        before, after = _unmatched(old, new), _unmatched(new, old)
    for key in {**after, **before}:
        yield from _of_data(before.get(key, _ABSENT), after.get(key, _ABSENT), f"{path}[{key}]")


def _by_id(items: list[Any]) -> dict[str, Any] | None:
    found = {f"id={each['id']}": each for each in items if isinstance(each, dict) and "id" in each}
    return found if len(found) == len(items) else None


def _unmatched(items: list[Any], others: list[Any]) -> dict[str, Any]:
    left, found = Counter(map(_json, others)), {}
    for index, item in enumerate(items):
        left[text := _json(item)] -= 1
        if left[text] < 0:
            found[str(index)] = item
    return found


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
