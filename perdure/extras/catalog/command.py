"""`perdure new`: its options, and the list of templates."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import settings_of
from perdure.cli.render.output import JsonFlag, out, plain, print_json, print_table, warn
from perdure.core.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from perdure.client.job_templates.template import JobTemplate
    from perdure.core.messages import JsonObject


def new(
    context: typer.Context,
    template: Annotated[
        str | None, typer.Argument(help="Asked for, if left out.", show_default=False)
    ] = None,
    only_list: Annotated[bool, typer.Option("--list", help="List the templates.")] = False,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", "-i", metavar="K=V", help="An answer.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Default: TEMPLATE.yaml, in this folder.")
    ] = None,
    when: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 07:30, 2h or a cron line.")
    ] = None,
    to: Annotated[
        list[str] | None, typer.Option(metavar="TARGET", help="Where to deliver. Repeatable.")
    ] = None,
    run: Annotated[
        bool | None,
        typer.Option("--run/--no-run", help="Run it once. The default on a terminal."),
    ] = None,
    schedule: Annotated[
        bool | None,
        typer.Option("--schedule/--no-schedule", help="Schedule it, if its run succeeds."),
    ] = None,
    no_sandbox: Annotated[
        bool, typer.Option("--no-sandbox", help="Let a coding job's commands have your rights.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Make a job from the catalog, run it once, and schedule it."""
    from perdure.client.job_templates.template import all_templates, find_template
    from perdure.contracts.params import split_inputs
    from perdure.extras.catalog.new_job import NewJob, Options

    settings, can_ask = settings_of(context), not as_json and terminal_input.is_available()
    if schedule and run is False:
        raise UsageError("A job is scheduled only after a run.", "Leave out --no-run.")
    if template and not only_list:
        chosen = find_template(settings, template)
    else:
        templates, errors = all_templates(settings)
        for error in errors:
            warn(error)
        if as_json:
            print_json([_described(each) for each in templates])
            return
        _show(templates)
        if only_list or not can_ask:
            out.print("\nTo make one: perdure new TEMPLATE")
            return
        chosen = _choose(templates)
    options = Options(split_inputs(inputs or []), file, when, to or [], run, schedule, no_sandbox)
    raise typer.Exit(NewJob(context, chosen, options, can_ask=can_ask, as_json=as_json).make())


def _described(template: "JobTemplate") -> "JsonObject":
    header = template.header
    return {
        "name": template.name,
        "summary": header.summary,
        "uses_model": template.uses_model,
        "programs": header.programs,
        "secrets": list(header.secrets),
        "inputs": [
            {"name": name, "description": each.ask, "kind": each.kind, "default": each.default}
            for name, each in header.questions.items()
        ],
    }


def _show(templates: "list[JobTemplate]") -> None:
    rows = [
        (plain(f"{number:>2}", "cyan"), each.name, "yes" * each.uses_model, each.header.summary)
        for number, each in enumerate(templates, 1)
    ]
    print_table(("", "TEMPLATE", "MODEL", "DOES"), rows, empty="")


def _choose(templates: "list[JobTemplate]") -> "JobTemplate":
    from perdure.cli.setup.questions import ask, picked

    by_name = {each.name: each for each in templates}
    out.print()
    while (name := picked(ask("Job"), list(by_name))) not in by_name:
        out.print(plain(did_you_mean(name, by_name) or "Type a number or a name from the list."))
    return by_name[name]
