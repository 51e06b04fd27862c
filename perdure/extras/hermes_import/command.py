"""`import hermes`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli.caller import settings_of
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json, print_table
from perdure.core.ids import DEFAULT_PROFILE

if TYPE_CHECKING:
    from perdure.extras.hermes_import.report import ImportReport

app = typer.Typer(name="import", help="Move in from another agent.", no_args_is_help=True)


@app.command()
def hermes(
    context: typer.Context,
    home: Annotated[
        Path, typer.Argument(help="Hermes's home, usually ~/.hermes. It is only read.")
    ],
    to: Annotated[Path, typer.Option(metavar="DIR", help="The folder for contracts and scripts.")],
    plan: Annotated[bool, typer.Option("--plan", help="Show it, and write nothing.")] = False,
    secrets: Annotated[bool, typer.Option("--secrets", help="Copy keys and tokens too.")] = False,
    pairings: Annotated[
        bool, typer.Option("--pairings", help="Pair the chat accounts that Hermes approved.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Bring jobs, memory, skills, sessions and settings across. Nothing is scheduled yet.

    A second import adds only what is new. What you delete stays deleted while `imported.txt` is in
    the home, except contracts and scripts, which are written afresh. Files over 20 MB, scripts
    after the first 2,000, and links that lead out of the Hermes home are left out. The temporary
    folder needs room for a copy of `state.db`.

    A job gets 300,000 tokens, 25 model calls and 15 minutes a run, and 3 million tokens a day.
    """
    from perdure.client.base import BaseClient
    from perdure.extras.hermes_import.importer import import_home

    client = BaseClient(settings_of(context), context.obj.principal)
    with err.status("Reading the Hermes home"):
        report = import_home(
            client, home, to, plan=plan, with_secrets=secrets, with_pairings=pairings
        )
    if as_json:
        print_json(report)
        return
    _print_imported(report)
    if report.gaps:
        out.print("\nNot carried over, or changed", style="bold")
        rows = [
            (gap.what if gap.profile == DEFAULT_PROFILE else f"{gap.profile}: {gap.what}", gap.why)
            for gap in report.gaps
        ]
        print_table(("WHAT", "WHY"), rows, empty="")
    if plan:
        out.print("\nNothing was written. To import, give the same command without --plan.")
        return
    out.print("\nNothing is scheduled yet. Next:" if report.jobs else "\nNext:", style="bold")
    width = min(max(len(step.command) for step in report.next), 48)
    for step in report.next:
        out.print(plain(f"  {step.command:{width}}") + plain(f"  # {step.why}", "dim"))


def _print_imported(report: "ImportReport") -> None:
    verb = "Would import" if report.plan else "Imported"
    out.print(plain(f"{verb} from {report.source}", "bold"))
    counts = Counter((item.kind, item.is_new) for item in report.items)
    counts_of_jobs = Counter(job.is_new for job in report.jobs)
    rows = [("jobs", counts_of_jobs[True], counts_of_jobs[False])] if report.jobs else []
    for kind in dict.fromkeys(kind for kind, _ in counts):
        rows.append(
            (kind if kind == "persona" else f"{kind}s", counts[kind, True], counts[kind, False])
        )
    print_table(("", "NEW", "ALREADY HERE"), rows, empty="There is nothing in it.")
    if report.jobs:
        out.print(plain(f"\nContracts in {report.to}", "bold"))
        jobs = [
            (job.file.relative_to(report.to), job.starts, "" if job.enabled else "disabled")
            for job in report.jobs
        ]
        print_table(("FILE", "STARTS", ""), jobs, empty="")
