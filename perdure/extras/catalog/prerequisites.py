"""Sets up what a template needs: programs, a sandbox, a model, secrets, accounts and a target."""

import importlib
import shutil
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

import typer
from sqlmodel import Session

from perdure.cli import sign_in_prompts, terminal_input
from perdure.cli.caller import settings_of, with_client
from perdure.cli.commands import install
from perdure.cli.render.output import out, plain
from perdure.cli.setup import model
from perdure.cli.setup.questions import ask, picked, save, show_choices, show_error
from perdure.client.access.connections import of_home
from perdure.client.home import readiness
from perdure.client.job_templates.needs import has_model
from perdure.client.job_templates.template import JobTemplate
from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.contracts.sources import IntegrationSource
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import PrincipalId
from perdure.core.problems import listed
from perdure.registry.built_in import built_in
from perdure.schedules.slots import Slots
from perdure.sources import registered
from perdure.sources.kinds import SourceKind
from perdure.store import pairings, schedules
from perdure.tools.sandbox import bubblewrap

_MOST_TARGETS = 20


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


def connect(context: typer.Context, template: JobTemplate, contract: Contract) -> list[str]:
    """Asks for each thing that is not set up yet, and saves it at once.

    Returns the delivery targets that the person chose on the way.
    """
    if template.uses_model and not has_model(settings := settings_of(context)):
        out.print("\nThis job needs a model.")
        model.guide(settings, briefly=True)
    for name in _missing_secrets(context, contract):
        out.print(plain(f"\n{template.header.secrets.get(name, 'This job needs a secret.')}"))
        if value := ask(f"{name} (not shown; Enter to skip)", unseen=True):
            save(settings_of(context), name, value)
    for name in _missing_connections(context, contract):
        with_client(context, partial(sign_in_prompts.connect, name=name))
    if _missing_sources(context, contract) and install.install_missing():
        importlib.invalidate_caches()
    targets = (_set_up(context, name) for name in _missing_sources(context, contract))
    return [target for target in targets if target]


def missing_steps(
    context: typer.Context, template: JobTemplate, contract: Contract
) -> list[tuple[str, ...]]:
    """The commands that would set up what is still missing, without the word `perdure`."""
    steps: list[tuple[str, ...]] = []
    if template.uses_model and not has_model(settings_of(context)):
        steps.append(("setup",))
    steps += [("config", "set", name) for name in _missing_secrets(context, contract)]
    steps += [("connect", name) for name in _missing_connections(context, contract)]
    for name in _missing_sources(context, contract):
        kind = built_in("source kind")[name]
        steps += [("install", kind.extra)] * (find_spec(kind.library) is None)
        steps += [("connect", name)] * bool(kind.set_up)
    return steps


def ask_for_target(context: typer.Context) -> list[str]:
    """Offers the person's accounts, and where their jobs report. With none, nothing is asked."""
    if not readiness.has_store(settings_of(context)):
        return []
    if not (targets := with_client(context, lambda c: c.store.read(_known_targets, c.principal))):
        return []
    out.print("\nResults go to `perdure inbox`. They can also go to:")
    show_choices(targets)
    while (chosen := picked(ask("Number (Enter for none)"), targets)) and chosen not in targets:
        out.print("Type a number from the list.")
    return [chosen] if chosen else []


def _known_targets(db: Session, principal: PrincipalId) -> list[str]:
    own = [f"{each.channel}:{each.account}" for each in pairings.of_principal(db, principal)]
    contracts = (Slots(db, each).contract for each in schedules.applied(db, principal))
    used = (target for each in contracts for target in each.consumer.deliver)
    # A file's path, and a target with an input in it, belong to their own job.
    shared = (each for each in used if not each.startswith("file:") and "{input." not in each)
    return list(dict.fromkeys([*own, *shared]))[:_MOST_TARGETS]


def _missing_secrets(context: typer.Context, contract: Contract) -> list[str]:
    return [name for name in contract.secret_names if not settings_of(context).get(name)]


def _missing_connections(context: typer.Context, contract: Contract) -> list[str]:
    names = set(contract.connection_names)
    known = of_home(settings_of(context), context.obj.principal) if names else []
    return sorted(names - {each.name for each in known if each.signed_in_at and not each.problem})


def _missing_sources(context: typer.Context, contract: Contract) -> list[str]:
    """The kinds of source, such as `mail`, that lack their library or an account."""
    names = []
    for source in contract.sources:
        try:
            if isinstance(source, IntegrationSource):
                registered.require(source, settings_of(context), context.obj.principal)
        except UsageError:
            names.append(source.kind)
    return list(dict.fromkeys(names))


def _set_up(context: typer.Context, name: str) -> str | None:
    kind: SourceKind = built_in("source kind")[name]
    while kind.set_up and find_spec(kind.library):
        out.print(f"\nThis job needs a {name} account.")
        try:
            target: str | None = resolve_name(kind.set_up)(context)
            return target
        except PerdureError as error:
            show_error(error)
        if not terminal_input.confirm("Try again?", default=True):
            break
    return None
