"""Writes what is made from the code: the contract's schema, and the two pages of reference.

Usage: python scripts/reference.py
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main

from perdure.cli.main import app
from perdure.contracts.schema import json_schema

ROOT = Path(__file__).resolve().parents[1]
_MADE = "Made by `python scripts/reference.py`."
_SCALAR = ["string", "number", "boolean"]


def files() -> dict[str, str]:
    return {
        "contracts/contract.schema.json": json.dumps(json_schema(), indent=2) + "\n",
        "docs/reference/cli.md": "\n".join(_cli()),
        "docs/reference/contract.md": "\n".join(_contract()),
    }


def commands(group: Any = None, path: str = "perdure") -> Iterator[tuple[str, Any]]:
    """Every command and group, the program itself first."""
    group = group or typer.main.get_command(app)
    yield path, group
    for name, command in sorted(getattr(group, "commands", {}).items()):
        yield from commands(command, f"{path} {name}")


def _cli() -> Iterator[str]:
    yield f"# Commands\n\n{_MADE} `--json` prints one JSON value and nothing else.\n"
    for path, command in commands():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        options = [p for p in command.params if p not in arguments and not p.hidden]
        words = [path, *map(_argument, arguments), *("[--json]" for p in options if _is_json(p))]
        level = "##" if path.count(" ") < 2 else "###"
        yield f"{level} {path}\n\n{' '.join((command.help or '').split())}\n"
        if not hasattr(command, "commands") and words != [path]:
            yield f"`{' '.join(words)}`\n"
        rows = [(_argument(p).strip("[]"), p.help) for p in arguments if p.help]
        rows += [(_option(p), _help_of(p)) for p in options if not _is_json(p)]
        if rows:
            yield _table(("Argument", "Meaning"), [(f"`{name}`", text) for name, text in rows])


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
    yield f"# Contract fields\n\n{_MADE} [Contracts](../guides/contracts.md) explains them.\n"
    for name, section in {"Contract": schema, **schema["$defs"]}.items():
        section = section.get("anyOf", [section])[0]
        yield f"## {name}\n\n{' '.join(section.get('description', '').split())}\n"
        rows = [
            (
                f"`{key}`",
                " or ".join(dict.fromkeys(_kinds(field))),
                "required" if key in section.get("required", ()) else _default(field),
                field.get("description", ""),
            )
            for key, field in section.get("properties", {}).items()
        ]
        if rows:
            yield _table(("Field", "Value", "Default", "Meaning"), rows)


def _kinds(field: dict[str, Any]) -> Iterator[str]:
    options = field.get("anyOf", [])
    match field:
        case {"$ref": reference}:
            name = reference.rpartition("/")[2]
            yield f"[{name}](#{name.lower()})"
        case {"anyOf": [{"type": "array"} as many, *_]}:
            yield from _kinds(many)
        case {"anyOf": [{"pattern": _}, {"enum": [0, "0"]}, *_]}:
            yield "duration"
        case {"anyOf": _}:
            yield from (
                kind for each in options if each != {"type": "null"} for kind in _kinds(each)
            )
        case {"enum": [True, *_]}:
            yield "`true` or `false`"
        case {"enum": values}:
            yield from (f"`{value}`" for value in values)
        case {"type": "array"}:
            yield f"list of {', '.join(dict.fromkeys(_kinds(field.get('items', {}))))}"
        case {"type": "object", "additionalProperties": dict(values)}:
            yield f"mapping to {', '.join(dict.fromkeys(_kinds(values)))}"
        case {"type": "object"}:
            yield "mapping"
        case {"type": kind}:
            yield (
                "text"
                if kind in (_SCALAR, "string")
                else kind
                if isinstance(kind, str)
                else kind[0]
            )
        case _:
            yield "anything"


def _default(field: dict[str, Any]) -> str:
    value = field.get("default")
    if value in (None, [], {}, ""):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _table(head: tuple[str, ...], rows: list[Any]) -> str:
    lines = [head, ("---",) * len(head), *rows]
    cells = ([" ".join(cell.replace("|", "\\|").split()) for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


if __name__ == "__main__":
    for path, text in files().items():
        (ROOT / path).write_text(text)
