"""`chat` and `ask`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import process
from perdure.cli.caller import TERMINAL, settings_of, with_client
from perdure.cli.commands import setup
from perdure.cli.render.output import JsonFlag
from perdure.core.errors import UsageError

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.client.sessions.active_session import ActiveSession

ModelOption = Annotated[
    str | None,
    typer.Option("--model", metavar="PROVIDER/MODEL", help="The session's model from now on."),
]


def chat(
    context: typer.Context,
    session: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="The session to resume.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with session ID, or this folder's latest.")
    ] = False,
    model: ModelOption = None,
    workspace: Annotated[
        Path | None,
        typer.Option("--workspace", metavar="DIR", help="Work there, and not in this folder."),
    ] = None,
) -> None:
    """Talk with the agent."""
    if session is not None and not resume:
        fix = "Use `perdure chat --resume ID` for a session, or `perdure ask TEXT` for a message."
        raise UsageError("`chat` takes an id only after --resume.", fix)
    if model is None and not resume:
        setup.offer(context)
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("`chat` needs a terminal.", "Use `perdure ask TEXT`, which takes pipes.")

    import asyncio

    from perdure.cli.chat import session_choice, stdin
    from perdure.cli.chat.interactive import Chat
    from perdure.client import Client

    async def main() -> None:
        def on_progress(description: str, done: int, total: int | None) -> None:
            talking.fetching = description + (f", this once: {done / total:.0%}" if total else "")

        client = Client(settings_of(context), context.obj.principal, on_progress)
        client.surface = TERMINAL
        chosen = session
        if resume and session is None:
            chosen = await session_choice.for_folder(client, _folder(workspace), workspace is None)
        talking = Chat(await _active(client, chosen is not None, chosen, model, workspace))
        await talking.run(stdin.typed_ahead)

    with process.started.reading_terminal():
        asyncio.run(main())


def ask(
    context: typer.Context,
    text: Annotated[
        list[str] | None, typer.Argument(metavar="[TEXT]", help="Piped input is added to it.")
    ] = None,
    session: Annotated[
        str | None, typer.Option("--session", metavar="ID", help="Go on with this session.")
    ] = None,
    latest: Annotated[
        bool, typer.Option("--continue", help="Go on with the latest session.")
    ] = False,
    model: ModelOption = None,
    images: Annotated[
        list[Path] | None,
        typer.Option("--image", metavar="PATH", help="Attach an image. May be repeated."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Send one message, and print the reply.

    If you give it a message, a pipe that stays silent for 3 seconds is left out, though on Linux an
    earlier command of the same pipeline is waited for.
    """
    from perdure.cli.chat import one_shot, stdin
    from perdure.client.sessions import attachments
    from perdure.client.sessions.conversations import check_message

    if latest and session is not None:
        raise UsageError("--session and --continue each name a session.", "Give one of them.")
    attached = [attachments.read_image(path) for path in images or ()]
    typed = "" if text == ["-"] else " ".join(text or ())
    message, more = stdin.with_input(typed, settings_of(context).config().encoding)
    attached += more
    if not (message.strip() or attached):
        raise UsageError("There is no message.", 'Write `perdure ask "TEXT"`, or pipe text in.')
    check_message(message, attached)

    async def work(client: "Client") -> int:
        active = await _active(client, latest or session is not None, session, model, None)
        return await one_shot.ask(active, message, attached, typed=typed, as_json=as_json)

    raise typer.Exit(with_client(context, work))


async def _active(
    client: "Client", resume: bool, session: str | None, model: str | None, workspace: Path | None
) -> "ActiveSession":
    from perdure.client.sessions.active_session import ActiveSession

    active = ActiveSession(client, folder := _folder(workspace))
    if resume:
        await active.join(session)
    if workspace and active.workspace != folder:
        raise UsageError(f"This session works in {active.workspace}.", "Leave out --workspace.")
    if model is not None:
        await active.choose_model(model)
    return active


def _folder(workspace: Path | None) -> Path:
    try:
        folder = (workspace or Path()).expanduser().resolve()
    except (OSError, RuntimeError):
        raise UsageError("The folder to work in does not exist.", "Change to another.") from None
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.", "Name one as the workspace.")
    return folder
