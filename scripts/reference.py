"""Writes the contract's JSON Schema and the pages under docs/reference, from the code.

Usage: python scripts/reference.py
"""

import ast
import inspect
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import is_dataclass
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import Mock

import typer.main
from pydantic import TypeAdapter

import perdure
from perdure.cli.main import app
from perdure.client import Client
from perdure.client.home.attention import Attention
from perdure.client.home.overview import Overview
from perdure.client.home.profiles import ProfileView
from perdure.client.memory import NoteView
from perdure.client.runs.resource import IdleTickSummary
from perdure.client.schedules import chat_tools
from perdure.client.sessions import slash
from perdure.client.validation.tool_list import ToolView
from perdure.config.schema import Config
from perdure.config.settings import Settings
from perdure.contracts.schema import json_schema
from perdure.core.durations import format_duration
from perdure.extras.hermes_import.report import ImportReport
from perdure.gateway.http.app import create_app
from perdure.service.status_report import ServiceStatus
from perdure.store.search import SessionMatch
from perdure.tools.available_tools import load_available_tools
from perdure.tools.send_file import SendFile

ROOT = Path(__file__).resolve().parents[1]
Schema = dict[str, Any]

_FIELD_COLUMNS = ("Field", "Value", "Default", "Meaning")
_PRINTED = {
    "`status` prints one object with the fields of": (ServiceStatus, Overview, Attention),
    "`up` and `down` print": (ServiceStatus,),
    "`import hermes` prints": (ImportReport,),
    "`memory list` prints a list of": (NoteView,),
    "`profiles show` prints": (ProfileView,),
    "`runs list --fold` adds to each run `folded`, which is null or": (IdleTickSummary,),
    "`sessions search` prints a list of": (SessionMatch,),
    "`tools list` prints a list of": (ToolView,),
}
"""What commands print with `--json`, where no HTTP route gives the same."""


def files() -> dict[str, str]:
    with TemporaryDirectory() as home:
        settings = Settings({"PERDURE_HOME": home})  # Empty, so that only defaults are shown.
        pages = {
            "cli": _cli(),
            "contract": _contract(),
            "settings": _settings(),
            "tools": _tools(settings),
            "http": _http(settings),
            "python": _python(),
        }
        texts = {f"docs/reference/{name}.md": "\n".join(parts) for name, parts in pages.items()}
    return texts | {"contracts/contract.schema.json": json.dumps(json_schema(), indent=2) + "\n"}


def commands(group: Any = None, path: str = "perdure") -> Iterator[tuple[str, Any]]:
    """Every command and group, the program itself first."""
    group = group or typer.main.get_command(app)
    yield path, group
    for name, command in sorted(getattr(group, "commands", {}).items()):
        yield from commands(command, f"{path} {name}")


def _cli() -> Iterator[str]:
    yield _title("Commands", "With `--json`, a command prints one JSON value and nothing else.")
    for path, command in commands():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        options = [p for p in command.params if p not in arguments and not p.hidden]
        words = [path, *map(_argument, arguments), *("[--json]" for p in options if _is_json(p))]
        yield _section("##" if path.count(" ") < 2 else "###", path, command.help)
        if not hasattr(command, "commands") and words != [path]:
            yield f"`{' '.join(words)}`\n"
        rows = [(re.sub(r"[][]", "", _argument(p)), p.help) for p in arguments if p.help]
        rows += [(_option(p), _help_of(p)) for p in options if not _is_json(p)]
        yield from _table(("Argument", "Meaning"), [(f"`{name}`", text) for name, text in rows])
    yield _section("##", "Slash commands", "Type these in a [conversation](../guides/chat.md).")
    yield "".join(f"- `{each.usage}`: {each.help}.\n" for each in slash.COMMANDS)
    yield _section("##", "JSON output", "[HTTP routes](http.md#objects) has the other objects.")
    yield "".join(
        f"- {what} {', '.join(_kind({'$ref': each.__name__}) for each in kinds)}.\n"
        for what, kinds in _PRINTED.items()
    )
    printed = tuple(each for kinds in _PRINTED.values() for each in kinds)
    yield from _objects(TypeAdapter(tuple[printed]).json_schema()["$defs"])


