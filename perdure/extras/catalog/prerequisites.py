"""Sets up what a template needs: programs, a sandbox, a model, secrets, accounts and a target."""

import shutil
from typing import Any

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import settings_of, with_client
from perdure.cli.render.output import out, plain
from perdure.cli.setup import model
from perdure.cli.setup.questions import ask, choose, save
from perdure.client.home import readiness
from perdure.client.job_templates.template import JobTemplate
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, UsageError
from perdure.core.problems import listed
from perdure.store import pairings
from perdure.tools.sandbox import bubblewrap


def require_programs(template: JobTemplate, settings: Settings) -> None:
    search_path = settings.environ.get("PATH")
    if missing := [p for p in template.header.programs if not shutil.which(p, path=search_path)]:
        cause = f"`{template.name}` needs {listed(missing, 'and')}, and that is not on PATH."
        raise UsageError(cause, "Install it, and try again.")


def must_be_unconfined(template: JobTemplate, settings: Settings, *, can_ask: bool) -> bool:
    """Whether it runs commands with no sandbox. Raises UsageError unless the person agrees."""
    if "terminal" not in template.tools or not (why := bubblewrap.why_unavailable(settings)):
        return False
    cause = f"This job runs commands, and there is no sandbox here. {why}"
    if can_ask:
        out.print(plain(cause))
        if terminal_input.confirm("Let them run unasked, with all your rights?", default=False):
            return True
    raise UsageError(cause, "To let them run with all your rights, add --no-sandbox.")


def remove_sandbox(document: Any) -> None:
    document.setdefault("authority", {})["sandbox"] = "none"
    for check in document.get("verifier", ()):
        if isinstance(check, dict):
            check.pop("sandbox", None)


def connect(context: typer.Context, template: JobTemplate) -> None:
    """Asks for each thing that is not set up yet, and saves it at once."""
    if template.uses_model and not _has_model(settings := settings_of(context)):
        out.print("\nThis job needs a model.")
        model.guide(settings)
    for name, how in template.header.secrets.items():
        if not (settings := settings_of(context)).get(name):
            out.print(plain(f"\n{how}"))
            if value := ask(f"{name} (not shown; Enter to skip)", unseen=True):
                save(settings, name, value)


def missing_steps(context: typer.Context, template: JobTemplate) -> list[tuple[str, ...]]:
    """The commands that would set up what is still missing, without the word `perdure`."""
    settings = settings_of(context)
    steps: list[tuple[str, ...]] = [("setup",)] * (template.uses_model and not _has_model(settings))
    return steps + [("config", "set", s) for s in template.header.secrets if not settings.get(s)]


def ask_for_target(context: typer.Context) -> list[str]:
    """Offers the person's paired accounts. With none, nothing is asked."""
    if not readiness.has_store(settings_of(context)):
        return []
    paired = with_client(context, lambda c: c.store.read(pairings.of_principal, c.principal))
    if not (own := {each.channel: f"{each.channel}:{each.account}" for each in paired}):
        return []
    out.print("\nResults go to `perdure inbox`. Choose a messenger to get them there too.")
    chosen = choose("Messenger (Enter for none)", dict.fromkeys(own, ""), [])
    return [own[chosen]] if chosen else []


def _has_model(settings: Settings) -> bool:
    try:
        found = readiness.default_model(settings)
    except PerdureError:
        return False
    return found is not None and not found.missing_credentials(settings)
