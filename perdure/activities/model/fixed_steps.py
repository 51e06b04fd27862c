"""The reply of a job with `steps`: its next call, with the placeholders filled in."""

import shlex
from collections.abc import Mapping
from typing import Any

from sqlmodel import Session

from perdure.activities.context import RunContext
from perdure.channels.paths import fill_path
from perdure.contracts import step_data
from perdure.contracts.actions import Step
from perdure.contracts.selectors import data_or_text
from perdure.contracts.sources import CommandSource, FeedSource, IntegrationSource
from perdure.contracts.templates import (
    Reference,
    TemplateError,
    Values,
    as_text,
    render,
    render_json,
    render_shell,
    render_url,
    split,
)
from perdure.core.errors import Layer, PerdureError, RunFailure
from perdure.core.masking import MASK, connection_label
from perdure.core.messages import JsonObject, Text, ToolCall
from perdure.core.states import EffectState
from perdure.policy.intent import call_key
from perdure.schedules.carry_over import DIFFERENCE
from perdure.sources import reader
from perdure.store import effects, transcript
from perdure.store.tables import SourceSnapshotRow
from perdure.tools.arguments.conversion import convert
from perdure.tools.arguments.schema_types import Shape, Shapes, TooComplex
from perdure.tools.base import LARGEST_VALUE, TOO_LARGE_FOR_A_VALUE, Tool
from perdure.tools.sensitive.inventory import run_masker

_REPORTING = ("finish", "send_message")
"""The tools whose text is for a reader, and so should have its secrets masked."""
_OF_STRANGERS = (FeedSource, IntegrationSource)


class _NotDone(Exception):
    """The step whose result is needed was only staged, or listed by a dry run."""


def next_part(
    db: Session, context: RunContext, number: int, tools: Mapping[str, Tool]
) -> Text | ToolCall:
    """Returns the call of the step with this number. After the last step, returns the report."""
    steps = context.contract.steps
    if number > len(steps):
        return Text(text=_shown_result(db, context, len(steps)))
    step, texts, data = steps[number - 1], {}, {}
    for reference, at in step_data.used_in(context.contract, step.arguments).items():
        is_source = reference.namespace != "step"
        try:
            if reference.namespace == "item":
                text = as_text(value := reference.resolve(context.values))
            else:
                text, whole = (_source if is_source else _result)(db, context, at)
                if is_source and reference.path[1:] == (DIFFERENCE,):
                    whole = _with_difference(db, context, at, text, whole)
                value = reference.resolve({reference.namespace: {reference.name: whole}})
        except _NotDone:
            cause = f"Step {number} needs the result of step {at + 1}, which was not done"
            if context.dry_run:
                return Text(text=f"{cause} in this dry run. So the list ends here.")
            raise RunFailure(Layer.CONTRACT, f"{cause} yet: it waits for the verifier.") from None
        except TemplateError as error:
            layer = Layer.SOURCE if is_source else Layer.TOOL
            raise RunFailure(layer, f"Step {number}: {error}") from None
        data[str(reference)] = value
        texts[str(reference)] = as_text(value) if reference.path[1:] else text
        # Strangers write the entries of a feed or a mailbox, and could spell out a mask.
        source = context.contract.sources[at] if is_source else None
        may_lose = not (step.tool in _REPORTING or isinstance(source, _OF_STRANGERS))
        if may_lose and (mask := _own_mask(context, texts[str(reference)])):
            raise RunFailure(
                Layer.SOURCE if is_source else Layer.TOOL,
                f"Step {number}: `{reference}` holds a secret, which is never stored, so the step "
                f"would get {mask} in its place. Use a part that has none, or let one command "
                "both read and write it.",
            )
    try:
        arguments = _arguments(step, tools.get(step.tool), {**context.values, **texts}, data)
    except PerdureError as error:
        raise RunFailure(Layer.CONTRACT, f"Step {number}: {error}") from error
    return ToolCall(id=f"step-{number}", name=step.tool, arguments=arguments)