def _is_json(option: Any) -> bool:
    return "--json" in option.opts


def _argument(argument: Any) -> str:
    name = (argument.metavar or argument.name.upper()).strip("[].") + "…" * (argument.nargs != 1)
    return name if argument.required else f"[{name}]"


def _option(option: Any) -> str:
    names = ", ".join([*option.opts, *option.secondary_opts])
    return names if option.is_flag else f"{names} {option.metavar or option.name.upper()}"


def _help_of(option: Any) -> str:
    has_default = not option.is_flag and option.default not in (None, "", (), [])
    default = f"Default: `{option.default}`." if has_default else ""
    return f"{option.help or ''} {default}".strip()


def _contract() -> Iterator[str]:
    schema = json_schema()
    yield _title("Contract fields", "[Write a contract](../guides/contracts.md) explains them.")
    yield from _definitions("##", {"Contract": schema, **schema["$defs"]})


def _settings() -> Iterator[str]:
    schema = Config.model_json_schema()
    defaults = Config().model_dump(mode="json")
    yield _title(
        "Settings",
        "These are the keys of `config.yaml`, in which `NAME` stands for a name of your choice. "
        "[Configure Perdure](../guides/settings.md) says how to set them, and lists the variables.",
    )
    rows = []
    for key, field in _dotted_keys(schema, schema["$defs"]):
        default: Any = defaults
        for part in key.split("."):
            default = default.get(part) if isinstance(default, dict) else None
        rows.append(_field_row(key, field if default is None else field | {"default": default}))
    # A section has no heading of its own here: its keys are the rows that follow it.
    rows = [(key, re.sub(r"\[\w+\]\(#\w+\)", "mapping", kind), *rest) for key, kind, *rest in rows]
    yield from _table(("Key", *_FIELD_COLUMNS[1:]), rows)


def _dotted_keys(
    section: Schema, definitions: Schema, prefix: str = ""
) -> Iterator[tuple[str, Schema]]:
    for name, field in section["properties"].items():
        key, inner = prefix + name, field.get("anyOf", [field])[0]
        values = inner.get("additionalProperties")
        if isinstance(values, dict) and "anyOf" in values:  # Each type of backend has its keys.
            types = (definitions[each["$ref"].rpartition("/")[2]] for each in values["anyOf"])
            keys = {name: of for each in types for name, of in each["properties"].items()}
            yield from _dotted_keys({"properties": keys}, definitions, f"{key}.NAME.")
            continue
        if isinstance(values, dict) and "$ref" in values:
            key, inner = f"{key}.NAME", values
        target = definitions.get(inner.get("$ref", "").rpartition("/")[2], {})
        if "properties" not in target:
            yield key, {**target, **{k: v for k, v in field.items() if k != "$ref"}}
            continue
        if description := field.get("description") or target.get("description"):
            yield key, {"type": "object", "description": description}
        yield from _dotted_keys(target, definitions, f"{key}.")


def _tools(settings: Settings) -> Iterator[str]:
    registry = load_available_tools(settings, more=[*chat_tools.make(Mock()), SendFile()])
    tools = {name: tool for name, tool in registry.tools.items() if name not in registry.origins}
    toolsets = registry.sets_with(tools, fixed_too=True)
    yield _title(
        "Built-in tools",
        "Each description is the one that the model reads. A tool's "
        "[class](../concepts.md#effects) says what happens to a call after a crash. "
        "[Give a job tools](../guides/tools.md) has their limits.",
    )
    yield from _table(
        ("Tool", "Toolset", "Class", "Undo"),
        [
            (
                f"[`{name}`](#{name})",
                ", ".join(f"`{each}`" for each in toolsets[name]),
                tool.traits.effect_class,
                "" if tool.traits.effect_class == "read" else tool.traits.undo,
            )
            for name, tool in sorted(tools.items())
        ],
    )
    for name, tool in sorted(tools.items()):
        yield _section("##", name, tool.spec.description)
        yield from _table(("Argument", *_FIELD_COLUMNS[1:]), _field_rows(tool.spec.parameters))
        yield from _definitions("###", tool.spec.parameters.get("$defs", {}))


