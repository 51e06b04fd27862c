"""`apply`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import with_client
from perdure.cli.render.output import JsonFlag, out, plain, print_json, warn
from perdure.core.errors import PerdureError

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.client.schedules.apply import ApplyResult, ContractChange

Unproven = Annotated[bool, typer.Option("--unproven", help="Go without the proof runs.")]

_SYMBOLS = {
    "create": ("+", "green"),
    "update": ("~", "yellow"),
    "unchanged": ("=", "dim"),
    "remove": ("-", "red"),
}


def apply(
    context: typer.Context,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Contracts, or folders of them.")
    ],
    only_plan: Annotated[bool, typer.Option("--plan", help="Show it, and change nothing.")] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove contracts that are gone from these folders.")
    ] = False,
    unproven: Unproven = False,
    as_json: JsonFlag = False,
) -> None:
    """Put contracts on their schedules. If one is invalid or unproven, nothing changes."""

    async def work(client: "Client") -> "ApplyResult":
        carry_out = client.applying.plan if only_plan else client.applying.apply
        return await carry_out(paths, prune=prune, unproven=unproven)

    with redirect_stdout(sys.stderr):  # A contract's Python files may print as they load.
        applied = with_client(context, work)
    if as_json:
        print_json(applied.changes)
    else:
        for change in applied.changes:
            _show(change)
        _sum_up(applied.changes, only_plan)
    for warning in applied.warnings:
        warn(warning)
    is_interactive = not as_json and sys.stdin.isatty() and sys.stdout.isatty()
    if is_interactive and not only_plan and any(c.next or c.webhook for c in applied.changes):
        _offer_start_at_login()


def _offer_start_at_login() -> None:
    """Asks once for each home. The warning is repeated for as long as it holds."""
    from perdure import service
    from perdure.cli.commands.service import install_at_login
    from perdure.config.settings import Settings

    settings = Settings()
    asked = settings.folder("service") / "asked-about-login"
    if (
        asked.exists()
        or service.starts_at_login(settings)
        or not service.starts_by_itself(settings)
    ):
        return
    try:
        is_wanted = terminal_input.confirm("Start the service at each login?", default=True)
    except typer.Abort:  # The contracts are applied, so this is no failure.
        out.print()
        return
    asked.touch()
    if is_wanted:
        try:
            install_at_login(settings, out)
        except PerdureError as error:
            warn(error)


def _show(change: "ContractChange") -> None:
    symbol, colour = _SYMBOLS[change.action]
    out.print(plain(f"{symbol} {change.contract}", f"bold {colour}") + f"  {change.action}")
    lines = list(change.differences)
    if change.paused:
        lines.append("It is paused.")
    if change.next:
        lines.append(
            "Next: " + ", ".join(f"{start:%a %Y-%m-%d %H:%M:%S %Z}" for start in change.next)
        )
    if change.connections:
        lines.append(f"Connections: {', '.join(change.connections)}")
    if hook := change.webhook:
        lines += [f"Address: {hook.url}", f"Secret: perdure config get {hook.secret} --reveal"]
    if change.worst_monthly_usd != 0:
        lines.append(f"Worst case: {_a_month(change.worst_monthly_usd)}")
    for line in lines:
        out.print(plain(f"    {line}"))
    if change.proofs_needed:
        needed = f"It still needs proof: {change.proofs_needed} × perdure run {change.file}"  # noqa: RUF001
        out.print(plain(f"    {needed}", "yellow"))


def _sum_up(changes: list["ContractChange"], only_plan: bool) -> None:
    worst = [change.worst_monthly_usd for change in changes]
    total = None if None in worst else sum(filter(None, worst))
    changed = sum(change.action != "unchanged" for change in changes)
    did = "would change" if only_plan else "changed"
    out.print(f"\n{changed} of {len(changes)} {did}. Worst case in all: {_a_month(total)}.")


def _a_month(usd: float | None) -> str:
    return "no bound in dollars" if usd is None else f"${usd:,.2f} a month"
