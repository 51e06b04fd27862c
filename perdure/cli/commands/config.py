"""`perdure config`: shows and changes `config.yaml` and `.env`."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import settings_of
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json, print_table
from perdure.core.errors import PerdureError, UsageError

app = typer.Typer(help="Show and change settings.", no_args_is_help=True)

_KEY_HELP = "A dotted key of config.yaml, such as model, or an UPPER_CASE variable of .env."
Key = Annotated[str, typer.Argument(help=_KEY_HELP)]


@app.command()
def get(
    context: typer.Context,
    key: Annotated[str | None, typer.Argument(help=_KEY_HELP)] = None,
    reveal: Annotated[bool, typer.Option("--reveal", help="Show this one secret.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show one setting or all, and where each comes from. Secrets are masked."""
    from perdure.config.setting_names import entries, entry

    found = entries(settings_of(context)) if key is None else entry(settings_of(context), key)
    if reveal and key and not isinstance(found, list):
        found = replace(found, value=settings_of(context).get(key) or found.value)
    if as_json:
        print_json(found)
    elif isinstance(found, list):
        rows = [(item.key, _text(item.value), item.source) for item in found]
        print_table(("Key", "Value", "From"), rows, empty="Nothing is set.")
    elif found.value is None:
        raise PerdureError(f"{key} is not set.", f"Set it with `perdure config set {key}`.")
    else:
        out.print(plain(_text(found.value)))
        err.print(plain(f"from {found.source}", "dim"))


@app.command("set", context_settings={"ignore_unknown_options": True})
def set_(
    context: typer.Context,
    key: Key,
    value: Annotated[
        str | None,
        typer.Argument(help="Leave it out to type it unseen, or to pipe it in."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Change a setting. It holds at once, or you are told what to restart."""
    from perdure.config.edit import set_value
    from perdure.config.setting_names import is_variable, key_path, stored_as

    if value is None and "=" in key:
        key, value = key.split("=", 1)
    if not is_variable(key := stored_as(key)):
        key_path(key)  # Refuses a wrong key before anyone types a value for it.
    file = set_value(settings_of(context), key, _ask(key) if value is None else value)
    _report(context, key, file, f"Set {key} in {file}.", as_json)


@app.command()
def unset(context: typer.Context, key: Key, as_json: JsonFlag = False) -> None:
    """Remove a setting."""
    from perdure.config.edit import unset_value
    from perdure.config.setting_names import stored_as

    key = key if key in settings_of(context).dotenv() else stored_as(key)
    file = unset_value(settings_of(context), key)
    message = f"Removed {key} from {file}." if file else f"{key} was not set in a file."
    _report(context, key, file, message, as_json)


def _ask(key: str) -> str:
    from perdure.core.text import LARGEST_FILE, decode

    if sys.stdin.isatty():
        return terminal_input.prompt(f"Value of {key}", hide_input=True, err=True).strip()
    try:
        return decode(sys.stdin.buffer.read(LARGEST_FILE + 1)).strip()
    except UnicodeError:
        raise UsageError(
            "Standard input is not UTF-8 text.", "Pipe in the value as UTF-8."
        ) from None


def _report(
    context: typer.Context, key: str, file: Path | None, message: str, as_json: bool
) -> None:
    from perdure.service import setting_changes

    if as_json:
        print_json({"key": key, "file": file})
    else:
        out.print(plain(message))
    if warning := setting_changes.apply(settings_of(context), key):
        err.print(plain(f"warning: {warning}", "yellow"))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