def _http(settings: Settings) -> Iterator[str]:
    document = create_app(Client(settings)).openapi()
    yield _title(
        "HTTP routes",
        "[Call it over HTTP](../guides/http.md) covers tokens, paging, events and errors. "
        "The matching commands print the same objects with `--json`.",
    )
    yield "## Routes\n"
    rows = []
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            takes = [
                f"`?{each['name']}`" if each["in"] == "query" else f"header `{each['name']}`"
                for each in route.get("parameters", ())
                if each["in"] != "path"
            ]
            takes += _bodies(route.get("requestBody", {}))
            gives = [
                f"{status} {' or '.join(_bodies(response))}"
                for status, response in route["responses"].items()
                if status.startswith("2")
            ]
            notes = route.get("description", "")
            rows.append((f"`{method.upper()} {path}`", ", ".join(takes), ", ".join(gives), notes))
    yield from _table(("Route", "Takes", "Gives", "Notes"), rows)
    yield "## Objects\n"
    yield from _objects(document["components"]["schemas"])


def _objects(definitions: Schema) -> Iterator[str]:
    """Adds the docstrings of dataclasses' fields, which pydantic leaves out of a schema."""
    modules = [each for name, each in sys.modules.items() if name.startswith("perdure.")]
    for name, definition in definitions.items():
        fields = definition.get("properties", {})
        for kind in {vars(module).get(name) for module in modules}:
            if is_dataclass(kind) and fields.keys() == kind.__dataclass_fields__.keys():
                for key, _, text in _attributes(kind):
                    fields.get(key.strip("`"), {}).setdefault("description", text)
    yield from _definitions("###", definitions)


def _bodies(message: Schema) -> list[str]:
    return [
        _kind(body["schema"]) if body.get("schema") else f"`{media_type}`"
        for media_type, body in message.get("content", {}).items()
    ]


def _python() -> Iterator[str]:
    yield _title(
        "Python API",
        "These are the names that `import perdure` offers. "
        "[Call it from Python](../guides/python.md) has examples.",
    )
    for name in perdure.__all__:
        value = getattr(perdure, name)
        yield _section("##", name, value.__doc__)
        if not inspect.isclass(value):
            yield f"`{_signature(name, value)}`\n"
            continue
        if issubclass(value, Exception):
            bases = (each.__name__ for each in value.__mro__[1:])
            base = next(each for each in bases if each in (*perdure.__all__, "Exception"))
            yield f"It is a subclass of `{base}`.\n"
        elif name.endswith("Perdure"):
            yield f"`{_signature(name, value)}`\n"
        is_view = value.__name__ != name  # Only the fields of a client's view are public.
        yield from _table(("Attribute", "Type", "Meaning"), [*_attributes(value, is_view)])
        methods = [
            (f"`{_signature(key, member)}`", inspect.getdoc(member) or "")
            for key, member in vars(value).items()
            if inspect.isfunction(member) and not key.startswith("_") and not is_view
        ]
        yield from _table(("Method", "Does"), methods)


def _signature(name: str, function: Any) -> str:
    """The call as one would type it, with defaults and without annotations."""
    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    returned = inspect.formatannotation(signature.return_annotation)
    is_shown = inspect.isfunction(function) and signature.return_annotation is not signature.empty
    result = " -> " + re.sub(r"(\w+\.)+", "", returned) if is_shown else ""
    return f"{name}{inspect.Signature(parameters)}{_with_public_names(result)}"


def _with_public_names(annotation: str) -> str:
    """A class may be exported under another name than its own."""
    public = {getattr(perdure, name).__name__: name for name in perdure.__all__}
    return re.sub(r"\w+", lambda word: public.get(word[0], word[0]), annotation)


