"""`run`, and `runs list/show/watch/wait/open/cancel/rerun`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli.caller import with_client
from perdure.cli.commands.fork import fork
from perdure.cli.local_time import local
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json, print_table, warn
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import short
from perdure.core.labels import cost_cell
from perdure.core.states import RunStatus

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.client.runs.resource import IdleTickSummary
    from perdure.client.runs.views import RunView
    from perdure.client.schedules.webhooks import WebhookDelivery
    from perdure.client.validation.preflight import CheckedContract
    from perdure.core.messages import JsonObject

app = typer.Typer(help="List, read, follow, cancel, fork and export runs.", no_args_is_help=True)

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or its start.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Start it, and do not follow it.")]
Limit = Annotated[int, typer.Option(min=1, max=100_000, help="Show at most this many.")]
ModelOption = Annotated[
    str | None, typer.Option("--model", "-m", help="provider/model, in place of the contract's.")
]


def run(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="The contract.")],
    detach: Detach = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Read for real, and only list the effects.")
    ] = False,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", "-i", metavar="K=V", help="An input's value.")
    ] = None,
    model: ModelOption = None,
    payload: Annotated[
        Path | None, typer.Option(metavar="FILE", help="As if a webhook had brought this.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a contract now, and follow it."""
    from perdure.client.schedules.webhooks import payload_in
    from perdure.client.validation import preflight
    from perdure.contracts.params import parse_inputs

    async def work(client: "Client") -> int:
        checked = preflight.check(
            file, client.settings, model=model, principal=client.principal, to_run=True
        )
        values = parse_inputs(checked.contract.inputs, inputs or [])
        trigger = payload_in(payload) if payload else None
        return await _start(client, checked, values, trigger, dry_run, detach, as_json)

    raise typer.Exit(with_client(context, work))


