"""`memory list/add/edit/delete/export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from perdure.cli.caller import settings_of, with_client
from perdure.cli.local_time import local
from perdure.cli.render.output import JsonFlag, out, plain, print_json, print_table
from perdure.core.ids import short

if TYPE_CHECKING:
    from perdure.client.memory import NoteView

app = typer.Typer(
    name="memory", help="Read and correct what the agent remembers.", no_args_is_help=True
)

_TARGET = "memory is about the work, and user is about you."
_ID = "A note's id, or its start."
Text = Annotated[str, typer.Argument(metavar="TEXT", help="The whole note.")]


@app.command("list")
def list_notes(
    context: typer.Context,
    target: Annotated[Literal["memory", "user"] | None, typer.Option(help=_TARGET)] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the notes, and where each came from."""
    from perdure.agent.memory.targets import SUBJECTS, limit_of

    found = with_client(context, lambda client: client.memory.all(target))
    if as_json:
        print_json(found)
        return
    rows = [
        (short(n.id), n.target, _origin(n), f"{local(n.updated_at):%Y-%m-%d}", n.text)
        for n in found
    ]
    empty = "No notes. The agent keeps its own, and `perdure memory add` adds yours."
    print_table(("NOTE", "TARGET", "FROM", "WHEN", "TEXT"), rows, empty=empty)
    config = settings_of(context).config().memory
    for each, subject in SUBJECTS.items():
        if used := sum(len(note.text) for note in found if note.target == each):
            usage = f"{used:,} of {limit_of(config, each):,} characters"
            out.print(plain(f"About {subject}: {usage}.", "dim"))


@app.command()
def add(
    context: typer.Context,
    text: Text,
    target: Annotated[Literal["memory", "user"], typer.Option(help=_TARGET)] = "memory",
    as_json: JsonFlag = False,
) -> None:
    """Add a note. New sessions and runs start with it."""
    note = with_client(context, lambda client: client.memory.add(text, target))
    print_json(note) if as_json else _say("Noted", note)


@app.command()
def edit(
    context: typer.Context,
    note_id: Annotated[str, typer.Argument(metavar="ID", help=_ID)],
    text: Text,
    as_json: JsonFlag = False,
) -> None:
    """Replace a note's text."""
    note = with_client(context, lambda client: client.memory.edit(note_id, text))
    print_json(note) if as_json else _say("Changed", note)


@app.command()
def delete(
    context: typer.Context,
    note_ids: Annotated[list[str], typer.Argument(metavar="ID...", help=_ID)],
    as_json: JsonFlag = False,
) -> None:
    """Delete notes for good."""
    gone = with_client(context, lambda client: client.memory.delete(*note_ids))
    if as_json:
        print_json(gone)
        return
    for note in gone:
        _say("Deleted", note)


@app.command()
def export(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="It is made if need be.")] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write the notes to MEMORY.md and USER.md."""
    written = with_client(context, lambda client: client.memory.export(folder, overwrite=force))
    if as_json:
        print_json(written)
        return
    for each in written:
        out.print(plain(f"Wrote {each.notes} note{'' if each.notes == 1 else 's'} to {each.file}."))


def _origin(note: "NoteView") -> str:
    origin = note.origin
    if origin.session:
        return f"session {short(origin.session)}"
    return f"{origin.contract} {short(origin.run)}" if origin.run else origin.principal


def _say(verb: str, note: "NoteView") -> None:
    out.print(plain(f"{verb} {short(note.id)}: {note.text}"))
