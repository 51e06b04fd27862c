"""`perdure skills`."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from perdure.cli.caller import with_client
from perdure.cli.local_time import local
from perdure.cli.render.output import JsonFlag, out, plain, print_json, print_table
from perdure.core.ids import short

if TYPE_CHECKING:
    from perdure.agent.skills.library import Skill
    from perdure.client.skills import ChangeView

app = typer.Typer(name="skills", help="List, install and undo skills.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="A skill.")]


@app.command("list")
def list_skills(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Show the skills that an agent would find from this folder, and those that are broken."""
    skills = with_client(context, lambda client: client.skills.list())
    if as_json:
        return print_json(skills)
    rows = ((skill.name, skill.source, _summary(skill)) for skill in skills)
    empty = "There are no skills. Add some with `perdure skills install FOLDER_OR_GIT_URL`."
    return print_table(("Skill", "From", "Description"), rows, empty=empty)


@app.command()
def show(
    context: typer.Context,
    name: NameArgument,
    file: Annotated[str | None, typer.Argument(help="One of its files.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a skill's instructions, or one of its files."""
    skill = with_client(context, lambda client: client.skills.show(name, file))
    if as_json:
        return print_json(skill)
    if not file:
        out.print(plain(skill.name, "bold") + plain(f": {skill.description}"))
        files = f"\nFiles: {', '.join(skill.files)}" if skill.files else ""
        out.print(plain(f"Folder: {skill.folder}{files}\n", "dim"))
    return out.print(plain(skill.text.removesuffix("\n")))


@app.command()
def install(
    context: typer.Context,
    source: Annotated[str, typer.Argument(help="A folder, a SKILL.md or a git URL.")],
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Just this skill. Can be repeated.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a skill of that name.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Copy one skill or many into the profile."""
    change = with_client(
        context, lambda client: client.skills.install(source, only=only or (), force=force)
    )
    _report(change, "Installed", as_json)


@app.command()
def remove(context: typer.Context, name: NameArgument, as_json: JsonFlag = False) -> None:
    """Remove a skill from the profile."""
    _report(with_client(context, lambda client: client.skills.remove(name)), "Removed", as_json)


@app.command()
def history(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="Only of this skill.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the changes to the profile's skills, newest first."""
    changes = with_client(context, lambda client: client.skills.history(name))
    if as_json:
        return print_json(changes)
    rows = (
        (
            short(change.id),
            f"{local(change.at):%Y-%m-%d %H:%M}",
            f"run {short(change.run)}" if change.run else "you",
            _description(change) + (" (undone)" if change.undone else ""),
        )
        for change in changes
    )
    return print_table(("Id", "When", "By", "Change"), rows, empty="There are no changes.")


@app.command()
def undo(
    context: typer.Context,
    target: Annotated[
        str, typer.Argument(metavar="ID_OR_NAME", help="A change, or a skill for its latest.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Undo a change, unless that would overwrite a later edit."""
    change = with_client(context, lambda client: client.skills.undo(target))
    _report(change, f"Undid change {short(change.undoes or '')} to", as_json)


def _summary(skill: "Skill") -> Text:
    from perdure.core.labels import one_line

    if skill.problem:
        return plain(f"Not used. {skill.problem}", "yellow") + plain(f"\n{skill.folder}", "dim")
    return plain(one_line(skill.description, 200))


def _description(change: "ChangeView") -> str:
    skills = ", ".join(change.skills)
    if change.undoes:
        return f"undo {short(change.undoes)} of {skills}"
    if change.origin:
        return f"install {skills} from {change.origin}"
    is_whole = change.action in ("create", "delete", "remove")
    return f"{change.action} {skills if is_whole else ', '.join(change.files)}"


def _report(change: "ChangeView", verb: str, as_json: bool) -> None:
    if as_json:
        return print_json(change)
    out.print(plain(f"{verb} {', '.join(change.skills)}."))
    return out.print(plain(f"To take it back: perdure skills undo {short(change.id)}", "dim"))