@app.command("list")
def list_runs(
    context: typer.Context,
    contract: Annotated[str | None, typer.Option(metavar="NAME", help="Only its runs.")] = None,
    status: Annotated[RunStatus | None, typer.Option(help="Only runs in this state.")] = None,
    limit: Limit = 50,
    fold: Annotated[
        bool | None,
        typer.Option(
            "--fold/--no-fold",
            help="One entry for consecutive idle ticks. The default, without --json and --status.",
            show_default=False,
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List runs, newest first."""
    if fold and status:
        raise UsageError("--status lists each run, and cannot fold.", "Leave out --fold.")
    folds = not (as_json or status) if fold is None else fold

    async def work(client: "Client") -> "list[tuple[RunView, IdleTickSummary | None]]":
        if folds:
            return await client.runs.newest_folded(contract=contract, limit=limit)
        each = await client.runs.newest(contract=contract, status=status, limit=limit)
        return [(run, None) for run in each]

    found = with_client(context, work)
    if as_json:
        print_json([vars(run) | {"folded": folded} if folds else run for run, folded in found])
        return
    rows = [_row(*each) for each in found]
    headers = ("RUN", "CONTRACT", "STATUS", "STARTED", "COST", "")
    print_table(headers, rows, empty="No runs. Start one with `perdure run FILE`.")


def _row(run: "RunView", folded: "IdleTickSummary | None") -> tuple[object, ...]:
    from perdure.cli.render import run_log

    state, remarks, spend = run_log.state(run.status), run_log.remarks(run), folded or run.usage
    if folded:
        remarks = f"{folded.count:,} slots since {local(folded.since):%Y-%m-%d %H:%M}. {remarks}"
    cost = cost_cell(spend.usd, spend.unknown_usd)
    return short(run.id), run.contract, state, run_log.moment(run.created_at), cost, remarks


@app.command()
def show(
    context: typer.Context,
    run: RunArgument,
    transcript: Annotated[
        bool, typer.Option("--transcript", help="Show every message instead.")
    ] = False,
    trigger: Annotated[
        bool, typer.Option("--trigger", help="Show its webhook's payload instead.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a run: its evidence, effects, report and spend."""
    from perdure.cli.render import run_log

    if trigger:
        if not (brought := with_client(context, lambda client: client.hooks.trigger_of(run))):
            raise UsageError("No webhook started this run.", "Leave out --trigger.")
        print_json(brought) if as_json else out.print(plain(brought.payload))
        return
    if transcript:
        messages = with_client(context, lambda client: client.runs.transcript(run))
        print_json(messages) if as_json else run_log.show(run_log.transcript(messages))
        if not (messages or as_json):
            err.print("It has no transcript: no model was called, or the run was pruned.")
        return

    async def work(client: "Client") -> None:
        found = await client.runs.open(run)
        print_json(found) if as_json else run_log.show(run_log.whole(found))
        if found.status.is_open and (notice := await client.runs.no_worker_notice(found.id)):
            err.print(plain(notice, "yellow"))

    with_client(context, work)


@app.command()
def watch(context: typer.Context, run: RunArgument, as_json: JsonFlag = False) -> None:
    """Follow a run from its start, live."""
    from perdure.cli import run_watcher

    async def work(client: "Client") -> int:
        return await run_watcher.watch(client, await client.runs.get(run), as_json=as_json)

    raise typer.Exit(with_client(context, work))


@app.command()
def wait(context: typer.Context, run: RunArgument, as_json: JsonFlag = False) -> None:
    """Wait until a run ends or needs a person. Exits as `run` does."""
    from perdure.cli import run_watcher
    from perdure.cli.render import run_log

    async def work(client: "Client") -> "RunView":
        found = await client.runs.wait(run)
        if as_json:
            print_json(found)
        elif found.status.is_open:
            asked = [*run_log.how_to_answer(*await client.runs.pending(found.id))]
            run_log.show(asked or [plain(found.summary)])
        else:
            run_log.show(
                [*run_log.undone(found), *run_log.remaining_effects(found), *run_log.ending(found)]
            )
        return found

    found = with_client(context, work)
    raise typer.Exit(3 if found.status.is_open else run_watcher.exit_code(found))


@app.command("open")
def open_run(context: typer.Context, run: RunArgument, as_json: JsonFlag = False) -> None:
    """Open a run in the Temporal Web UI."""

    async def work(client: "Client") -> str | None:
        found = await client.runs.get(run)
        status = await (await client.dispatch()).status_of(found.workflow_id)
        if status is None and not found.status.is_open:
            raise UsageError(
                "Temporal has no history of this run: it had nothing to do, or that has expired.",
                f"See `perdure runs show {short(found.id)}`.",
            )
        return (await client.runs.get(found.id)).ui_url

    if (url := with_client(context, work)) is None:
        raise PerdureError("No Web UI is known for this cluster.", "Set PERDURE_UI_URL.")
    print_json({"ui_url": url}) if as_json else out.print(url)
    if out.is_terminal and not as_json:
        typer.launch(url)


@app.command()
def cancel(context: typer.Context, run: RunArgument, as_json: JsonFlag = False) -> None:
    """Cancel a run, and wait for its clean-up. `recovery.on_failure` says what is undone."""
    from perdure.cli.render import run_log

    async def work(client: "Client") -> None:
        await client.runs.cancel(run)
        err.print("Cancelled. Waiting for it to settle its effects.")
        found = await client.runs.wait(run)
        print_json(found) if as_json else run_log.show(
            [*run_log.undone(found), *run_log.remaining_effects(found), *run_log.ending(found)]
        )

    with_client(context, work)


@app.command()
def rerun(
    context: typer.Context,
    run: RunArgument,
    detach: Detach = False,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Start a new run with the same options, from the contract's file as it is now."""

    async def work(client: "Client") -> int:
        earlier = await client.runs.get(run)
        checked, values, trigger = await client.reruns.prepare(earlier, model)
        return await _start(client, checked, values, trigger, earlier.dry_run, detach, as_json)

    raise typer.Exit(with_client(context, work))


app.command()(fork)


async def _start(
    client: "Client",
    checked: "CheckedContract",
    inputs: "JsonObject",
    trigger: "WebhookDelivery | None",
    dry_run: bool,
    detach: bool,
    as_json: bool,
) -> int:
    from perdure.cli import run_watcher
    from perdure.cli.render import run_log

    for warning in checked.warnings:
        warn(warning)
    started = await client.runs.start(checked, inputs, dry_run=dry_run, trigger=trigger)
    if not detach:
        return await run_watcher.watch(client, started, as_json=as_json)
    print_json(started) if as_json else run_log.show(run_log.detached(started))
    return 0
