"""The steps of the set-up, in order. A step shows what is set already, and Enter keeps it."""

from contextlib import suppress

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import settings_of
from perdure.cli.commands import service
from perdure.cli.render.output import out, plain
from perdure.cli.setup import messenger, model
from perdure.cli.setup.questions import ask, save, show_error
from perdure.client.home import readiness
from perdure.config.edit import set_value
from perdure.config.settings import Settings
from perdure.contracts.triggers import Trigger
from perdure.core.dates import zone_named
from perdure.core.errors import PerdureError
from perdure.core.ids import DEFAULT_PROFILE
from perdure.core.problems import BadValue
from perdure.service import login


def run(context: typer.Context) -> None:
    steps = {
        "Model": _model,
        "Time zone": _time_zone,
        "Messenger": messenger.guide,
        "Start at login": _start_at_login,
    }
    settings_of(context).config()  # Nothing is asked that could not be saved.
    out.print("Each step is saved when it is done. Ctrl-C stops at any point.")
    try:
        for number, (title, step) in enumerate(steps.items(), 1):
            out.print(plain(f"\n{title} ", "bold") + plain(f"({number} of {len(steps)})", "dim"))
            try:
                step(context)
            except PerdureError as error:
                show_error(error)
    except (typer.Abort, KeyboardInterrupt):
        out.print("\nStopped. The finished steps are saved. To go on: perdure setup")
        raise typer.Exit(130) from None


def _model(context: typer.Context) -> None:
    settings = settings_of(context)
    if name := settings.config().model:
        problem = _problem_with_model(settings)
        out.print(plain(f"The model is {name}. {problem or ''}".strip()))
        if terminal_input.confirm("Keep it?", default=not problem):
            return
    model.guide(settings)


def _problem_with_model(settings: Settings) -> str | None:
    try:
        found = readiness.default_model(settings)
    except PerdureError as error:
        return error.cause
    return found.missing_credentials(settings) if found else None


def _time_zone(context: typer.Context) -> None:
    settings = settings_of(context)
    usual = stated = settings.config().timezone
    with suppress(BadValue, PerdureError):  # This machine's zone has no name.
        usual = stated or Trigger().zone_name
    out.print("Reminders and schedules follow it. Write it like Europe/Berlin.")
    while answer := ask("Time zone", usual or ""):
        try:
            if (zone := zone_named(answer)) != stated:
                save(settings, "timezone", zone, "the time zone")
            return
        except BadValue as error:
            out.print(plain(f"{error.cause} {error.fix}"))


def _start_at_login(context: typer.Context) -> None:
    settings, home = settings_of(context), Settings()
    if login.starts_at_login(home):
        out.print("The service starts at login. `perdure down --at-login` ends that.")
        return
    out.print("Jobs run and messages are answered only while the service is running.")
    has_channel = settings.for_profile(DEFAULT_PROFILE).config().channels.is_any_on
    if not terminal_input.confirm("Start it now, and at each login?", default=has_channel):
        return
    for name in _only_exported(settings):
        question = f"{name} is set only in this shell. Save it in .env?"
        if terminal_input.confirm(question, default=True):
            out.print(plain(f"Saved in {set_value(settings, name, settings.environ[name])}", "dim"))
    service.start(home)
    service.install_at_login(home, out)


def _only_exported(settings: Settings) -> list[str]:
    """The model's variables that this shell has, and `.env` lacks."""
    found = None if _problem_with_model(settings) else readiness.default_model(settings)
    names = found.variables if found else ()
    return [name for name in names if settings.environ.get(name) and name not in settings.dotenv()]
