"""Checks JSON or YAML against a JSON Schema. The functions here do blocking I/O."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from perdure.core.errors import PerdureError
from perdure.core.messages import JsonObject
from perdure.core.problems import InvalidFile
from perdure.core.text import read_text
from perdure.core.yaml_tree import parse_tree
from perdure.sources.patterns import is_found
from perdure.tools.sensitive.inventory import run_masker
from perdure.verifiers.base import RunWork, shorten

MOST_ERRORS = 20


def is_yaml_name(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def violations(schema: JsonObject | str, text: str, work: RunWork, *, is_yaml: bool) -> list[str]:
    try:
        data = _parse(text, is_yaml)
    except ValueError as error:
        return [f"It must be valid {'YAML' if is_yaml else 'JSON'}: {error}"]
    try:
        errors = _validate(data, _load(work.folder / schema) if isinstance(schema, str) else schema)
    except (PerdureError, ValueError) as error:
        name = f" {schema}" if isinstance(schema, str) else ""
        return [f"The schema{name} cannot be used, which only its author can fix. {error}"]
    mask = run_masker(work.tool_env).text
    problems = [shorten(mask(error), 300) for error in errors[:MOST_ERRORS]]
    return problems + ["It breaks the schema in more places."] * (len(errors) > MOST_ERRORS)


def _load(path: Path) -> Any:
    return _parse(read_text(path), is_yaml_name(path))


def _parse(text: str, is_yaml: bool) -> Any:
    """Parses JSON or YAML. Raises ValueError."""
    if not is_yaml:
        try:
            return json.loads(text, parse_constant=_refuse_constant)
        except RecursionError:
            raise ValueError("It is nested too deeply.") from None
    try:
        tree = parse_tree(text, Path())
    except InvalidFile as error:
        problems = list(error.problems)
    else:
        if not (problems := tree.problems):
            return tree.root.data()
    raise ValueError(" ".join(f"Line {each.line}: {each.cause}" for each in problems[:5]))


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}.")


def _validate(data: Any, schema: Any) -> list[str]:
    """Returns the data's violations.

    Raises ValueError or PerdureError if the schema cannot be used.
    """
    from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    def timed_pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not is_found(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise ValueError("It is not a JSON Schema.")
    draft = validators.validator_for(schema, default=Draft202012Validator)
    timed = validators.extend(draft, {"pattern": timed_pattern})  # type: ignore[no-untyped-call]
    # With `$schema` left in, a `$ref` to the root would switch back to the untimed validator.
    body = {key: value for key, value in schema.items() if key != "$schema"}
    try:
        draft.check_schema(schema)
        # The default registry downloads whatever a `$ref` names.
        errors = islice(timed(body, registry=Registry()).iter_errors(data), MOST_ERRORS + 1)
        return [f"At `{error.json_path}`: {error.message}." for error in errors]
    except SchemaError as error:
        raise ValueError(f"At `{error.json_path}`: {error.message}.") from None
    except Unresolvable as error:
        raise ValueError(f"`$ref` can only point within the schema: {error.ref}") from None
    except RecursionError:
        raise ValueError("It refers to itself without end, or the data is too deep.") from None
