"""`effects list/resolve` and `compensate`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import with_client
from perdure.cli.commands.runs import Limit, RunArgument
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json, print_table
from perdure.core.errors import UsageError
from perdure.core.ids import short
from perdure.core.states import EffectRole, EffectState

if TYPE_CHECKING:
    from rich.console import Console

    from perdure.effects.undo_plan import UndoPlanView
    from perdure.effects.undo_status import UndoItem, UndoReport, UndoStepView

app = typer.Typer(help="Read the ledger, and rule on effects in doubt.", no_args_is_help=True)

_MOST_STEPS = 50


@app.command("list")
def list_effects(
    context: typer.Context,
    run: Annotated[str | None, typer.Option(metavar="RUN", help="Only this run's.")] = None,
    state: Annotated[EffectState | None, typer.Option(help="Only those in this state.")] = None,
    limit: Limit = 100,
    as_json: JsonFlag = False,
) -> None:
    """List effects: a run's in order, or else the newest."""
    from perdure.cli.render import run_log

    found = with_client(context, lambda c: c.effects.newest(run=run, state=state, limit=limit))
    if as_json:
        print_json(found)
        return
    rows = [
        (short(e.id), short(e.run), run_log.state(e.state), e.label, e.duplicate or e.reason or "")
        for e in found
    ]
    print_table(("EFFECT", "RUN", "STATE", "CALL", ""), rows, empty="No effects.")


@app.command()
def resolve(
    context: typer.Context,
    effect: Annotated[str, typer.Argument(metavar="ID", help="An effect's id, or its start.")],
    happened: Annotated[bool, typer.Option("--happened", help="The run goes on.")] = False,
    did_not: Annotated[
        bool, typer.Option("--did-not-happen", help="It is tried again, if it is still wanted.")
    ] = False,
    result: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="What the call returned, so that its undo can work."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Say whether an effect that is in doubt happened. Look at its receiver first."""
    from perdure.cli.render import run_log
    from perdure.contracts.selectors import parse_json

    if happened == did_not:
        raise UsageError("Say which it was.", "Give either --happened or --did-not-happen.")
    try:
        data = None if result is None else parse_json(result)
    except ValueError:
        raise UsageError("--result is not JSON.", """Write it like '{"id": 42}'.""") from None
    ruled = with_client(
        context, lambda c: c.effects.resolve(effect, happened=happened, as_of=None, result=data)
    )
    print_json(ruled) if as_json else run_log.show(run_log.effect_lines(ruled))
    if did_not and ruled.role is EffectRole.UNDO and not as_json:
        out.print(plain(f"To try the undo again: perdure compensate {short(ruled.run)}"))


def compensate(
    context: typer.Context,
    run: RunArgument,
    only_plan: Annotated[bool, typer.Option("--plan", help="Show it, and undo nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Undo a run's effects, newest first, cancelling it if need be. Exits with 1 if one fails."""
    plan = with_client(context, lambda client: client.effects.plan(run))
    if only_plan:
        print_json(plan) if as_json else _show_plan(out, plan)
        return
    if (plan.attempts or plan.is_open) and not yes:
        _show_plan(err, plan)
        terminal_input.require_yes("Go ahead?")
    report = with_client(context, lambda client: client.effects.compensate(plan.run))
    print_json(report) if as_json else show_report(report)
    if users := with_client(context, lambda client: client.effects.who_used(plan.run)):
        (err if as_json else out).print(plain(users, "yellow"))
    in_doubt = any(item.state is EffectState.IN_DOUBT for item in report.cannot_undo)
    raise typer.Exit(1 if report.failed or in_doubt else 0)


def show_report(report: "UndoReport") -> None:
    _show(out, "Undone", report.undone, ok=True)
    again = [item for item in report.failed if not item.doubt]
    _show(out, "Not undone, or only in part. `perdure compensate` tries again", again, ok=False)
    _show(out, "Not known to be undone", [i for i in report.failed if i.doubt], ok=False)
    _show(out, "Cannot be undone", report.cannot_undo, ok=False)
    _show_outside(out, report.outside)
    if not (report.undone or report.failed):
        out.print("There was nothing to undo.")


def _show_plan(console: "Console", plan: "UndoPlanView") -> None:
    if plan.is_open:
        console.print("The run is still open, and will be cancelled.")
    _show(console, "Will be undone, in this order", plan.undo, None, lambda item: item.changed)
    _show(console, "Cannot be undone", [*plan.left_in_part, *plan.cannot_undo], ok=False)
    _show_outside(console, plan.outside)
    if not plan.undo:
        console.print("Nothing can be undone." if plan.attempts else "There is nothing to undo.")


def _show_outside(console: "Console", items: Sequence["UndoItem"]) -> None:
    from perdure.cli.render import run_log

    _show(console, run_log.OUTSIDE, [replace(item, note=None) for item in items], ok=None)


def _show(
    console: "Console",
    title: str,
    items: Sequence["UndoItem"],
    ok: bool | None,
    steps_of: Callable[["UndoItem"], Sequence["UndoStepView"]] = lambda item: item.left,
) -> None:
    from perdure.cli.render import run_log

    if items:
        console.print(plain(f"{title}:", "bold"))
    for item in items:
        console.print(run_log.line(ok, item.label, item.note))
        for step in (steps := steps_of(item))[:_MOST_STEPS]:
            name, detail = step.name.replace("\n", "\\n"), f"  {step.detail}" if step.detail else ""
            console.print(plain(f"      {step.action:<8}{name}") + plain(detail, "dim"))
        if (more := len(steps) - _MOST_STEPS) > 0:
            console.print(plain(f"      and {more:,} more, which --json lists", "dim"))
