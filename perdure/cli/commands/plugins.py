"""`perdure plugins`, and the commands that plugins add."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from perdure.cli.caller import settings_of
from perdure.cli.render.output import JsonFlag, out, plain, print_json, print_table, warn
from perdure.core.errors import PerdureError
from perdure.core.ids import DEFAULT_PROFILE

if TYPE_CHECKING:
    from perdure.client.home.plugins import PluginView

app = typer.Typer(name="plugins", help="List, enable and disable plugins.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="As in `perdure plugins list`.")]

_STYLES = {"enabled": "green", "disabled": "dim", "broken": "red"}


@app.command("list")
def list_plugins(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List installed plugins, your own and this folder's, with what each adds."""
    from perdure.client.home.plugins import plugin_list

    settings = settings_of(context)
    found = plugin_list(settings, Path.cwd())
    if as_json:
        print_json(found)
        return
    rows = [
        (each.name, plain(each.state, _STYLES[each.state]), each.origin or "", _adds(each))
        for each in found
    ]
    empty = f"No plugins. Install one with pip, or put one in {settings.profile_folder}/plugins."
    print_table(("PLUGIN", "STATE", "FROM", "ADDS"), rows, empty=empty)
    for each in found:
        if advice := _advice(each):
            out.print(plain(f"\n{each.name}: ", "bold") + plain(advice))


@app.command()
def enable(context: typer.Context, name: Name, as_json: JsonFlag = False) -> None:
    """Turn a plugin on. For one of this folder's, trust its files as they are now."""
    from perdure.client.home.plugins import switch

    view = switch(settings_of(context), Path.cwd(), name, on=True)
    if as_json:
        print_json(view)
    if view and view.problem:
        raise PerdureError(f"`{name}` is enabled, and cannot be loaded.", view.problem)
    if view and not as_json:
        out.print(plain(f"Enabled {name} ({view.source}), from the next run or turn."))
        out.print(plain(_adds(view) or "It adds nothing.", "dim"))


@app.command()
def disable(context: typer.Context, name: Name, as_json: JsonFlag = False) -> None:
    """Turn a plugin off, so that it is not imported."""
    from perdure.client.home.plugins import switch

    view = switch(settings_of(context), Path.cwd(), name, on=False)
    if as_json:
        print_json(view)
    else:
        out.print(plain(f"Disabled {name}, from the next run or turn."))


def _adds(view: "PluginView") -> str:
    kinds: dict[str, list[str]] = {}
    for each in view.adds:
        kinds.setdefault(each.kind, []).append(each.name)
    return "\n".join(f"{kind}: {', '.join(names)}" for kind, names in kinds.items())


def _advice(view: "PluginView") -> str | None:
    if view.problem:
        return view.problem + (" Until then, runs are refused." if view.required else "")
    if view.origin == "project" and view.state == "disabled":
        return f"To use it, read {view.source}, and run `perdure plugins enable {view.name}`."
    if view.can_deny and not view.required:
        return "If it breaks, runs go on without its hooks, unless it is under `plugins.required`."
    return None


class WithPlugins(TyperGroup):
    """Looks among the plugins only for a command that Perdure does not have."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        found = super().get_command(ctx, cmd_name)
        if found or ctx.resilient_parsing:
            return found
        return _from_a_plugin(cmd_name, ctx.params.get("profile") or DEFAULT_PROFILE)


def _from_a_plugin(name: str, profile: str) -> Any:
    from perdure.config.settings import Settings
    from perdure.plugins import find_plugins

    (settings := Settings(profile=profile)).require_profile()
    entries = find_plugins(settings, Path.cwd())
    for entry in entries:
        if command := entry.parts.of("command").get(name):
            holder = typer.Typer(add_completion=False)
            holder.command(name)(_contained(command.load(), entry.name, settings.masker().text))
            try:
                return typer.main.get_command(holder)
            except Exception as error:
                cause = f"The command `{name}` of the plugin `{entry.name}` cannot be made: {error}"
                raise PerdureError(cause, "Give it parameters that Typer takes.") from None
    for message in filter(None, (entry.load_error for entry in entries)):
        warn(message)
    return None


def _contained(
    function: Callable[..., Any], plugin: str, mask: Callable[[str], str]
) -> Callable[..., None]:
    from perdure.core.user_code import located
    from perdure.registry.callbacks import finished

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        try:
            finished(function(**arguments))
        except (typer.Exit, typer.Abort, typer.BadParameter, BrokenPipeError, PerdureError):
            raise
        except Exception as error:
            cause = f"The plugin `{plugin}` raised {located(error, function)}"
            raise PerdureError(mask(cause)) from None

    return command
