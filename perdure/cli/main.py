"""The `perdure` command. Command modules import heavy parts late, so that `--help` is quick."""

import atexit
import errno
import gc
import sys
from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import Annotated, Any, cast

import typer
from typer.core import TyperGroup

from perdure.cli.caller import GlobalOptions
from perdure.cli.commands import PANELS, install, plugins, setup
from perdure.cli.render import help_page
from perdure.cli.render.output import err, plain
from perdure.core import utf8_mode
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER
from perdure.registry.built_in import built_in

_INTERRUPTED = 130


class _WithBareFlags(plugins.WithPlugins):
    """Removes the `<bool>` that Typer's help puts after a flag, as if it took a value."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if found := super().get_command(ctx, cmd_name):
            _bare_flags(found, ctx)
        return found

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _bare_flags(self, ctx)
        help_page.show(self, ctx, list(PANELS))


def _bare_flags(command: Any, context: Any) -> None:
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for each in getattr(command, "commands", {}).values():
        _bare_flags(each, context)


app = typer.Typer(
    cls=_WithBareFlags,
    help="Run agents that nobody is watching.",
    invoke_without_command=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"perdure {version('perdure')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    principal: Annotated[
        str, typer.Option("--as", metavar="PRINCIPAL", help="Act as this principal.")
    ] = OWNER,
    profile: Annotated[
        str, typer.Option("--profile", metavar="NAME", help="Use this profile.")
    ] = DEFAULT_PROFILE,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    context.obj = GlobalOptions(principal, profile)
    if context.invoked_subcommand is None:
        _without_a_command(context)


def _without_a_command(context: typer.Context) -> None:
    if setup.offer(context):
        setup.show_next_steps(context)
        return
    context.get_help()  # It prints the page.
    raise typer.Exit(UsageError.exit_code)


def _add_built_in_commands() -> None:
    groups: dict[str, typer.Typer] = {}
    for name, command in built_in("command").items():
        if isinstance(target := command.load(), typer.Typer):
            groups[name] = target
            app.add_typer(target, name=name, rich_help_panel=command.panel)
        else:
            app.command(name, rich_help_panel=command.panel)(target)
    for words, import_path in built_in("subcommand").items():
        group, name = words.split()
        groups[group].command(name)(resolve_name(import_path))


_add_built_in_commands()


@cache
def command() -> TyperGroup:
    """The tree of commands. Typer would build it anew for each call."""
    return cast(TyperGroup, typer.main.get_command(app))


def main() -> None:
    utf8_mode.enter()
    # Garbage collection during imports and at exit would take a quarter of a command's time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        _explaining_errors(lambda: command()(prog_name="perdure"))
    except SystemExit as ended:
        if ended.code not in (0, None, _INTERRUPTED):
            _explaining_errors(install.offer_missing)
        raise


def _explaining_errors(work: Callable[[], object]) -> None:
    try:
        work()
    except PerdureError as error:
        err.print(plain("error: ", "bold red") + plain(error.cause))
        if error.fix:
            err.print(plain(error.fix))
        sys.exit(error.exit_code)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        err.print(plain("error: ", "bold red") + plain(f"{error.strerror}."))
        err.print(plain(f"Free some room for {error.filename or 'the output'}, and try again."))
        sys.exit(1)
