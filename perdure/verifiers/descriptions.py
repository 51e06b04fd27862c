"""A check in words, for people and for the model that must pass it."""

import json
from collections.abc import Callable
from contextlib import suppress

from perdure.contracts.checks import (
    Check,
    CommandCheck,
    EffectCheck,
    Expectation,
    FileCheck,
    JudgeCheck,
    PluginCheck,
    ReportCheck,
    TextMatch,
    UrlCheck,
)
from perdure.contracts.templates import Reference, TemplateError, Values, as_text, split
from perdure.core.labels import one_line, without_heading
from perdure.verifiers.effect import how_often


def label(check: Check, fill: Callable[[str], str] = str) -> str:
    """Describes a check in one short line. Placeholders stay as written, or go through `fill`."""
    kind = type(check).__name__.removesuffix("Check").lower()
    if isinstance(check, CommandCheck):
        return one_line(f"{kind}: {fill(without_heading(check.command))}")
    if isinstance(check, ReportCheck):
        return kind
    return one_line(f"{kind}: {fill(str(getattr(check, kind)))}")


def describe(check: Check, values: Values | None = None) -> str:
    """Describes a check in one sentence.

    With `values`, inputs and `{run}` are filled in, but secrets never are.
    """
    match check:
        case FileCheck():
            demand = f"This run must write the file {_quoted(check.file, values)}"
            demand += _demands(", which must", check, values)
        case ReportCheck():
            demand = _demands("The report must", check.report, values)
            demand = demand or "The report must not be empty"
        case CommandCheck():
            demand = f"The command {_quoted(check.command, values)} must exit with 0"
            demand += _demands(", and its output must", check, values)
        case UrlCheck():
            demand = f"The page {_quoted(check.url, values)} must answer with a 2xx status"
            demand += _demands(", and must", check, values)
        case EffectCheck():
            demand = f"`{check.effect}` must be called {how_often(check)}"
        case JudgeCheck():
            question = " ".join(_quoted(check.judge, values).split())
            demand = f"A separate model must agree, from the run's work: {question}"
        case PluginCheck():
            options = (f"{key} {_quoted(as_text(v), values)}" for key, v in check.options.items())
            demand = f"The check `{check.plugin}` must pass"
            demand += f", with {' and '.join(options)}" if check.options else ""
    when = ", checked once the staged effects are out" if check.after_release else ""
    always = ", even if there is nothing to report" if check.always else ""
    return f"{demand}{when}{always}."


def _demands(opening: str, expected: TextMatch, values: Values | None) -> str:
    demands = [f"contain {_quoted(text, values)}" for text in expected.contains]
    demands += [f"match the regular expression {_quoted(p, values)}" for p in expected.matches]
    if isinstance(expected, Expectation) and (schema := expected.schema) is not None:
        shown = schema if isinstance(schema, str) else json.dumps(schema, ensure_ascii=False)
        demands.append(f"be valid against the JSON Schema `{shown}`")
    return f"{opening} {' and '.join(demands)}" if demands else ""


def _quoted(template: str, values: Values | None) -> str:
    if values is None:
        return f"`{template.strip()}`"
    text = "".join(_filled(part, values) for part in split(template, values))
    return f"`{text.strip()}`"


def _filled(part: str | Reference, values: Values) -> str:
    if isinstance(part, Reference) and not part.is_secret:
        with suppress(TemplateError):
            return as_text(part.resolve(values))
    return str(part)
