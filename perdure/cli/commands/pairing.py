"""`pairing list/approve/revoke`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli.caller import with_client
from perdure.cli.render.output import JsonFlag, out, plain, print_json, print_table
from perdure.core.ids import short

if TYPE_CHECKING:
    from perdure.client.access.pairing import PairingView

app = typer.Typer(
    name="pairing", help="Say who may talk to the agent in a chat service.", no_args_is_help=True
)


@app.command("list")
def list_pairings(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the accounts that wait with a code, and those that are paired."""
    found = with_client(context, lambda client: client.pairings.all())
    if as_json:
        print_json(found)
        return
    rows = [
        (
            each.code or short(each.id or ""),
            plain(each.state, "yellow" if each.code else ""),
            f"{each.channel}:{each.account}",
            each.name,
            each.principal or "",
            each.profile or "",
        )
        for each in found
    ]
    empty = "Nobody is paired. Whoever writes to the bot directly gets a code."
    print_table(("CODE OR ID", "STATE", "ACCOUNT", "NAME", "ACTS AS", "PROFILE"), rows, empty=empty)


@app.command()
def approve(
    context: typer.Context,
    code: Annotated[str, typer.Argument(help="The one that the bot gave the person.")],
    principal: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whom it acts as: `owner` for you. Else a new one."),
    ] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="The profile that it talks to.")
    ] = None,
    workspace: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="In place of an empty one of its own.")
    ] = None,
    tools: Annotated[
        list[str] | None,
        typer.Option("--tools", metavar="NAMES", help="Further tools, as in web,schedule."),
    ] = None,
    all_tools: Annotated[
        bool, typer.Option("--all-tools", help="All of the profile's, the terminal too.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Pair the account that was given this code, with least authority unless you widen it."""
    paired = with_client(
        context,
        lambda client: client.pairings.approve(
            code,
            principal=principal,
            profile=profile,
            workspace=workspace and workspace.expanduser(),
            tools=" ".join(tools or ()).replace(",", " ").split(),
            all_tools=all_tools,
        ),
    )
    if as_json:
        print_json(paired)
        return
    allowed = "all of the profile's" if paired.tools is None else ", ".join(paired.tools)
    lines = (
        f"Paired {_who(paired)}, who can write to the bot now.",
        f"  Acts as    {paired.principal}, in the profile {paired.profile}",
        f"  Workspace  {paired.workspace}",
        f"  Tools      {allowed}",
        f"To end it: perdure pairing revoke {short(paired.id or '')}",
    )
    out.print(plain("\n".join(lines)))


@app.command()
def revoke(
    context: typer.Context,
    pairing: Annotated[
        str, typer.Argument(metavar="ID", help="Its id, CHANNEL:ACCOUNT, or a code that waits.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """End a pairing, cancel its turns, and pause the jobs that it scheduled."""
    done = with_client(context, lambda client: client.pairings.revoke(pairing))
    if as_json:
        print_json(done)
        return
    out.print(plain(f"Revoked {_who(done.pairing)}."))
    if done.cancelled:
        out.print(f"Cancelled: {', '.join(map(short, done.cancelled))}")
    if done.paused:
        out.print(plain(f"Paused: {', '.join(done.paused)}"))


def _who(pairing: "PairingView") -> str:
    return f"{pairing.channel}:{pairing.account} ({pairing.name})"
