"""Short labels, for the Web UI and the terminal."""

from perdure.core.messages import JsonObject

_LONGEST = 80


def call_label(tool: str, arguments: JsonObject) -> str:
    """The tool and its most telling argument, as in `write_file digest.md`."""
    telling = [
        arguments.get(name) for name in ("command", "pattern", "path", "to", "outcome", "name")
    ]
    if isinstance(tasks := arguments.get("tasks"), list):
        telling.append(f"{len(tasks)} task{'' if len(tasks) == 1 else 's'}")
    values = (v for v in (*telling, *arguments.values()) if isinstance(v, str | int | float))
    return one_line(f"{tool} {next(values, '')}")


def one_line(text: str, longest: int = _LONGEST) -> str:
    line = " ".join(text[: 4 * longest].split())
    return line if len(line) <= longest else line[: longest - 1] + "…"


def unknown_spend(tokens: int, usd: float) -> str:
    """Follows what was spent. Empty if every request reported its usage."""
    if not tokens:
        return ""
    if not usd:  # The model is free, or has no known price.
        return f"up to {tokens:,} tokens more may have been used"
    return f"up to {tokens:,} tokens / ${max(usd, 0.0001):,.4f} more may have been billed"


def cost_cell(usd: float, unknown_usd: float) -> str:
    """For a table."""
    return f"${usd:.4f}" + (f" (+ up to ${max(unknown_usd, 0.0001):.4f})" if unknown_usd else "")
