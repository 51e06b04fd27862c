"""Short labels, for the Web UI and the terminal."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

from perdure.core.messages import JsonObject

_LONGEST = 80
_LONGEST_DETAIL = 40
_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FILE_CONTENT = ("content", "old_string", "new_string")


def call_label(tool: str, arguments: JsonObject) -> str:
    """The tool and its most informative argument, as in `write_file digest.md`."""
    if isinstance(command := arguments.get("command"), str):
        arguments = {**arguments, "command": without_heading(command)}
    preferred = [
        arguments.get(name) for name in ("command", "pattern", "path", "to", "outcome", "name")
    ]
    if isinstance(tasks := arguments.get("tasks"), list):
        preferred.append(f"{len(tasks)} task{'' if len(tasks) == 1 else 's'}")
    values = (v for v in (*preferred, *arguments.values()) if isinstance(v, str | int | float))
    return one_line(f"{tool} {next(values, '')}")


def without_heading(script: str) -> str:
    """Strips a script's leading comments, which would take up all of a label."""
    return re.sub(r"\A(?:\s*+#.*+)++\s*+(?=\S)", "", script)


def distinct_labels(calls: Sequence[tuple[str, JsonObject]]) -> list[str]:
    """Calls with the same label get the arguments that differ, or else their number in order."""
    labels = [call_label(*call) for call in calls]
    for same in _duplicates(labels):
        names = {name for index in same for name in calls[index][1] if name not in _FILE_CONTENT}
        columns = {name: [_detail(calls[index][1].get(name)) for index in same] for name in names}
        shown: list[str] = []
        for name in sorted(names, key=lambda name: (max(map(len, columns[name])), name)):
            known = [columns[each] for each in shown]
            if len({*zip(*known, columns[name], strict=True)}) > len(
                {*zip(*known, strict=True)} or [()]
            ):
                shown.append(name)
        for row, index in enumerate(same if shown else ()):
            given = [f"{name}: {columns[name][row]}" for name in shown if name in calls[index][1]]
            labels[index] += f" ({', '.join(given)})" if given else ""
    for same in _duplicates(labels):
        for number, index in enumerate(same, 1):
            labels[index] += f" (call {number} of {len(same)})"
    return labels


def _duplicates(labels: list[str]) -> list[list[int]]:
    indexes = defaultdict(list)
    for index, label in enumerate(labels):
        indexes[label].append(index)
    return [same for same in indexes.values() if len(same) > 1]


def _detail(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return one_line(text, _LONGEST_DETAIL)


def one_line(text: str, longest: int = _LONGEST) -> str:
    line = " ".join(text.split(maxsplit=longest)[:longest])
    return line if len(line) <= longest else line[: longest - 1] + "…"


def last_lines(text: str, count: int = 15, longest: int = 400) -> str:
    """The end of a program's output, where it says how it ended or what it is doing."""
    earlier, *lines = ("\n" + text.rstrip()).rsplit("\n", count)
    half = longest // 2
    cut = [line if len(line) <= longest else f"{line[:half]}…{line[-half:]}" for line in lines]
    return "\n".join(["…", *cut] if earlier else cut)


def printable(text: str, keep: str = "\n\t") -> str:
    """Spells out escape codes and direction overrides, which could redraw a terminal."""
    return _CONTROL.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def unknown_spend(tokens: int, usd: float) -> str:
    """A phrase about unreported spend, to follow the known spend. Empty if there is none."""
    if not tokens:
        return ""
    if not usd:  # The model is free, or has no known price.
        return f"up to {tokens:,} tokens more may have been used"
    return f"up to {tokens:,} tokens / ${max(usd, 0.0001):,.4f} more may have been billed"


def cost_cell(usd: float, unknown_usd: float) -> str:
    """Formats a cost for a table cell."""
    return f"${usd:.4f}" + (f" (+ up to ${max(unknown_usd, 0.0001):.4f})" if unknown_usd else "")
