"""`schedules list/show/pause/resume/trigger/backfill/delete`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli.caller import with_client
from perdure.cli.commands.apply import Unproven
from perdure.cli.render.output import JsonFlag, out, plain, print_json, print_table
from perdure.core.ids import short

if TYPE_CHECKING:
    from rich.text import Text

    from perdure.client.schedules.resource import ScheduleView

app = typer.Typer(help="Applied contracts, and their Temporal Schedules.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="An applied contract.")]
_TIME = "An ISO date or time. With no offset, it is in the trigger's zone."
_COLOURS = {"active": "green", "paused": "yellow"}


@app.command("list")
def list_schedules(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the applied contracts."""
    found = with_client(context, lambda client: client.schedules.all())
    if as_json:
        print_json(found)
        return
    rows = [
        (
            each.contract,
            _when(each),
            _status(each),
            f"{each.next[0]:%Y-%m-%d %H:%M:%S %Z}" if each.next else "",
            _last_runs(each),
            each.reason or "",
        )
        for each in found
    ]
    headers = ("CONTRACT", "TRIGGER", "STATUS", "NEXT", "LAST RUN", "")
    print_table(headers, rows, empty="Nothing is applied. See `perdure apply`.")


@app.command()
def show(context: typer.Context, name: Name, as_json: JsonFlag = False) -> None:
    """Show a schedule, its next starts and its state."""
    _show(with_client(context, lambda client: client.schedules.get(name)), as_json)


@app.command()
def pause(context: typer.Context, name: Name, as_json: JsonFlag = False) -> None:
    """Start no more runs. One that is open goes on."""
    _show(with_client(context, lambda client: client.schedules.pause(name)), as_json)


@app.command()
def resume(
    context: typer.Context, name: Name, unproven: Unproven = False, as_json: JsonFlag = False
) -> None:
    """Go on from the next slot. The stop rules count afresh."""
    _show(with_client(context, lambda c: c.schedules.resume(name, unproven=unproven)), as_json)


@app.command()
def trigger(context: typer.Context, name: Name, as_json: JsonFlag = False) -> None:
    """Start a run of the applied version now, even if it is paused."""
    from perdure.cli.render import run_log

    run = with_client(context, lambda client: client.schedules.trigger(name))
    print_json(run) if as_json else run_log.show(run_log.detached(run))


@app.command()
def backfill(
    context: typer.Context,
    name: Name,
    start: Annotated[str, typer.Option("--from", metavar="TIME", help=_TIME)],
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Default: now.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run each past slot in a range that has not run, oldest first. Both ends count."""
    from perdure.cli.render import run_log
    from perdure.client.validation.explain import parse_time
    from perdure.core.clock import now

    first, last = parse_time(start), parse_time(end) if end else now()
    found = with_client(context, lambda client: client.schedules.backfill(name, first, last))
    if as_json:
        print_json(found)
        return
    rows = [
        (short(r.id), run_log.moment(r.slot or r.created_at), run_log.state(r.status))
        for r in found
    ]
    print_table(("RUN", "SLOT", "STATUS"), rows, empty="")


@app.command()
def delete(context: typer.Context, name: Name, as_json: JsonFlag = False) -> None:
    """Take a contract off its schedule. Its runs and its state stay."""
    with_client(context, lambda client: client.schedules.delete(name))
    print_json({"contract": name, "status": "deleted"}) if as_json else out.print(
        f"Deleted {name}."
    )


def _show(found: "ScheduleView", as_json: bool) -> None:
    from perdure.cli.render import run_log

    if as_json:
        print_json(found)
        return
    out.print(
        plain(found.contract, "bold") + "  " + _status(found) + plain(f"  {found.reason or ''}")
    )
    last, result = found.last_run, found.last_result
    if last and result and result.id == last.id:
        result = None
    rows = {
        "Trigger": _when(found),
        "Address": found.webhook and found.webhook.url,
        "Secret": found.webhook and f"perdure config get {found.webhook.secret} --reveal",
        "Next": "\n".join(f"{start:%a %Y-%m-%d %H:%M:%S %Z}" for start in found.next),
        "Last run": last and f"{short(last.id)}, {last.status}, {run_log.moment(last.created_at)}",
        "Result": result
        and f"{short(result.id)}, {result.status}, {run_log.moment(result.created_at)}",
        "Failures": found.failures and f"{found.failures} in a row",
        "State": found.state and json.dumps(found.state, ensure_ascii=False),
        "Model": found.model,
        "File": f"{found.file} (version {short(found.version)})",
        "Web UI": found.ui_url,
    }
    for label, text in rows.items():
        if text:
            out.print(
                plain(f"{label:<10}", "dim") + plain(str(text).replace("\n", "\n" + " " * 10))
            )


def _last_runs(found: "ScheduleView") -> "Text":
    """The last result, which the idle ticks after it would otherwise hide."""
    from perdure.cli.render import run_log

    last, result = found.last_run, found.last_result
    if last and result and result.id != last.id and not last.status.is_open:
        return run_log.state(result.status) + plain(f", then {last.status}", "dim")
    return run_log.state(last.status) if last else plain("")


def _when(found: "ScheduleView") -> str:
    trigger = found.trigger
    kind = next((kind for kind in ("cron", "every", "at", "after") if trigger[kind]), None)
    zone = f" ({trigger['timezone']})" if kind in ("cron", "at") else ""
    return f"{kind} {trigger[kind]}{zone}" if kind else "webhook" if found.webhook else "by hand"


def _status(found: "ScheduleView") -> "Text":
    status = plain(found.status, _COLOURS.get(found.status, ""))
    if found.blocked:
        status += plain(", blocked", "bold yellow")
    return status + plain(", overdue", "bold red") if found.overdue else status
