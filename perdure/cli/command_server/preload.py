"""The work that every command would repeat, done once before the server forks.

Nothing here may start a thread, keep a file open, or keep anything that it read from the
environment or from a home.
"""

import gc
import pkgutil
from contextlib import suppress
from importlib import import_module

_PACKAGES = ("perdure.cli", "perdure.client")
_MODULES = (
    *("perdure.service.temporal.encryption", "perdure.tools.python.loader"),
    *("sqlalchemy.dialects.sqlite", "genai_prices.data", "jsonschema", "rich._emoji_codes"),
    "typer._adapters",
)


def load() -> None:
    gc.disable()
    from sqlalchemy.orm import configure_mappers

    from perdure.cli import main
    from perdure.registry.built_in import built_in

    for package in map(import_module, _PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.startswith(__package__):
                import_module(module.name)
    for name in _MODULES:
        with suppress(ImportError):  # A library may have moved it. It is then loaded when needed.
            import_module(name)
    for kind in ("tool", "provider", "channel", "chat", "backend"):
        built_in(kind)
    configure_mappers()
    _build_models()
    main.command()
    gc.collect()
    gc.freeze()  # Or a fork's collector would write to each object, and so copy its page.
    gc.enable()


def _build_models() -> None:
    """Pydantic builds Perdure's models when they are first used."""
    from pydantic import BaseModel

    from perdure.config.schema import Config

    Config.model_validate({})
    models = [BaseModel]
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("perdure."):
            model.model_rebuild(raise_errors=False)
