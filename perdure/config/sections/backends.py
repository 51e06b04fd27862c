"""The `backends` section. Each built-in type declares its keys in a subclass of `BackendConfig`."""

from functools import reduce
from operator import or_
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from perdure.core.fields import Section, Words, matching
from perdure.core.problems import BadValue, listed
from perdure.registry.built_in import built_in

# A leading hyphen would make it an option of the backend's program.
Word = Annotated[str, matching(r"\w[\w.:/@%+-]*|:[\w:.%]+", "a name", "Write it as one word.")]


class BackendConfig(Section):
    type: Words
    """A built-in type, or a backend from a plugin."""

    def open(self, tool_env: Any) -> Any:
        """Returns the `Backend` of a built-in type."""
        raise NotImplementedError

    @classmethod
    def needs_settings(cls) -> bool:
        """Whether the type has required keys. If not, `authority.sandbox` can name it directly."""
        return any(each.is_required() for key, each in cls.model_fields.items() if key != "type")


class PluginBackendConfig(BackendConfig):
    options: dict[str, Any] = Field(default_factory=dict)
    """For a plugin's factory."""


def backends_section() -> Any:
    any_type = reduce(or_, _sections())
    return dict[str, Annotated[any_type, BeforeValidator(backend_config)]]  # type: ignore[valid-type]


def backend_config(value: Any) -> BackendConfig:
    """Validates one entry by the section of its type."""
    types = built_in("backend")
    name = value.get("type") if isinstance(value, dict) else None
    if not isinstance(name, str):
        return BackendConfig.model_validate(_only_type(value))
    section: type[BackendConfig] = types.get(name, PluginBackendConfig)
    keys = [key for key in section.model_fields if key != "type"]
    for key in value:
        if key not in section.model_fields and any(key in s.model_fields for s in _sections()):
            others = "" if name in types else f" Or use the type {listed(types)}."
            fix = f"It takes {listed(keys, 'and')}.{others}"
            raise BadValue(f"A backend of type `{name}` has no `{key}`.", fix, key=key)
    return section.model_validate(value)


def _sections() -> list[type[BackendConfig]]:
    return list(dict.fromkeys([*built_in("backend").values(), PluginBackendConfig]))


def _only_type(value: Any) -> Any:
    """Keeps only `type`, since the other keys cannot be validated until it is right."""
    return {k: v for k, v in value.items() if k == "type"} if isinstance(value, dict) else value
