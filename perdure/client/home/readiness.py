"""Finds out what a home has set up so far, without creating anything."""

from dataclasses import dataclass

from perdure.config.settings import Settings
from perdure.providers.models import Model, resolve
from perdure.registry.built_in import built_in


@dataclass(frozen=True)
class ModelAdvice:
    why: str
    commands: list[str]


def has_store(settings: Settings) -> bool:
    return bool(settings.get("PERDURE_DATABASE_URL")) or (settings.home / "store.db").exists()


def default_model(settings: Settings) -> Model | None:
    """The default model, or None if none is set. Raises UsageError if it cannot be resolved."""
    return resolve(None, settings) if settings.config().model else None


def how_to_set_a_model(settings: Settings) -> ModelAdvice:
    # A suggested model's price is known, so a first `usd` budget is not refused.
    model_for_key = {
        profile.key_variables[0]: f"{name}/{profile.suggested}"
        for name, profile in built_in("provider").items()
        if profile.suggested and not profile.cloud and not profile.is_variant
    }
    for variable, model in model_for_key.items():
        if settings.get(variable):
            why = f"No model is set, but {variable} is."
            return ModelAdvice(why, [f"perdure config set model {model}"])
    variable, model = next(iter(model_for_key.items()))
    commands = [f"perdure config set model {model}", f"perdure config set {variable}"]
    return ModelAdvice("No model is set.", commands)
