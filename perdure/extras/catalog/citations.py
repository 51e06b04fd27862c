"""Checks that compare a report with the run's sources, with no model."""

_SECONDS = 2
_MOST_NAMED = 20


def cites_sources(report: str, sources: dict[str, str], pattern: str) -> bool | str:
    """The report has a match of the pattern, and each match stands in a source.

    It may be empty only if the sources are.
    """
    if not "".join([report, *sources.values()]).strip():
        return True
    if not (cited := _matches(pattern, report)):
        return "The report cites nothing from its sources in the form that was asked for."
    # The labels count, since a report names a source that could not be read.
    invented = _absent(cited, "\n".join([*sources, *sources.values()]))
    return f"The report has these, and no source does:{invented}" if invented else True


def covers_sources(report: str, sources: dict[str, str], pattern: str) -> bool | str:
    """Each match of the pattern in the sources stands in the report."""
    left_out = _absent(_matches(pattern, "\n".join(sources.values())), report)
    return f"The report leaves out:{left_out}" if left_out else True


def _matches(pattern: str, text: str) -> list[str]:
    """Of a pattern with groups, the last group that took part counts."""
    import regex

    found = regex.finditer(pattern, text, regex.MULTILINE, timeout=_SECONDS, concurrent=True)
    return list(dict.fromkeys(filter(None, (each[each.lastindex or 0] for each in found))))


def _absent(wanted: list[str], text: str) -> str:
    """A list of those that are not in the text. `/post/1` is not found in `/post/12`."""
    import regex

    def unwrapped(lines: str) -> str:
        return " ".join(regex.sub(r"\n> ", " ", lines).split())

    text = unwrapped(text)

    def is_there(each: str) -> bool:
        whole = rf"(?<![^\W_])(?<!\w[.-]){regex.escape(each)}(?![^\W_]|[./-]\w)"
        return each in text and bool(regex.search(whole, text, regex.ASCII, concurrent=True))

    absent = [each[:200] for each in wanted if not is_there(unwrapped(each))]
    if len(absent) > _MOST_NAMED:
        absent[_MOST_NAMED:] = [f"and {len(absent) - _MOST_NAMED:,} more"]
    return "".join(f"\n- {each}" for each in absent)
