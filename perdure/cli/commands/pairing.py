"""`pairing list/approve/revoke`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import with_client
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json, print_table
from perdure.core.errors import UsageError
from perdure.core.ids import OWNER, short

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
    is_me: Annotated[
        bool | None,
        typer.Option("--me/--guest", help="Your own account, with all tools, or another person's."),
    ] = None,
    principal: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whom it acts as. A guest gets a new one.")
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
    """Pair the account that was given this code. A terminal asks whether it is yours.

    Elsewhere it becomes a guest, with least authority unless you widen it.
    """
    if is_me is not None and principal is not None:
        option = "--me" if is_me else "--guest"
        raise UsageError(f"{option} and --principal each say who it is.", "Give one of them.")
    is_unstated = is_me is None and principal is None
    if is_unstated and not as_json and terminal_input.is_available():
        is_unstated = False
        is_me = _ask_if_me(with_client(context, lambda client: client.pairings.waiting(code)))
    paired = with_client(
        context,
        lambda client: client.pairings.approve(
            code,
            principal=OWNER if is_me else principal,
            profile=profile,
            workspace=workspace and workspace.expanduser(),
            tools=" ".join(tools or ()).replace(",", " ").split(),
            all_tools=all_tools or bool(is_me and not tools),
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
    if is_unstated:
        err.print(
            "It is a guest. If it is your own account, end the pairing, write to the bot again, "
            "and approve the new code with --me."
        )


def _ask_if_me(waiting: "PairingView") -> bool:
    """There is no default, since a stray Enter must not make a stranger the owner."""
    lines = (
        f"This code was given to {_who(waiting)}.",
        "  yes  It acts as you: your memory, jobs, approvals and commands.",
        "  no   It is a guest, with a memory and a folder of its own, and few tools.",
    )
    out.print(plain("\n".join(lines)))
    terminal_input.discard_typed_ahead()
    return terminal_input.confirm("Is this you?", default=None)


@app.command()
def revoke(
    context: typer.Context,
    pairing: Annotated[
        str, typer.Argument(metavar="ID", help="Its id, CHANNEL:ACCOUNT, or a code that waits.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """End a pairing, cancel its turns, pause its jobs, and sign its person out of the web app."""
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
