"""`backup`, `restore`, `prune` and `principals export/erase`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from perdure.cli import terminal_input
from perdure.cli.caller import duration, with_client
from perdure.cli.local_time import local
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json
from perdure.core.ids import short

if TYPE_CHECKING:
    from perdure.client.access.principals import PrincipalData

principals = typer.Typer(
    name="principals", help="Export or erase one person's data.", no_args_is_help=True
)

NewFile = Annotated[Path, typer.Argument(help="The ZIP file to write.", show_default=False)]
Name = Annotated[str, typer.Argument(metavar="PRINCIPAL", show_default=False)]


def backup(
    context: typer.Context,
    file: NewFile,
    secrets: Annotated[bool, typer.Option("--secrets", help="Put the .env files in too.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write the home and its store to one file, while work goes on."""
    made = with_client(context, lambda client: client.data.backup(file, secrets=secrets))
    if as_json:
        print_json(made)
        return
    out.print(plain(f"Wrote {made.file} ({decimal(made.bytes)}). It is not encrypted."))
    out.print("It holds your secrets." if secrets else "It lacks the .env files: see --secrets.")


def restore(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="What `backup` wrote.", show_default=False)],
    replace: Annotated[
        bool, typer.Option("--replace", help="Set aside the data that the home has.")
    ] = False,
    keep_access: Annotated[
        bool, typer.Option("--keep-access", help="Keep the backup's tokens and pairings valid.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Put a backup in place, with its schedules paused and its open runs stopped."""
    done = with_client(
        context, lambda client: client.data.restore(file, replace=replace, keep_access=keep_access)
    )
    if as_json:
        print_json(done)
        return
    out.print(f"Restored the backup of {local(done.made_at):%Y-%m-%d %H:%M}.")
    out.print("The ledger knows of no effect, and of no revoked grant, since then.")
    for label, value, hint in (
        ("Paused", ", ".join(done.paused_schedules), "schedules resume NAME"),
        ("Stopped", ", ".join(map(short, done.stopped_runs)), "runs show ID"),
        ("Batches stopped", ", ".join(map(short, done.stopped_batches)), "batch show ID"),
        ("Effects in doubt", done.effects_in_doubt, "effects list"),
        ("Tokens revoked", done.revoked_tokens, "tokens create"),
        ("Pairings revoked", done.revoked_pairings, "pairing list"),
    ):
        if value:
            out.print(plain(f"{label}: {value}. See `perdure {hint}`."))
    if done.set_aside:
        out.print(plain(f"What the home held is in {done.set_aside}."))


def prune(
    context: typer.Context,
    older_than: Annotated[
        str | None, typer.Option(metavar="DURATION", help="By default, `retention.older_than`.")
    ] = None,
    plan: Annotated[bool, typer.Option("--plan", help="Only count what would go.")] = False,
    trash: Annotated[
        bool, typer.Option("--trash", help="Instead, delete for good what undos displaced.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove the transcripts, reports and undo data of old runs."""
    age = None if older_than is None else duration("--older-than", older_than)
    if trash:
        size = with_client(context, lambda client: client.data.empty_trash(age, plan=plan))
        said = f"{'Would delete' if plan else 'Deleted'} {decimal(size)} from the trash."
        print_json({"bytes": size}) if as_json else out.print(said)
        return
    done = with_client(context, lambda client: client.data.prune(age, plan=plan))
    if as_json:
        print_json(done)
        return
    when = f"{local(done.before):%Y-%m-%d %H:%M}"
    out.print(f"{'Would prune' if plan else 'Pruned'}, from before {when}:")
    out.print(f"  {_counted({'runs': done.runs, **done.rows})}")
    if done.checkpoint_bytes:
        out.print(f"  undo data: {decimal(done.checkpoint_bytes)}")
    out.print("Conversations stay, and so do runs that are open, in doubt or in the inbox.")
    out.print("Each contract's last success stays too.")


@principals.command()
def export(context: typer.Context, name: Name, file: NewFile, as_json: JsonFlag = False) -> None:
    """Write all of a principal's rows and folders to one file.

    It has `tables/NAME.jsonl` for each table, and the principal's folders under `home/`.
    """
    found = with_client(context, lambda client: client.principals.export(name, file))
    print_json(found) if as_json else out.print(plain(f"Wrote {file}. {_summary(found)}"))


@principals.command()
def erase(
    context: typer.Context,
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Stop a principal's work, and delete all that is theirs for good."""
    if not yes:
        err.print(plain(_summary(with_client(context, lambda c: c.principals.belongings(name)))))
        terminal_input.require_yes("Erase it for good?")
    if err.is_terminal:
        err.print("Erasing. Temporal can take a minute to let go of a recent run.", style="dim")
    done = with_client(context, lambda client: client.principals.erase(name))
    if as_json:
        print_json(done)
        return
    out.print(plain(f"Erased. {_summary(done)}\nOut of reach:"))
    for item in done.out_of_reach:
        out.print(plain(f"  {item}"))


def _summary(found: "PrincipalData") -> str:
    return f"Of {found.principal}: {_counted({**found.rows, 'folders': len(found.folders)})}."


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items() if count) or "nothing"
