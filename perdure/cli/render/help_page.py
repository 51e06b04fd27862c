"""The page of `perdure --help`: the commands to start with, and then the names of the rest."""

from typing import Any

from rich.padding import Padding
from rich.table import Table

from perdure.cli.render.output import out, plain

FIRST_COMMANDS = {
    "setup": "Choose a model, and connect a messenger",
    "chat": "Talk with the agent, and ask it for reminders and jobs",
    "new": "Make a job from the catalog, as a file that you can edit",
    "run": "Run a job now",
    "apply": "Put a job on its schedule",
    "status": "See your jobs, and what waits for you",
    "inbox": "Read what your jobs have reported",
    "doctor": "Find out what is wrong, and how to fix it",
}


def show(program: Any, context: Any, headings: list[str]) -> None:
    """`headings` gives the order of the groups. Any other group comes after them."""
    others: dict[str, list[str]] = {heading: [] for heading in headings}
    for name, command in program.commands.items():
        if name not in FIRST_COMMANDS and not command.hidden:
            heading = command.rich_help_panel
            others.setdefault(heading if isinstance(heading, str) else "Other", []).append(name)
    options = (each.get_help_record(context) for each in program.get_params(context))
    out.print(plain(f"Usage: {context.command_path} [OPTIONS] COMMAND\n\n{program.help}"))
    _section("Start here", FIRST_COMMANDS, "bold cyan")
    groups = {heading: ", ".join(names) for heading, names in others.items() if names}
    _section(f"More commands (see `{context.command_path} COMMAND --help`)", groups, "")
    _section("Options", dict(filter(None, options)), "cyan")


def _section(title: str, rows: dict[str, str], style: str) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    for name, text in rows.items():
        table.add_row(plain(name, style), plain(text))
    out.print(plain(f"\n{title}", "bold"))
    out.print(Padding(table, (0, 0, 0, 2), expand=False), soft_wrap=False)
