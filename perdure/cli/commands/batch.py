"""`batch run/resume/show/list/cancel`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from perdure.cli.caller import with_client
from perdure.cli.commands.runs import Detach, Limit
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json, print_table, warn
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import short
from perdure.core.labels import cost_cell, one_line

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.client.batches.resource import BatchView

_FAILURES_SHOWN = 5


class _RunByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, "-h", "--help"):
            args = ["run", *args]
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_RunByDefault,
    help="Run a job for each row of a file, or compare models.",
    no_args_is_help=True,
)


def _amount(usd: float | None) -> float | None:
    if usd is not None and not 0 < usd <= 1e9:
        raise typer.BadParameter("Give an amount above 0.")
    return usd


BatchArgument = Annotated[str, typer.Argument(metavar="BATCH", help="Its id, or the start of it.")]
Concurrency = Annotated[
    int | None, typer.Option(min=1, max=64, help="Runs at once: 4 unless given.")
]
Usd = Annotated[float | None, typer.Option(callback=_amount, help="The most for the whole batch.")]
Tokens = Annotated[
    int | None, typer.Option(min=1, max=10**15, help="The most for the whole batch.")
]
Out = Annotated[
    Path | None, typer.Option("--out", "-o", metavar="FILE", help="Write the results, as JSONL.")
]


@app.command()
def run(
    context: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[CONTRACT] [ROWS]", help="A contract, and a JSONL or CSV file."),
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(metavar="TEMPLATE", help="In place of a contract. Takes {COLUMN}.")
    ] = None,
    models: Annotated[
        str, typer.Option("--models", "--model", "-m", metavar="A,B", help="Run on each of these.")
    ] = "",
    repeat: Annotated[int, typer.Option(min=1, max=10_000, help="Run each row this often.")] = 1,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of ROWS, if it is not Unicode, such as gbk.")
    ] = None,
    concurrency: Concurrency = None,
    usd: Usd = None,
    tokens: Tokens = None,
    to: Out = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Read for real, and only list the effects.")
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Start anew, though this batch was run before.")
    ] = False,
    detach: Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Start a batch, or pick up the same one. The word `run` may be left out.

    Each line of --out has `row`, `line`, `model`, `repeat`, `data`, `status`, `passed`, `report`,
    `error`, `run`, `usage`, `seconds` and `workspace`.

    The CSV delimiter is detected, and up to ten title lines may stand above the header. Numbers
    such as `1,234.25` and `12,5` are read, and ambiguous ones such as `1,250` are refused.

    A `--prompt` runs with the file tools in an empty folder, and any reply passes. Each of its rows
    may use 200,000 tokens, and with `--usd`, $0.25 or a quarter of the total, whichever is less.
    """
    from perdure.client.batches.plan import BatchLimits, BatchRequest

    contracts = [file for file in files or [] if file.suffix.lower() in (".yaml", ".yml")]
    tables = [file for file in files or [] if file not in contracts]
    if len(tables) > 1 or len(contracts) + bool(prompt) > 1 or not (files or prompt):
        raise UsageError(
            "A batch takes one contract or --prompt, and one file of rows.",
            "For example: perdure batch job.yaml rows.csv",
        )
    if to and to.resolve() in [file.resolve() for file in files or []]:
        raise UsageError(f"--out would overwrite {to}.", "Name another file.")
    _require_folder(to)
    request = BatchRequest(
        contract=next(iter(contracts), None),
        rows=next(iter(tables), None),
        prompt=prompt,
        models=[name.strip() for name in models.split(",") if name.strip()],
        repeat=repeat,
        dry_run=dry_run,
        fresh=fresh,
        out=to,
        encoding=encoding,
    )

    async def work(client: "Client") -> int:
        view = await client.batches.start(request, BatchLimits(concurrency, usd, tokens))
        if view.status == "finished" and not as_json:
            err.print("This batch has finished. To run it all again, add --fresh.")
        return await _follow_and_report(client, view, to, detach, as_json)

    raise typer.Exit(with_client(context, work))


