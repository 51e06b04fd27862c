"""Guides a newcomer to a model that works. Nothing is saved until one has passed its test."""

import asyncio

from perdure.cli import terminal_input
from perdure.cli.commands.models import show_trial
from perdure.cli.render.output import out, plain
from perdure.cli.setup.questions import ask, choose, picked, save, show_choices, show_error
from perdure.client.models import catalog, local_servers
from perdure.client.models.round_trip import try_model
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.core.problems import counted
from perdure.providers.lookup import find_profile
from perdure.providers.profiles import ProviderProfile
from perdure.registry.built_in import built_in

_MOST_SHOWN = 30


def guide(settings: Settings, *, briefly: bool = False) -> None:
    """With `briefly`, the first attempt takes the suggested model, if there is one, unasked."""
    running = asyncio.run(local_servers.running(settings))
    for server in running:
        found = f"Found {server.provider} at {server.host}"
        if not server.models:
            out.print(plain(f"{found}, but it has no chat model. Download or load one there."))
            continue
        question = f"{found}, with {counted(len(server.models), 'model')}. Use it?"
        is_wanted = terminal_input.confirm(plain(question).plain, default=True)
        if is_wanted and _attempt(server.provider, settings, briefly, is_running=True):
            return
    out.print("Choose a provider, or press Enter to skip this.\n")
    while provider := _choose_provider(settings, [each.provider for each in running]):
        if _attempt(provider, settings, briefly):
            return
        briefly = False
        out.print("Try again, or press Enter to skip this.\n")


def _choose_provider(settings: Settings, running: list[str]) -> str | None:
    variants = [name for name, profile in built_in("provider").items() if profile.is_variant]
    remarks = {
        each.name: "running" if each.name in running else "key found" if each.keys else ""
        for each in catalog.providers(settings)
        if each.name not in variants
    }
    return choose("Provider", remarks, variants)


def _attempt(provider: str, settings: Settings, briefly: bool, *, is_running: bool = False) -> bool:
    try:
        if _set_up(provider, settings, briefly, is_running):
            return True
    except PerdureError as error:
        show_error(error)
    out.print("\nNothing was saved.")
    return False


def _set_up(provider: str, settings: Settings, briefly: bool, is_running: bool) -> bool:
    profile = find_profile(provider, settings, settings.config())
    entered = {} if is_running else _ask_for_variables(profile, settings)
    trying = Settings({**settings.environ, **entered}, settings.profile)
    if problem := profile.problem(profile.endpoints(trying), trying):
        raise PerdureError(problem)
    listed = _usable_models(provider, profile, settings, entered)
    trying = Settings({**settings.environ, **entered}, settings.profile)
    if not (name := _choose_model(provider, profile, listed, briefly)):
        return False
    out.print(plain(f"Testing {name} with two short calls…"))
    show_trial(trial := asyncio.run(try_model(name, trying)))
    if trial.ok:
        for variable, value in entered.items():
            save(settings, variable, value)
        save(settings, "model", trial.model, "the model")
    return trial.ok


def _ask_for_variables(profile: ProviderProfile, settings: Settings) -> dict[str, str]:
    """Asks for the provider's variables, but not exported ones, which hide saved values."""
    entered = {}
    if profile.cloud:
        for role in profile.cloud.required:
            if not settings.get(variable := profile.cloud.variables[role]):
                entered[variable] = ask(f"{role.capitalize()} ({variable})")
    elif profile.url_variable and not settings.get(profile.url_variable):
        is_own_server = not (profile.url and profile.needs_key)
        if is_own_server and (url := ask("Address", profile.url)) != profile.url:
            entered[profile.url_variable] = url
    if profile.key_variables:
        found = profile.endpoints(settings)[0].key_variable
        variable = found or profile.key_variables[0]
        if settings.environ.get(variable):
            out.print(plain(f"Using the exported {variable}."))
        else:
            hint = "" if profile.needs_key else "; Enter for none"
            hint = "; Enter keeps the saved one" if found else hint
            entered[variable] = ask(f"{variable} (not shown{hint})", unseen=True)
    return {variable: value for variable, value in entered.items() if value}


def _usable_models(
    provider: str, profile: ProviderProfile, settings: Settings, entered: dict[str, str]
) -> list[catalog.ModelView]:
    """Lists the usable models.

    Asks for any id that the provider wants beside the key, and adds it to `entered`.
    """
    while not profile.cloud:
        trying = Settings({**settings.environ, **entered}, settings.profile)
        try:
            return asyncio.run(catalog.offered_by(provider, trying, only_usable=True))
        except PerdureError as error:
            out.print(plain(error.cause, "yellow"))
            variable = profile.variable_named_in(error.cause)
        if not (variable and (value := ask(variable))):
            break
        entered[variable] = value
    return []


def _choose_model(
    provider: str, profile: ProviderProfile, listed: list[catalog.ModelView], briefly: bool
) -> str | None:
    suggested = f"{provider}/{profile.suggested}"
    is_current = any(each.name == suggested and not each.shutdown_date for each in listed)
    if briefly and is_current:
        out.print("To choose another model later: perdure setup")
        return suggested
    listed = sorted(listed, key=lambda each: (bool(each.shutdown_date), each.name != suggested))
    offered = [each.name.partition("/")[2] for each in listed]
    ends = [f" (shutdown: {each.shutdown_date})" if each.shutdown_date else "" for each in listed]
    show_choices([name + end for name, end in zip(offered, ends, strict=True)][:_MOST_SHOWN])
    if len(offered) > _MOST_SHOWN:
        out.print(f"There are {len(offered) - _MOST_SHOWN} more. Any name can be typed.")
    usual = profile.suggested if is_current or not listed else None
    answer = picked(ask("Model", offered[0] if len(offered) == 1 else usual or ""), offered)
    if answer not in offered:
        answer = answer.removeprefix(f"{provider}/")
    return f"{provider}/{answer}" if answer else None
