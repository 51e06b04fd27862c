"""Checks text against `contains` and `matches`. Call it in a thread, since matching blocks."""

from perdure.contracts.checks import Expectation, TextMatch
from perdure.contracts.templates import render
from perdure.core.errors import PerdureError
from perdure.core.file_names import comparable
from perdure.core.problems import counted
from perdure.sources.patterns import fill_pattern, is_found
from perdure.verifiers.base import RunWork


def count(expected: TextMatch) -> int:
    has_schema = isinstance(expected, Expectation) and expected.schema is not None
    return len(expected.contains) + len(expected.matches) + has_schema


def all_met(expected: TextMatch) -> str:
    """Returns a sentence to follow the summary of a pass, if anything was expected."""
    return f" It meets {counted(count(expected), 'expectation')}." if count(expected) else ""


def unmet(expected: TextMatch, text: str, work: RunWork, subject: str = "It") -> list[str]:
    """Returns a sentence for each `contains` and `matches` that the text does not meet."""
    problems = []
    for needle in (render(each, work.values) for each in expected.contains):
        if needle not in text and comparable(needle) not in comparable(text):
            hint = " Upper and lower case count." if needle.casefold() in text.casefold() else ""
            problems.append(f"{subject} must contain `{needle}`.{hint}")
    for pattern in (fill_pattern(each, work.values) for each in expected.matches):
        try:
            if not is_found(pattern, text, multiline=True):
                problems.append(f"{subject} must match the regular expression `{pattern}`.")
        except PerdureError as error:
            problems.append(str(error))
    return problems
