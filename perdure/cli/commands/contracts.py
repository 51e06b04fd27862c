"""`init`, `validate`, `explain` and `schema`. None of them starts the service or makes a store."""

import shlex
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import settings_of
from perdure.cli.commands.setup import has_no_model
from perdure.cli.render.output import JsonFlag, out, plain, print_json, warn
from perdure.core.errors import PerdureError, UsageError

if TYPE_CHECKING:
    from perdure.client.home.readiness import ModelAdvice
    from perdure.client.validation.validate import Validation
    from perdure.config.settings import Settings

_FROM_HELP = "List starts after this ISO date or time. With no offset, it is in the trigger's zone."


def init(
    context: typer.Context,
    target: Annotated[
        str,
        typer.Argument(metavar="NAME or PATH", help="Default: hello.yaml.", show_default=False),
    ] = "",
    as_json: JsonFlag = False,
) -> None:
    """Write a starter contract. On a terminal, help to set up a model if there is none."""
    from perdure.client.home.starter import write_starter

    settings = settings_of(context)
    if not as_json and terminal_input.is_available() and has_no_model(context):
        from perdure.cli.setup.model import guide

        out.print("No model is set.")
        with suppress(typer.Abort):
            guide(settings)
        out.print()
    advice = _model_advice(settings)
    starter = write_starter(target, with_replies=advice is not None)
    file = _quoted(starter.contract)
    steps = {"See what it will do:": [f"perdure explain {file}"]}
    if advice is None:
        steps["Run it:"] = [f"perdure run {file}"]
    else:
        scripted = shlex.quote(f"scripted/{starter.replies}")
        steps["Try it with no key, on a scripted model:"] = [
            f"perdure run {file} --model {scripted}"
        ]
        steps[f"{advice.why} To use a real one:"] = [*advice.commands, f"perdure run {file}"]
    if as_json:
        commands = [command for each in steps.values() for command in each]
        print_json({**vars(starter), "model_ready": advice is None, "next": commands})
        return
    purposes = {starter.schema: "for your editor", starter.replies: "for a scripted model"}
    for path in starter.written:
        out.print(plain(f"Wrote {path}") + plain(f"  {purposes.get(path, 'the contract')}", "dim"))
    for heading, commands in steps.items():
        out.print(plain(f"\n{heading}"))
        for command in commands:
            out.print(plain(f"  {command}", "cyan"))


def validate(
    context: typer.Context,
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Contracts, or folders of them.", readable=False),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Check contracts, and list every problem. Exits with 2 if one is invalid."""
    from perdure.client.validation import validate

    with redirect_stdout(sys.stderr):  # A contract's Python files may print as they load.
        results = validate.validate(paths, settings_of(context), context.obj.principal)
    if as_json:
        print_json(results)
    else:
        _show_validations(results)
    raise typer.Exit(0 if all(result.valid for result in results) else UsageError.exit_code)


def explain(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="The contract.")],
    after: Annotated[str | None, typer.Option("--from", metavar="TIME", help=_FROM_HELP)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Say in plain words what a contract will do, and what it may."""
    from pydantic_core import to_jsonable_python

    from perdure.client.validation import explain as resolving

    settings, moment = settings_of(context), None if after is None else resolving.parse_time(after)
    with redirect_stdout(sys.stderr):
        found = resolving.explain(file, settings, context.obj.principal, moment)
    checked = found.checked
    masker = settings.masker(checked.contract.secret_names)
    if as_json:
        facts = {
            "path": checked.file.path,
            "scripted": bool(checked.model and checked.model.scripted),
            "next": [start.isoformat(timespec="seconds") for start in found.next],
            "tool_facts": found.tools,
            "pins": found.pins,
            "warnings": checked.warnings,
        }
        print_json(masker.data(to_jsonable_python(found.fields() | facts)))
        return

    from perdure.cli.render import explanation

    explanation.show(found, masker.text)
    for warning in checked.warnings:
        warn(warning)


def schema(_as_json: JsonFlag = False) -> None:
    """Print the JSON Schema of a contract, for editors."""
    from perdure.client.home.starter import schema_text

    sys.stdout.write(schema_text())


def _model_advice(settings: "Settings") -> "ModelAdvice | None":
    """How to set up a model, or None if a contract can already run on the default one."""
    from perdure.client.home import readiness

    try:
        model = readiness.default_model(settings)
    except PerdureError:
        return readiness.ModelAdvice("The model's settings have a mistake.", ["perdure doctor"])
    if model is None:
        return readiness.how_to_set_a_model(settings)
    missing = model.missing_credentials(settings)
    return readiness.ModelAdvice(f"{model.name}: {missing}", []) if missing else None


def _show_validations(results: list["Validation"]) -> None:
    for result in results:
        symbol = plain("✓ ", "green") if result.valid else plain("✗ ", "red")
        out.print(symbol + plain(f"{result.file} is {'valid' if result.valid else 'not valid'}"))
        for problem in result.problems:
            out.print(plain(problem))
        for warning in result.warnings:
            out.print(plain("warning: ", "yellow") + plain(warning))
    if len(results) > 1:
        out.print(f"\n{sum(result.valid for result in results)} of {len(results)} are valid.")


def _quoted(path: Path) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
