"""`profiles list/create/show/delete`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import with_client
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json, print_table

if TYPE_CHECKING:
    from perdure.client.home.profiles import ProfileView

app = typer.Typer(
    name="profiles",
    help="Keep several agents apart, each with its own settings.",
    no_args_is_help=True,
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="Lower-case letters, digits, hyphens.")]


@app.command("list")
def list_profiles(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the profiles."""
    found = with_client(context, lambda client: client.profiles.all())
    if as_json:
        print_json(found)
        return
    rows = [(p.name, p.model or "", p.sessions, p.notes, len(p.schedules)) for p in found]
    print_table(("PROFILE", "MODEL", "SESSIONS", "NOTES", "SCHEDULES"), rows, empty="")
    for each in found:
        _warn_of(each)


@app.command()
def create(
    context: typer.Context,
    name: Name,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Its `provider/model`.")
    ] = None,
    like: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="OTHER", help="Copy this one's config.yaml and SOUL.md, not its .env."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a profile. What it does not set, it takes from the home."""
    made = with_client(context, lambda c: c.profiles.create(name, model=model, like=like))
    if as_json:
        print_json(made)
    else:
        out.print(plain(f"Made the profile {name} in {made.folder}."))
        out.print(f"Put `--profile {name}` before a command to use it.")
    if model and os.environ.get("PERDURE_MODEL"):
        err.print(
            plain("warning: PERDURE_MODEL is set in the environment, and that wins.", "yellow")
        )
    _warn_of(made)


@app.command()
def show(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Leave it out for the one in use.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a profile's settings, and what it holds."""
    found = with_client(context, lambda c: c.profiles.get(name or context.obj.profile))
    if as_json:
        print_json(found)
        return
    facts = {
        "folder": found.folder,
        "model": found.model,
        "persona": found.persona,
        "tools": ", ".join(found.tools),
        "variables": ", ".join(found.variables),
        "budget": _caps(found),
        "sessions": found.sessions,
        "notes": found.notes,
        "schedules": ", ".join(found.schedules),
    }
    out.print(plain(found.name, "bold"))
    for label, value in facts.items():
        out.print(plain(f"  {label:<11}", "dim") + plain(value or "none", "not dim"))
    _warn_of(found)


@app.command()
def delete(
    context: typer.Context,
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete a profile's folder, notes and chat grants. Its sessions and schedules go first."""
    if not yes:
        found = with_client(context, lambda client: client.profiles.deletable(name))
        err.print(
            plain(f"This deletes {found.folder}, with its keys and skills, and all its notes.")
        )
        terminal_input.require_yes("Go ahead?")
    gone = with_client(context, lambda client: client.profiles.delete(name))
    print_json(gone) if as_json else out.print(f"Deleted the profile {name}.")


def _caps(profile: "ProfileView") -> str:
    caps = []
    for period, cap in (("day", profile.budget.per_day), ("month", profile.budget.per_month)):
        if cap and cap.usd is not None:
            caps.append(f"${cap.usd:,g} a {period}")
        if cap and cap.tokens is not None:
            caps.append(f"{cap.tokens:,} tokens a {period}")
    return ", ".join(caps)


def _warn_of(profile: "ProfileView") -> None:
    if profile.problem:
        err.print(plain(f"warning: {profile.name}: {profile.problem}", "yellow"))