@app.command()
def resume(
    context: typer.Context,
    batch: BatchArgument,
    concurrency: Concurrency = None,
    usd: Usd = None,
    tokens: Tokens = None,
    to: Out = None,
    detach: Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Go on with a batch, and follow it. No finished row runs again."""
    from perdure.client.batches.plan import BatchLimits

    _require_folder(to)

    async def work(client: "Client") -> int:
        view = await client.batches.resume(batch, BatchLimits(concurrency, usd, tokens))
        return await _follow_and_report(client, view, to, detach, as_json)

    raise typer.Exit(with_client(context, work))


@app.command()
def show(
    context: typer.Context, batch: BatchArgument, to: Out = None, as_json: JsonFlag = False
) -> None:
    """Show how far a batch is, and how each model has done."""

    async def work(client: "Client") -> None:
        _report(client, await client.batches.get(batch), to, as_json)

    with_client(context, work)


@app.command("list")
def list_batches(context: typer.Context, limit: Limit = 50, as_json: JsonFlag = False) -> None:
    """List batches, newest first."""
    from perdure.cli.render.run_log import moment

    found = with_client(context, lambda client: client.batches.newest(limit))
    if as_json:
        print_json(found)
        return
    rows = [(short(b.id), b.contract, b.status, moment(b.created_at), _tally(b)) for b in found]
    print_table(("BATCH", "CONTRACT", "STATUS", "STARTED", "RUNS"), rows, empty="No batches.")


@app.command()
def cancel(context: typer.Context, batch: BatchArgument, as_json: JsonFlag = False) -> None:
    """Cancel the runs under way, and start no more."""
    view = with_client(context, lambda client: client.batches.cancel(batch))
    if as_json:
        print_json(view)
    else:
        out.print(f"Cancelled. To go on later: perdure batch resume {short(view.id)}")


def _require_folder(to: Path | None) -> None:
    if to and (to.is_dir() or not to.parent.is_dir()):
        raise UsageError(f"{to} cannot be written.", "Give --out a file in a folder that exists.")


def _tally(view: "BatchView") -> str:
    spent = cost_cell(view.usd, view.unknown_usd)
    return f"{view.passed} passed, {view.failed} failed, of {view.total}; {spent}"


async def _follow_and_report(
    client: "Client", view: "BatchView", to: Path | None, detach: bool, as_json: bool
) -> int:
    import asyncio

    name = short(view.id)
    if detach:
        _report(client, view, to, as_json)
        return 0
    if view.status == "running" and not as_json:
        err.print(plain(f"Batch {name}: {view.total} runs.  {view.ui_url or ''}"))
    try:
        view = await _follow(client, view)
    except asyncio.CancelledError:
        err.print(f"The batch goes on. To follow it: perdure batch resume {name} (or cancel)")
        return 130
    _report(client, view, to, as_json)
    if view.status == "running":
        return 3
    return 0 if view.passed == view.total else 1


async def _follow(client: "Client", view: "BatchView") -> "BatchView":
    """Shows progress until the batch ends or, with no terminal, until it only waits for people."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = BarColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    announced: set[str] = set()
    last = None
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task("", total=view.total, completed=view.passed + view.failed)
        async for now in client.batches.follow(view.id):
            bar.update(task, completed=now.passed + now.failed, description=_tally(now))
            for run_id in set(now.waiting) - announced:
                err.print(f"A row waits for a person: perdure runs watch {short(run_id)}")
            announced.update(now.waiting)
            if now.waiting and not now.running and now == last and not err.is_terminal:
                break
            last = now
    return last or view


def _report(client: "Client", view: "BatchView", to: Path | None, as_json: bool) -> None:
    from perdure.client.batches.results import scores

    if to:
        _write(client, view, to)
    found = scores(client.batches.results(view.id))
    if as_json:
        print_json(vars(view) | {"models": found})
        return
    name = short(view.id)
    out.print(plain(f"Batch {name} of {view.contract}, {view.status}: {_tally(view)}\n"))
    rows = [
        (
            each.model or "none",
            f"{each.passed}/{each.runs}",
            f"{each.pass_rate:.0%} ({each.interval[0]:.0%}-{each.interval[1]:.0%})",
            cost_cell(each.usd_per_run, each.unknown_usd_per_run),
            "-" if each.usd_per_pass is None else f"${each.usd_per_pass:.4f}",
            f"{each.steps:.1f}",
            f"{each.seconds:.1f}s",
        )
        for each in found
    ]
    headers = ("MODEL", "PASSED", "RATE (95%)", "PER RUN", "PER PASS", "STEPS", "TIME")
    print_table(headers, rows, empty="No run has ended yet.")
    out.print()
    if view.dry_run:
        out.print("This is a dry run: a check that it leaves nothing for counts as passed.")
    if view.failed:
        _print_failures(client, view, name_model=len(found) > 1)
    if view.status != "finished":
        out.print(plain(f"{view.reason or ''} To go on: perdure batch resume {name}".strip()))
    out.print(plain(f"Results: {to or f'perdure batch show {name} --out FILE'}"))


def _print_failures(client: "Client", view: "BatchView", *, name_model: bool) -> None:
    """Prints the first few failures. Identical repeats show once, and so does a bad row."""
    shown: set[tuple[int, str | None, str | None]] = set()
    for each in client.batches.results(view.id):
        key = each.row, each.run and each.model, each.error
        if each.passed is not False or key in shown:
            continue
        if len(shown) == _FAILURES_SHOWN:
            out.print("More have failed.")
            return
        shown.add(key)
        model = f"{each.model}, " if name_model else ""
        run = f" ({model}run {short(each.run)})" if each.run else ""
        out.print(plain(f"Row {each.row}{run}: {one_line(each.error or '', 160)}", "red"))


def _write(client: "Client", view: "BatchView", to: Path) -> None:
    from pydantic_core import to_json

    if not client.batches.is_whole(view.id):
        lost = f"Runs of batch {short(view.id)} were pruned, with their reports."
        if to.exists():
            raise UsageError(f"{lost} {to} was left as it is.", "Give --out a new file.")
        warn(lost)
    try:
        with to.open("wb") as file:
            file.writelines(to_json(each) + b"\n" for each in client.batches.results(view.id))
    except OSError as error:
        fix = f"The results are kept: perdure batch show {short(view.id)} --out FILE"
        raise PerdureError(f"{to} cannot be written: {error.strerror}.", fix) from None
