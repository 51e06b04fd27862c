"""`tokens create/list/revoke`."""

from typing import Annotated

import typer

from perdure.cli.caller import duration, with_client
from perdure.cli.local_time import local
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json, print_table
from perdure.core.access import TokenScope
from perdure.core.ids import short

app = typer.Typer(name="tokens", help="Let programs call the HTTP API.", no_args_is_help=True)


@app.command()
def create(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="What it is for.", show_default=False)] = "",
    scope: Annotated[
        list[TokenScope] | None, typer.Option(help="Repeat it for several. By default, all.")
    ] = None,
    lifetime: Annotated[
        str, typer.Option("--for", metavar="DURATION", help="When it expires.")
    ] = "90d",
    only_profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="It can only chat, with this profile.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a token that acts as you, or as the principal that --as names. It is shown once."""
    span = duration("--for", lifetime)
    made = with_client(
        context, lambda c: c.tokens.create(name, scope or (), lifetime=span, profile=only_profile)
    )
    if as_json:
        print_json(made)
        return
    out.print(made.token)
    within = f" with the profile {made.profile}" if made.profile else ""
    until = f"{local(made.expires_at):%Y-%m-%d %H:%M}"
    may = f"{', '.join(made.scopes)}{within}"
    err.print(plain(f"Token {short(made.id)} acts as {made.principal} until {until}: {may}."))
    err.print("It will not be shown again. Send it as `Authorization: Bearer TOKEN`.")


@app.command("list")
def list_tokens(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List your tokens, newest first."""
    found = with_client(context, lambda client: client.tokens.all())
    if as_json:
        print_json(found)
        return
    rows = [
        (
            short(token.id),
            token.name,
            ", ".join(token.scopes),
            token.profile or "(all)",
            plain(token.state, "" if token.state == "active" else "red"),
            f"{local(token.expires_at):%Y-%m-%d %H:%M}",
        )
        for token in found
    ]
    empty = "No tokens. Make one with `perdure tokens create`."
    print_table(("ID", "NAME", "SCOPES", "PROFILE", "STATE", "UNTIL"), rows, empty=empty)


@app.command()
def revoke(
    context: typer.Context,
    token: Annotated[str, typer.Argument(metavar="ID", help="Its id, or the token itself.")],
    as_json: JsonFlag = False,
) -> None:
    """End a token at once, and the streams that it has open."""
    ended = with_client(context, lambda client: client.tokens.revoke(token))
    print_json(ended) if as_json else out.print(f"Revoked {short(ended.id)}.")
