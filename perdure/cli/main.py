"""The `perdure` command. Command modules import heavy parts late, so that `--help` is quick."""

import atexit
import gc
import sys
from typing import Annotated, Any

import typer

from perdure.cli.caller import GlobalOptions
from perdure.cli.commands import (
    acp,
    apply,
    authority,
    batch,
    channels,
    chat,
    config,
    consumer,
    contracts,
    data,
    demo,
    doctor,
    effects,
    hermes_import,
    mcp,
    memory,
    models,
    pairing,
    plugins,
    profiles,
    run_files,
    runs,
    schedules,
    serve,
    service,
    sessions,
    skills,
    status,
    tokens,
    tools,
)
from perdure.cli.render.output import err, plain
from perdure.core import utf8_mode
from perdure.core.errors import PerdureError
from perdure.core.ids import DEFAULT_PROFILE, OWNER


class _WithBareFlags(plugins.WithPlugins):
    """Typer's help puts `<bool>` after a flag, as if it took a value."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if found := super().get_command(ctx, cmd_name):
            _bare_flags(found, ctx)
        return found

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _bare_flags(self, ctx)
        super().format_help(ctx, formatter)


def _bare_flags(command: Any, context: Any) -> None:
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for each in getattr(command, "commands", {}).values():
        _bare_flags(each, context)


app = typer.Typer(
    cls=_WithBareFlags,
    help="Run agents that nobody is watching.",
    no_args_is_help=True,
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


for _first in (demo.demo, contracts.init, doctor.doctor):
    app.command(rich_help_panel="Start")(_first)

for _reader in (contracts.validate, contracts.explain, contracts.schema):
    app.command(rich_help_panel="Contracts")(_reader)

app.command(rich_help_panel="Runs")(runs.run)
runs.app.command()(run_files.diff)
app.add_typer(runs.app, name="runs", rich_help_panel="Runs")
app.add_typer(batch.app, name="batch", rich_help_panel="Runs")

app.command(rich_help_panel="Schedules")(apply.apply)
app.add_typer(schedules.app, name="schedules", rich_help_panel="Schedules")

for _verb in (consumer.inbox, consumer.accept, consumer.reject, consumer.route, consumer.discard):
    app.command(rich_help_panel="Consumers")(_verb)
app.command(rich_help_panel="Consumers")(consumer.review)

for _talk in (chat.chat, chat.ask):
    app.command(rich_help_panel="Conversation")(_talk)
for _group in (sessions.app, memory.app, skills.app, profiles.app):
    app.add_typer(_group, rich_help_panel="Conversation")

for _group in (tools.app, mcp.app, models.app, plugins.app):
    app.add_typer(_group, rich_help_panel="Capabilities")

for _way_in in (serve.serve, acp.acp):
    app.command(rich_help_panel="Presence")(_way_in)
for _group in (channels.app, pairing.app, tokens.app):
    app.add_typer(_group, rich_help_panel="Presence")

app.command(rich_help_panel="Effects")(effects.compensate)
app.command(rich_help_panel="Effects")(run_files.recover)
app.add_typer(effects.app, name="effects", rich_help_panel="Effects")

for _answer in (authority.approve, authority.deny, authority.answer):
    app.command(rich_help_panel="Authority")(_answer)
app.add_typer(authority.approvals, name="approvals", rich_help_panel="Authority")
app.add_typer(authority.grants, name="grants", rich_help_panel="Authority")

for _command in (service.up, service.down, status.status, service.logs, service.worker):
    app.command(rich_help_panel="Service")(_command)

app.add_typer(config.app, name="config", rich_help_panel="Service")

for _keeper in (data.backup, data.restore, data.prune):
    app.command(rich_help_panel="Data")(_keeper)
app.add_typer(data.principals, rich_help_panel="Data")
app.add_typer(hermes_import.app, rich_help_panel="Data")


def main() -> None:
    utf8_mode.enter()
    # Collecting what the imports make, as they go and again at exit, is a quarter of a command.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="perdure")
    except PerdureError as error:
        err.print(plain("error: ", "bold red") + plain(error.cause))
        if error.fix:
            err.print(plain(error.fix))
        sys.exit(error.exit_code)
