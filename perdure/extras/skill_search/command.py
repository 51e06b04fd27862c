"""`skills search`, and what `skills show` and `skills install` do with `index:NAME`."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import settings_of, with_client
from perdure.cli.commands.skills import IndexOption, report
from perdure.cli.render.output import JsonFlag, out, plain, print_json
from perdure.core.errors import PerdureError, UsageError

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.extras.skill_search.installer import Candidate, Installer


def search(
    context: typer.Context,
    words: Annotated[
        list[str] | None, typer.Argument(help="Each must be in the name or the description.")
    ] = None,
    index: IndexOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find skills in the indexes that sites publish."""
    from perdure.extras.skill_search import index as indexes
    from perdure.extras.skill_search import output

    query = " ".join(words or ())
    result = with_client(
        context, lambda client: indexes.search(client.settings, query, index or ())
    )
    (print_json if as_json else output.print_result)(result)
    if result.failed and not result.skills:
        raise PerdureError(
            f"The search is incomplete: {', '.join(each.index for each in result.failed)} "
            "could not be read.",
            "Check the address, or try again later.",
        )
    if result.skills and not as_json:
        first = result.skills[0]
        command = _command(context, "install", first.name, first.index)
        out.print(plain(f"\nTo read one, and then decide: {command}", "dim"))


def show(
    context: typer.Context, name: str, file: str | None, urls: Sequence[str], *, as_json: bool
) -> None:
    from perdure.extras.skill_search import output
    from perdure.extras.skill_search.preview import preview

    _, candidate = _fetched(context, name, urls)
    shown = preview(candidate.skill, candidate.existing.files, file)
    if as_json:
        print_json(shown)
    elif file:
        output.print_file(file, shown.text)
    else:
        output.print_preview(shown)


def install(
    context: typer.Context,
    name: str,
    urls: Sequence[str],
    *,
    pin: str | None,
    yes: bool,
    force: bool,
    as_json: bool,
) -> None:
    from perdure.client.skills import view_of
    from perdure.extras.skill_search import output
    from perdure.extras.skill_search.preview import preview

    installer, candidate = _fetched(context, name, urls)
    skill = candidate.skill
    shown = preview(skill, candidate.existing.files)
    show_command = _command(context, "show", skill.name, skill.index)
    if pin is not None and pin != skill.digest:
        raise UsageError(
            f"`{skill.name}` has the digest {skill.digest}, and not that of --pin.",
            f"Nothing was installed. To read what it is now: {show_command}",
        )
    if candidate.is_installed:
        if as_json:
            return print_json({"skill": shown, "change": None})
        return out.print(plain(f"{skill.name} is installed, and its index has the same files."))
    if candidate.conflict and not force:
        raise UsageError(
            f"{candidate.conflict} Nothing was changed.",
            f"To go ahead, add --force. To read the skill first: {show_command}",
        )
    if not as_json:
        output.print_preview(shown)
        if len(skill.files) > 1:
            out.print(plain(f"To read another file: {show_command} FILE", "dim"))
    # A script that always says yes has not seen a later version, so it must name the digest.
    if not (yes and (pin or not shown.difference)):
        _ask(candidate, show_command, can_ask=terminal_input.is_available() and not as_json)
    change = view_of(installer.install(candidate))
    if as_json:
        return print_json({"skill": shown, "change": change})
    return report(change, "Installed and pinned", as_json)


def _fetched(
    context: typer.Context, name: str, urls: Sequence[str]
) -> tuple["Installer", "Candidate"]:
    from perdure.extras.skill_search.installer import Installer

    async def fetch(client: "Client") -> tuple[Installer, "Candidate"]:
        installer = Installer(client.settings, client.principal)
        return installer, await installer.candidate(name, urls)

    return with_client(context, fetch)


def _ask(candidate: "Candidate", show_command: str, *, can_ask: bool) -> None:
    skill, is_new = candidate.skill, candidate.existing.files is None
    if not can_ask:
        state = "is not installed" if is_new else "differs from the installed one, which is kept"
        raise UsageError(
            f"`{skill.name}` {state} until you agree.",
            f"Read it with `{show_command}`. To agree, add --yes --pin {skill.digest}",
        )
    terminal_input.discard_typed_ahead()
    terminal_input.require_yes(f"{'Install' if is_new else 'Replace'} {skill.name}?")


def _command(context: typer.Context, verb: str, name: str, index: str) -> str:
    from perdure.client.base import BaseClient

    start = BaseClient(settings_of(context), context.obj.principal).command_line
    return f"{start} skills {verb} index:{name} --index {shlex.quote(index)}"
