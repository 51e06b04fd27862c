"""`perdure mcp`."""

import sys
from collections.abc import Iterable, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from perdure.cli import terminal_input
from perdure.cli.caller import settings_of, with_client
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json, print_table, warn
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.problems import counted

if TYPE_CHECKING:
    from perdure.client.mcp.server_settings import ServerView

app = typer.Typer(name="mcp", help="Use tools from MCP servers, or be one.", no_args_is_help=True)

_Name = Annotated[str, typer.Argument(metavar="NAME", help="Its tools are NAME__TOOL.")]


@app.command()
def add(
    context: typer.Context,
    name: _Name,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="What starts the server.")
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A variable for the command.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="A server that speaks streamable HTTP.")] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="A header for --url.")
    ] = None,
    trust_hints: Annotated[
        bool,
        typer.Option("--trust-hints", help="Believe its marks, now and later: read or repeatable."),
    ] = False,
    trust_read_only: Annotated[
        bool, typer.Option("--trust-read-only", help="Trust the tools that it marks read-only now.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Connect to a server, sign in if it asks for that, list its tools, and keep it.

    A server may have 2,000 tools, each with a name of 64 characters, a description of 4,000 and a
    schema of 100 KB. A result may have 5 MB of text and 8 images of 10 MB.
    """
    from perdure.client.mcp import config_files, server_settings

    if bool(command) == bool(url):
        fix = f"Write `perdure mcp add {name} -- COMMAND…`, or `perdure mcp add {name} --url URL`."
        raise UsageError("A server has either a command or a URL.", fix)
    stated = {
        "command": command,
        "env": _pairs("--env", env, "="),
        "cwd": config_files.cwd_for(command or [], Path.cwd()),
        "url": url,
        "headers": _pairs("--header", header, ":"),
        "trust_hints": trust_hints,
    }
    settings = settings_of(context)
    server = server_settings.add(settings, context.obj.principal, name, stated)
    if server.needs_sign_in and not as_json:
        out.print(plain(f"Added {name}. It needs a sign-in."))
        if not (
            terminal_input.is_available() and terminal_input.confirm("Sign in now?", default=True)
        ):
            then = f"Run `perdure connect {name}`, and then `perdure mcp trust {name}`."
            out.print(plain(f"{then} If it takes a key, remove it and add it with --header."))
            return
        from perdure.cli import sign_in_prompts

        with_client(context, lambda client: sign_in_prompts.connect(client, name))
        server = server_settings.server(settings, context.obj.principal, name)
        out.print(plain(f"{name} is connected, with {_count(server.tools)}."))
    elif not as_json:
        out.print(plain(f"Added {name}, with {_count(server.tools)}."))
    if not as_json:
        out.print(plain(f"A contract gets them with `tools: [{name}]`.", "dim"))
    _warn([server])
    _offer_trust(settings, server, is_agreed=trust_read_only, as_json=as_json)


@app.command()
def trust(
    context: typer.Context,
    name: _Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show which tools ask for approval, and trust those that the server marks read-only now."""
    from perdure.client.mcp import server_settings

    settings = settings_of(context)
    server = server_settings.server(settings, context.obj.principal, name)
    _offer_trust(settings, server, is_agreed=yes, as_json=as_json)


@app.command("list")
def list_servers(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Ask each server for its tools, and show which ones answer."""
    from perdure.client.mcp import server_settings

    servers = server_settings.servers(settings_of(context), context.obj.principal)
    if as_json:
        print_json(servers)
    else:
        _table(servers, "No MCP servers. Add one with `perdure mcp add NAME -- COMMAND…`.")
    _warn(servers)


@app.command()
def remove(context: typer.Context, name: _Name, as_json: JsonFlag = False) -> None:
    """Forget a server. A sign-in to it stays until `perdure connections remove`."""
    from perdure.client.mcp import server_settings

    unused = server_settings.remove(settings_of(context), name)
    if as_json:
        return print_json({"name": name, "unused_secrets": unused})
    out.print(plain(f"Removed {name}."))
    for secret in unused:
        out.print(plain(f"Its secret stays until `perdure config unset {secret}`.", "dim"))
    return None


@app.command("import")
def import_servers(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="JSON from Claude Desktop, Cursor or VS Code.")],
    as_json: JsonFlag = False,
) -> None:
    """Add the servers in an `mcpServers` file, and start each once. Secrets go to .env.

    The servers may stand at the top, or under `mcpServers`, `servers`, `context_servers` or `mcp`.
    Comments and trailing commas are allowed. A server that does not answer is kept. One that is
    disabled, uses SSE or a websocket, or is there already is skipped. A name that is taken gets
    `-mcp` after it, and a secret is stored as MCP_SERVER_NAME.

    `${X}`, `${env:X}`, `{env:X}`, `${input:x}` and `${user_config.x}` become `{secret.X}`, and
    `${X:-default}` becomes `{secret.X:-default}`. `${workspaceFolder}`, `${extensionPath}` and
    `${CLAUDE_PLUGIN_ROOT}` become the file's folder, or the one above `.vscode`, `.claude-plugin`
    and the like. `${CLAUDE_PLUGIN_DATA}` becomes `mcp-data/NAME` in the profile's folder.
    """
    from perdure.client.mcp import server_settings

    imported = server_settings.import_file(settings_of(context), context.obj.principal, file)
    if as_json:
        print_json(imported)
    else:
        _table(imported.servers, "Nothing was imported.")
    _warn(imported.servers)
    for name, why in imported.skipped.items():
        err.print(plain("skipped: ", "yellow") + plain(f"{name}: {why}"))


@app.command()
def serve(
    context: typer.Context,
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FOLDER...]", help="Offer its contracts, beside those applied."),
    ] = None,
) -> None:
    """Let another agent run contracts and read results, on standard input and output.

    A call waits for `wait_seconds`, at most 600, or until the run needs a person, as `waiting_for`
    then says. The run goes on afterwards. A run comes with its last 100 effects, and its report in
    pages of 50,000 characters: pass `next_offset` as `offset`. A list has at most 100 runs.
    """
    from perdure.gateway import mcp_server

    if sys.stdin.isatty():
        err.print("This speaks MCP, and is for another agent to start. Ctrl-D ends it.")
    offered = [folder.expanduser() for folder in folders or ()]  # No shell has expanded `~`.
    with_client(context, lambda client: mcp_server.serve(client, offered))


def _pairs(option: str, texts: list[str] | None, sign: str) -> dict[str, str]:
    pairs = [text.partition(sign) for text in texts or ()]
    if not all(name.strip() and found for name, found, _ in pairs):
        raise UsageError(
            f"{option} takes a name and a value.", f"Write {option} 'NAME{sign}VALUE'."
        )
    return {name.strip(): value.strip() for name, _, value in pairs}


def _offer_trust(
    settings: Settings, server: "ServerView", *, is_agreed: bool, as_json: bool
) -> None:
    from perdure.client.mcp import server_settings

    marked = server.marked_read_only
    if as_json:
        return print_json(
            server_settings.trust(settings, server) if marked and is_agreed else server
        )
    if others := [name for name in server.asking if name not in marked]:
        out.print(plain(f"These ask for approval: {_short_names(others)}."))
    elif not marked:
        out.print("No tool asks for approval.")
    if not marked:
        return None
    out.print(plain(f"The server says that these only read: {_short_names(marked)}."))
    if not is_agreed and terminal_input.is_available():
        terminal_input.discard_typed_ahead()
        question = "Perdure cannot check that. Let them run without asking?"
        is_agreed = terminal_input.confirm(question, default=False)
    if is_agreed:
        server_settings.trust(settings, server)
        return out.print(f"Trusted {_count(marked)}. One that is added or marked later will ask.")
    return out.print(plain(f"They ask too, until `perdure mcp trust {server.name} --yes`."))


def _short_names(tools: Iterable[str]) -> str:
    return ", ".join(name.partition("__")[2] for name in tools)


def _count(tools: Sized) -> str:
    return counted(len(tools), "tool")


def _table(servers: "list[ServerView]", empty: str) -> None:
    def status(server: "ServerView") -> str | Text:
        problem = "needs a sign-in" if server.needs_sign_in else "no answer"
        return plain(problem, "yellow") if server.error else _count(server.tools)

    rows = [(each.name, status(each), each.target) for each in servers]
    print_table(("SERVER", "STATUS", "COMMAND OR URL"), rows, empty=empty)


def _warn(servers: "list[ServerView]") -> None:
    for server in servers:
        for text in filter(None, (server.error, *server.warnings)):
            warn(text)
