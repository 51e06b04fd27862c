"""`perdure sessions`."""

from enum import StrEnum
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import with_client
from perdure.cli.commands.runs import Limit
from perdure.cli.export_file import OutOption, SubAgents, file_named, writing
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json, print_table
from perdure.core.ids import short
from perdure.registry.built_in import built_in

if TYPE_CHECKING:
    pass

app = typer.Typer(
    name="sessions",
    help="List, read, search, export and delete conversations.",
    no_args_is_help=True,
)

SessionArgument = Annotated[str, typer.Argument(metavar="ID", help="A session's id, or its start.")]


if TYPE_CHECKING:
    SessionFormat = str
else:
    SessionFormat = StrEnum("SessionFormat", ["jsonl", "markdown", *built_in("export format")])


@app.command("list")
def list_sessions(context: typer.Context, limit: Limit = 20, as_json: JsonFlag = False) -> None:
    """List sessions, the one that was used last first."""
    from perdure.cli.render import session_log

    found = with_client(context, lambda client: client.sessions.newest(limit))
    if as_json:
        print_json(found)
        return
    headers = ("SESSION", "USED", "TURNS", "MODEL", "SPEND", "TITLE")
    empty = "No sessions. Start one with `perdure chat`."
    print_table(headers, map(session_log.row, found), empty=empty)


@app.command()
def show(context: typer.Context, session: SessionArgument, as_json: JsonFlag = False) -> None:
    """Show every message of a session, and how it was compressed. `export` has whole results."""
    from perdure.cli.render import run_log, session_log

    record = with_client(context, lambda client: client.sessions.record(session))
    print_json(record) if as_json else run_log.show(session_log.whole(record))


@app.command()
def search(
    context: typer.Context,
    query: Annotated[
        list[str],
        typer.Argument(help='Words and "phrases". Put -- before one that starts with a dash.'),
    ],
    limit: Annotated[int, typer.Option(min=1, max=1000, help="Show at most this many.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Find the messages that hold all of these words, best first.

    A search matches the start of a word in Latin, Greek and Cyrillic text, and any characters in
    other scripts. It ignores case and accents, and has no operators. A query may have 500
    characters, and the newest 1,000 matches are ranked. The index has the first 48,000 and last
    16,000 characters of a message, the first 6,000 and last 2,000 of a call or result, and nothing
    of open turns, sub-agents, summaries or reasoning.
    """
    from perdure.cli.render import run_log, session_log

    hits = with_client(context, lambda client: client.sessions.search(" ".join(query), limit))
    if as_json:
        print_json(hits)
    elif hits:
        run_log.show(line for hit in hits for line in session_log.hit_lines(hit))
    else:
        out.print("Nothing was found.")


@app.command()
def export(
    context: typer.Context,
    session: SessionArgument,
    form: Annotated[
        SessionFormat | None,
        typer.Option("--format", help="By default markdown for FILE.md, else jsonl."),
    ] = None,
    sub_agents: SubAgents = False,
    output: OutOption = None,
) -> None:
    """Write out a whole session with its calls and results, or write it as examples to train on.

    An export in JSON Lines has the fields of SessionDetail, in lines whose `type` is `session`,
    `message`, `unheard`, `compression`, `sub_agent` or `output`.
    """
    from perdure.client.sessions import export

    path = file_named(output)
    if form and (exporter := built_in("export format").get(form)):
        resolve_name(exporter)(context, session, form, path, sub_agents)
        return
    record = with_client(context, lambda client: client.sessions.record(session))
    named_so = path is not None and path.suffix.lower() in (".md", ".markdown")
    is_markdown = form == "markdown" or (form is None and named_so)
    with writing(path) as write:
        write(export.markdown(record) if is_markdown else export.json_lines(record))
    if path:
        err.print(plain(f"Wrote {output}."))


@app.command()
def delete(
    context: typer.Context,
    session: SessionArgument,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete a session for good, with its index and its histories in Temporal.

    It also removes its undo data, and undoes nothing. It rewrites the SQLite files so that no free
    page keeps the text, which needs room for two more copies. If it is cut off, run it again.

    Branches stay, as do sessions that found its text, and the files, notes, skills, schedules and
    standing approvals that came from it. Its daily spend still counts against caps, and stays for
    32 days. It cannot reach PostgreSQL's dead rows (run `VACUUM FULL`) and log, an external
    cluster's free pages and archive, backups, exports, logs, or what the model's provider kept.
    """
    found = with_client(context, lambda client: client.sessions.get(session))
    if not yes:
        err.print(plain(f"Session {short(found.id)}: {found.title}", "bold"))
        if found.is_open:
            err.print("A turn is open, and will be stopped.")
        err.print("Its messages and its ledger will be gone. What its tools did is not undone.")
        terminal_input.require_yes("Delete it for good?")
    if err.is_terminal:
        err.print("Deleting. Temporal can take a minute to let go of a recent turn.", style="dim")
    with_client(context, lambda client: client.sessions.delete(found.id))
    print_json({"deleted": found.id}) if as_json else out.print(f"Deleted {short(found.id)}.")
