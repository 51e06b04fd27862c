"""Guides a newcomer to a model that works. Nothing is saved until one has passed its test."""

import asyncio
from contextlib import suppress

import typer
from rich.columns import Columns
from rich.text import Text

from perdure.cli import terminal_input
from perdure.cli.commands.models import show_trial
from perdure.cli.render.output import out, plain
from perdure.client.models import catalog
from perdure.client.models.round_trip import try_model
from perdure.config.edit import set_value
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, did_you_mean
from perdure.providers.lookup import find_profile
from perdure.providers.profiles import ProviderProfile
from perdure.registry.built_in import built_in

_MOST_SHOWN = 30


def guide(settings: Settings) -> None:
    out.print("No model is set. Choose a provider, or press Enter to skip this.\n")
    with suppress(typer.Abort):
        while provider := _choose_provider(settings):
            try:
                if _set_up(provider, settings):
                    break
            except PerdureError as error:
                out.print(Text.assemble(("✗ ", "red"), plain(error)))
            out.print("\nNothing was saved. Try again, or press Enter to skip this.\n")
    out.print()


def _choose_provider(settings: Settings) -> str | None:
    variants = [name for name, profile in built_in("provider").items() if profile.is_variant]
    found = [each for each in catalog.providers(settings) if each.name not in variants]
    names = [each.name for each in found]
    _show_choices([f"{each.name} (key found)" if each.keys else each.name for each in found])
    while answer := _picked(_ask("Provider"), names).lower():
        if answer in (*names, *variants):
            return answer
        out.print(plain(did_you_mean(answer, names) or "Type a number or a name from the list."))
    return None


def _set_up(provider: str, settings: Settings) -> bool:
    profile = find_profile(provider, settings, settings.config())
    entered = _ask_for_variables(profile, settings)
    trying = Settings({**settings.environ, **entered}, settings.profile)
    if problem := profile.problem(profile.endpoints(trying), trying):
        raise PerdureError(problem)
    listed = _usable_models(provider, profile, settings, entered)
    trying = Settings({**settings.environ, **entered}, settings.profile)
    if not (name := _choose_model(provider, profile, listed)):
        return False
    out.print(plain(f"Testing {name} with two short calls…"))
    show_trial(trial := asyncio.run(try_model(name, trying)))
    if trial.ok:
        for variable, value in entered.items():
            out.print(plain(f"Saved {variable} in {set_value(settings, variable, value)}"))
        out.print(plain(f"Saved the model in {set_value(settings, 'model', trial.model)}"))
    return trial.ok


def _ask_for_variables(profile: ProviderProfile, settings: Settings) -> dict[str, str]:
    """Asks for the provider's variables, but not exported ones, which hide saved values."""
    entered = {}
    if profile.cloud:
        for role in profile.cloud.required:
            if not settings.get(variable := profile.cloud.variables[role]):
                entered[variable] = _ask(f"{role.capitalize()} ({variable})")
    elif profile.url_variable and not settings.get(profile.url_variable):
        is_own_server = not (profile.url and profile.needs_key)
        if is_own_server and (url := _ask("Address", profile.url)) != profile.url:
            entered[profile.url_variable] = url
    if profile.key_variables:
        found = profile.endpoints(settings)[0].key_variable
        variable = found or profile.key_variables[0]
        if settings.environ.get(variable):
            out.print(plain(f"Using the exported {variable}."))
        else:
            hint = "" if profile.needs_key else "; Enter for none"
            hint = "; Enter keeps the saved one" if found else hint
            entered[variable] = _ask(f"{variable} (not shown{hint})", unseen=True)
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
        if not (variable and (value := _ask(variable))):
            break
        entered[variable] = value
    return []


def _choose_model(
    provider: str, profile: ProviderProfile, listed: list[catalog.ModelView]
) -> str | None:
    suggested = f"{provider}/{profile.suggested}"
    listed = sorted(listed, key=lambda each: (bool(each.shutdown_date), each.name != suggested))
    offered = [each.name.partition("/")[2] for each in listed]
    ends = [f" (shutdown: {each.shutdown_date})" if each.shutdown_date else "" for each in listed]
    _show_choices([name + end for name, end in zip(offered, ends, strict=True)][:_MOST_SHOWN])
    if len(offered) > _MOST_SHOWN:
        out.print(f"There are {len(offered) - _MOST_SHOWN} more. Any name can be typed.")
    is_current = any(each.name == suggested and not each.shutdown_date for each in listed)
    usual = profile.suggested if is_current or not listed else None
    answer = _picked(_ask("Model", offered[0] if len(offered) == 1 else usual or ""), offered)
    if answer not in offered:
        answer = answer.removeprefix(f"{provider}/")
    return f"{provider}/{answer}" if answer else None


def _show_choices(choices: list[str]) -> None:
    if choices:
        cells = (
            Text.assemble((f"{n:>3} ", "cyan"), plain(each)) for n, each in enumerate(choices, 1)
        )
        out.print(Columns(cells, column_first=True, padding=(0, 2)), soft_wrap=False)


def _picked(answer: str, choices: list[str]) -> str:
    return {str(n): each for n, each in enumerate(choices, 1)}.get(answer, answer)


def _ask(question: str, default: str = "", *, unseen: bool = False) -> str:
    shown = plain(f"{question} [{default}]" if default else question).plain
    answer = terminal_input.prompt(shown, default="", show_default=False, hide_input=unseen)
    return answer.strip() or default
