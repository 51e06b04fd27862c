"""`perdure skills`."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from perdure.cli.caller import with_client
from perdure.cli.local_time import local
from perdure.cli.render.output import JsonFlag, out, plain, print_json, print_table, warn
from perdure.core.errors import UsageError
from perdure.core.ids import short
from perdure.registry.built_in import built_in

if TYPE_CHECKING:
    from perdure.agent.skills.library import Skill
    from perdure.agent.skills.pins import PinView
    from perdure.client.skills import ChangeView

app = typer.Typer(name="skills", help="Find, install and undo skills.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="A skill.")]
IndexOption = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", help="Use this index, and not `skills.indexes`. Can be repeated."),
]

_IN_INDEX = "index:"


@app.command("list")
def list_skills(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Show the skills that an agent would find from this folder, and those that are broken."""
    skills = with_client(context, lambda client: client.skills.list())
    has_own = any(skill.source == "profile" for skill in skills)
    try:
        pins = with_client(context, lambda client: client.skills.pinned()) if has_own else {}
    except UsageError as error:
        warn(f"Pins are not shown. {error}")
        pins = {}
    if as_json:
        return print_json([vars(skill) | {"pin": pins.get(skill.folder)} for skill in skills])
    rows = ((s.name, s.source, _summary(s) + _pin_lines(pins.get(s.folder))) for s in skills)
    empty = "There are no skills. Add some with `perdure skills search` or `skills install`."
    return print_table(("Skill", "From", "Description"), rows, empty=empty)


@app.command()
def show(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A skill, or `index:NAME` for one in an index.")],
    file: Annotated[str | None, typer.Argument(help="One of its files.")] = None,
    index: IndexOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a skill's instructions, or one of its files."""
    if index or name.startswith(_IN_INDEX):
        from_index = resolve_name(built_in("skill index")["show"])
        from_index(context, name.removeprefix(_IN_INDEX), file, index or (), as_json=as_json)
        return None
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
    source: Annotated[str, typer.Argument(help="A folder, a SKILL.md, a git URL or `index:NAME`.")],
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Just this skill. Can be repeated.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a skill of that name.")] = False,
    index: IndexOption = None,
    pin: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="From an index, take only this version.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="From an index, do not ask.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Copy one skill or many into the profile.

    From an index, run it again to see what has changed and update. Unattended, a first install
    needs --yes, and an update also --pin. Only --force replaces your own skill or edits. Pins are
    kept in `skill-history/`.
    """
    if index or source.startswith(_IN_INDEX):
        if only:
            raise UsageError("--only is not for an index.", "Name one skill, as `index:NAME`.")
        from_index = resolve_name(built_in("skill index")["install"])
        name = source.removeprefix(_IN_INDEX)
        from_index(context, name, index or (), pin=pin, yes=yes, force=force, as_json=as_json)
        return
    if pin is not None:
        raise UsageError("--pin is only for a skill from an index.", "Name it as `index:NAME`.")
    change = with_client(
        context, lambda client: client.skills.install(source, only=only or (), force=force)
    )
    report(change, "Installed", as_json)


@app.command()
def remove(context: typer.Context, name: NameArgument, as_json: JsonFlag = False) -> None:
    """Remove a skill from the profile."""
    report(with_client(context, lambda client: client.skills.remove(name)), "Removed", as_json)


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
    report(change, f"Undid change {short(change.undoes or '')} to", as_json)


def _summary(skill: "Skill") -> Text:
    from perdure.core.labels import one_line

    if skill.problem:
        return plain(f"Not used. {skill.problem}", "yellow") + plain(f"\n{skill.folder}", "dim")
    return plain(one_line(skill.description, 200))


def _pin_lines(pin: "PinView | None") -> Text:
    if not pin:
        return Text()
    edited = plain(", and edited since" * pin.edited, "yellow")
    return plain(f"\nFrom {pin.index}\nPinned at {pin.digest[:19]}", "dim") + edited


def _description(change: "ChangeView") -> str:
    skills = ", ".join(change.skills)
    if change.undoes:
        return f"undo {short(change.undoes)} of {skills}"
    if change.origin:
        return f"install {skills} from {change.origin}"
    is_whole = change.action in ("create", "delete", "remove")
    return f"{change.action} {skills if is_whole else ', '.join(change.files)}"


def report(change: "ChangeView", verb: str, as_json: bool) -> None:
    if as_json:
        return print_json(change)
    out.print(plain(f"{verb} {', '.join(change.skills)}."))
    return out.print(plain(f"To take it back: perdure skills undo {short(change.id)}", "dim"))
