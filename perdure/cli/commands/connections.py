"""`connect`, and `connections list/remove`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from perdure.cli.caller import with_client
from perdure.cli.local_time import local
from perdure.cli.render.output import JsonFlag, out, plain, print_json, print_table
from perdure.core.errors import UsageError
from perdure.core.problems import counted

app = typer.Typer(
    name="connections", help="List and remove sign-ins to outside accounts.", no_args_is_help=True
)


class FlowName(StrEnum):
    AUTO = "auto"
    LINK = "link"
    DEVICE = "device"


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def connect(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(help="`mail`, a known service, an MCP server, or a new name.")
    ],
    final_url: Annotated[
        str,
        typer.Argument(metavar="[URL]", help="Where a link's sign-in ended.", show_default=False),
    ] = "",
    kind: Annotated[str | None, _option("NAME", "The service, for a second account.")] = None,
    client_id: Annotated[str, _option("ID", "Of the app that you registered there.")] = "",
    secret_name: Annotated[
        str, _option("VARIABLE", "The variable that holds its secret.", "--client-secret-from")
    ] = "",
    issuer: Annotated[str, _option("URL", "Where to discover the endpoints.")] = "",
    authorization_url: Annotated[str, _option("URL", "In place of discovery.")] = "",
    token_url: Annotated[str, _option("URL", "In place of discovery.")] = "",
    device_url: Annotated[str, _option("URL", "In place of discovery.")] = "",
    revocation_url: Annotated[str, _option("URL", "In place of discovery.")] = "",
    basic_auth: Annotated[
        bool, typer.Option("--basic-auth", help="Send the secret in a header, not in the form.")
    ] = False,
    scope: Annotated[list[str] | None, _option("SCOPE", "Repeat it for several.")] = None,
    param: Annotated[list[str] | None, _option("KEY=VALUE", "Added to the link.")] = None,
    host: Annotated[list[str] | None, _option("HOST", "Only these hosts get the token.")] = None,
    redirect_uri: Annotated[str, _option("URL", "If the app has a fixed one.")] = "",
    flow: Annotated[
        FlowName, typer.Option(help="`auto` prefers a code if there is no browser.")
    ] = FlowName.AUTO,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Print the link and end. Give the URL later.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Sign in to an outside account, or sign in again. Options are kept for the next time."""
    from perdure.cli import sign_in_prompts
    from perdure.client import Client

    if not all(each.find("=") > 0 for each in param or ()):
        raise UsageError("--param takes KEY=VALUE.", "Write it like `--param prompt=consent`.")

    if not (final_url or kind or issuer or token_url) and sign_in_prompts.set_up_source(
        context, name
    ):
        return

    async def work(client: Client) -> object:
        if final_url:
            return await client.connections.finish(final_url, name)
        secret = secret_name and client.settings.get(secret_name)
        if secret is None:  # It is not quoted, since it may be the secret itself.
            fix = "Export it, or store it with `perdure config set VARIABLE`."
            raise UsageError("--client-secret-from names no variable that is set.", fix)
        request = await client.connections.request(
            name,
            kind,
            client_id=client_id.strip(),
            client_secret=secret.strip(),
            issuer=issuer,
            authorization_url=authorization_url,
            token_url=token_url,
            device_url=device_url,
            revocation_url=revocation_url,
            basic_auth=basic_auth,
            scopes=tuple(" ".join(scope or ()).split()),
            parameters=dict(each.split("=", 1) for each in param or ()),
            hosts=tuple(host or ()),
            redirect_uri=redirect_uri,
        )
        request = await sign_in_prompts.with_client_details(request)
        if no_wait:
            return {"name": name, "link": await client.connections.begin(request)}
        return await sign_in_prompts.sign_in(client, request, flow)

    result: Any = with_client(context, work)
    if as_json:
        print_json(result)
    elif isinstance(result, dict):
        out.print(plain(result["link"]))
        sign_in_prompts.say_how_to_finish(name)
    else:
        waiting = len(result.waiting)
        more = f" {counted(waiting, 'waiting run')} will go on." if waiting else ""
        out.print(f"{result.name} is connected.{more}")
        sign_in_prompts.after_sign_in(context, result)


@app.command("list")
def list_connections(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List your connections, as they were last seen."""
    found = with_client(context, lambda client: client.connections.all())
    if as_json:
        print_json(found)
        return
    rows = [
        (
            each.name,
            each.kind,
            plain("needs a sign-in", "red") if each.problem else plain("connected"),
            f"{local(each.signed_in_at):%Y-%m-%d %H:%M}" if each.signed_in_at else "",
            each.advice,
        )
        for each in found
    ]
    empty = "No connections. Make one with `perdure connect NAME`."
    print_table(("NAME", "KIND", "STATE", "SIGNED IN", ""), rows, empty=empty)


@app.command()
def remove(context: typer.Context, name: str, as_json: JsonFlag = False) -> None:
    """Delete a connection's tokens, and revoke them where the server allows it."""
    removal = with_client(context, lambda client: client.connections.remove(name))
    if as_json:
        print_json(removal)
    elif removal.revoked:
        out.print(f"Removed {name}, and revoked its tokens.")
    else:
        out.print(
            f"Removed {name}. Its tokens could not be revoked: end its access in the account."
        )
