"""`acp`."""

import sys

import typer

from perdure.cli.caller import with_client
from perdure.cli.render.output import err


def acp(context: typer.Context) -> None:
    """Be an editor's agent, by the Agent Client Protocol on standard input and output."""
    from perdure.gateway.acp.agent import serve

    if sys.stdin.isatty():
        err.print("This speaks ACP, and is for an editor to start. To talk here: perdure chat")
        raise typer.Exit(2)
    with_client(context, serve, "an editor")