def _attributes(kind: type, only_fields: bool = False) -> Iterator[tuple[str, str, str]]:
    """The fields and properties of a class. Only the source holds a field's docstring."""
    for base in reversed(kind.__mro__):
        if not base.__module__.startswith("perdure."):
            continue
        body = ast.parse(inspect.getsource(base)).body[0].body
        for node, following in pairwise([*body, None]):
            match node:
                case ast.AnnAssign(target=ast.Name(id=name), annotation=annotation):
                    text = following.value.value if isinstance(following, ast.Expr) else ""
                case ast.FunctionDef(name=name, decorator_list=[ast.Name(id="property")]) if (
                    not only_fields
                ):
                    annotation, text = node.returns, ast.get_docstring(node) or ""
                case _:
                    continue
            if not name.startswith("_"):
                shown = _with_public_names(ast.unparse(annotation).replace(" | ", " or "))
                yield f"`{name}`", f"`{shown}`", text


def _definitions(level: str, definitions: Schema) -> Iterator[str]:
    for name, definition in definitions.items():
        definition = definition.get("anyOf", [definition])[0]
        yield _section(level, name.lstrip("_"), definition.get("description"))
        if "enum" in definition:
            yield f"It is {_kind(definition)}.\n"
        yield from _table(_FIELD_COLUMNS, _field_rows(definition))


def _field_rows(schema: Schema) -> list[tuple[str, ...]]:
    return [
        _field_row(key, field, is_required=key in schema.get("required", ()))
        for key, field in schema.get("properties", {}).items()
    ]


def _field_row(key: str, field: Schema, *, is_required: bool = False) -> tuple[str, ...]:
    default = "required" if is_required else _default(field)
    return f"`{key}`", _kind(field), default, field.get("description", "")


def _kind(field: Schema, separator: str = " or ") -> str:
    return separator.join(dict.fromkeys(_kinds(field)))


def _kinds(field: Schema) -> Iterator[str]:
    match field:
        case {"$ref": reference}:
            name = reference.rpartition("/")[2].lstrip("_")
            yield f"[{name}](#{name.lower()})"
        case {"anyOf": [{"type": "array"} as many, *_]}:
            yield from _kinds(many)
        case {"anyOf": [{"pattern": _}, {"enum": [0, "0"]}, *_]} | {"format": "duration"}:
            yield "duration"
        case {"anyOf": options} | {"oneOf": options}:
            for each in options:
                yield from _kinds(each) if each != {"type": "null"} else ()
        case {"enum": [True, *_]} | {"type": "boolean"}:
            yield "`true` or `false`"
        case {"enum": values}:
            yield from (f"`{value}`" for value in values)
        case {"const": value}:
            yield f"`{value}`"
        case {"type": "array", "items": {"properties": keys}}:
            yield f"list of mappings with {', '.join(f'`{key}`' for key in keys)}"
        case {"type": "array"}:
            yield f"list of {_kind(field.get('items', {}), ', ')}"
        case {"type": "object", "additionalProperties": dict(values)}:
            yield f"mapping to {_kind(values, ', ')}"
        case {"type": "object"}:
            yield "mapping"
        case {"type": "string" | ["string", *_]}:
            yield "text"
        case {"type": str(kind) | [kind, *_]}:
            yield kind
        case _:
            yield "anything"


def _default(field: Schema) -> str:
    value = field.get("default")
    if value in (None, [], {}, "") or isinstance(value, dict):
        return ""
    if _kind(field) == "duration" and value.startswith("P"):  # ISO 8601, which nobody types.
        value = format_duration(TypeAdapter(timedelta).validate_python(value))
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _title(title: str, introduction: str) -> str:
    return f"# {title}\n\n`python scripts/reference.py` generates this page. {introduction}\n"


def _section(level: str, name: str, text: str | None) -> str:
    return f"{level} {name}\n\n{' '.join((text or '').split())}".strip() + "\n"


def _table(head: tuple[str, ...], rows: list[Any]) -> Iterator[str]:
    """Leaves out the columns that are empty, and the whole table if it has no rows."""
    if rows:
        kept = [n for n in range(len(head)) if any(row[n] for row in rows)]
        lines = [head, ("---",) * len(head), *rows]
        cells = ([" ".join(line[n].replace("|", "\\|").split()) for n in kept] for line in lines)
        yield "".join(f"| {' | '.join(line)} |\n" for line in cells)


if __name__ == "__main__":
    for path, text in files().items():
        (ROOT / path).write_text(text)