def _own_mask(context: RunContext, text: str) -> str | None:
    """The first mask that stands for a secret of this home, and not for any text like a key."""
    if not (masks := list(MASK.finditer(text))):
        return None
    masker = run_masker(context.tool_env)
    tokens = set(map(connection_label, context.contract.connection_names))
    return next((mask[0] for mask in masks if mask[1] in tokens or masker.knows(mask[1])), None)


def _source(db: Session, context: RunContext, at: int) -> tuple[str, Any]:
    """Returns the source's text and its value."""
    snapshot = db.get_one(SourceSnapshotRow, (context.run_id, at))
    source, text, value = context.contract.sources[at], snapshot.text, reader.value_of(snapshot)
    if snapshot.error:
        raise TemplateError(f"`{{source.{source.name}}}` has no value. {snapshot.error}")
    if isinstance(source, CommandSource) and not source.select:
        text = text.rstrip("\n")  # As in a shell's `$(…)`.
    return text, text if isinstance(value, str) else value


def _with_difference(db: Session, context: RunContext, at: int, text: str, whole: Any) -> Any:
    """With no earlier run, the difference is the whole text. A field of that name comes first."""
    stored = db.get_one(SourceSnapshotRow, (context.run_id, at)).data
    return {DIFFERENCE: stored.get(DIFFERENCE, text), **(whole if isinstance(whole, dict) else {})}


def _result(db: Session, context: RunContext, at: int) -> tuple[str, Any]:
    """Returns the text of a step's result and its value."""
    effect = effects.get(db, call_key(context.transcript_id, at + 1, 0))
    if effect and effect.state is EffectState.STAGED:
        raise _NotDone
    # The transcript may have a remark before the result. Only a read is not in the ledger.
    text = effect.result or "" if effect else _shown_result(db, context, at + 1)
    if len(text) > LARGEST_VALUE:
        raise TemplateError(f"Step {at + 1} gave no value. {TOO_LARGE_FOR_A_VALUE}")
    return text, data_or_text(text)


def _shown_result(db: Session, context: RunContext, number: int) -> str:
    return transcript.message(db, context.transcript_id, number, transcript.result_slot(0)).text


def _arguments(step: Step, tool: Tool | None, values: Values, data: Values) -> JsonObject:
    """`values` has the text of each placeholder in `data`."""
    schema = tool.spec.parameters if tool and data else {}
    shapes = Shapes(schema)

    def filled(template: Any, schemas: list[list[Any]]) -> Any:
        try:
            allowed: list[Shape] = [shape for each in schemas for shape in shapes.of(each)]
        except TooComplex:
            allowed = [Shape()]
        if isinstance(template, dict):
            return {
                render(key, values): filled(item, [shape.of_property(key) for shape in allowed])
                for key, item in template.items()
            }
        if isinstance(template, list):
            numbered = enumerate(template)
            return [filled(item, [shape.of_item(n) for shape in allowed]) for n, item in numbered]
        match split(template, values) if isinstance(template, str) else None:
            case [Reference() as lone] if str(lone) in data:
                # A number or a list becomes text only where the tool takes nothing else.
                fits = any(shape.allows(data[str(lone)]) for shape in allowed)
                takes_text = any(shape.has_type("string") for shape in allowed)
                return (values if takes_text and not fits else data)[str(lone)]
        return render_json(template, values)

    arguments: JsonObject = filled(step.arguments, [[schema]])
    for name, template in step.arguments.items():
        if not isinstance(template, str):
            continue
        has_data = any(str(part) in data for part in split(template, values))
        if (step.tool, name) == ("terminal", "command"):
            # A value is data, and must not become part of the script.
            script, variables = render_shell(template, values)
            assigned = "".join(f"{each}={shlex.quote(text)}; " for each, text in variables.items())
            arguments[name] = assigned + script
        elif has_data and name == "url":
            arguments[name] = render_url(template, values)
        elif has_data and name == "path":
            _require_in_folder(template, values)
    # Text from a page may have to become the number that it spells.
    converted = convert(schema, arguments) if data else None
    return arguments if converted is None or converted.problems else converted.value


def _require_in_folder(template: str, values: Values) -> None:
    fill_path(template, values)
    if render(template, values).startswith("~") and not template.startswith("~"):
        raise TemplateError(f"`{template}` would start with `~`, which leaves its folder.")
