"""The settings of a backend of type `ssh`."""

from typing import Any

from pydantic import Field, model_validator

from perdure.config.sections.backends import BackendConfig, Word
from perdure.core.fields import Words
from perdure.core.problems import BadValue


class SshSettings(BackendConfig):
    host: Word
    folder: Words
    """The workspace on that host."""
    user: Word | None = None
    port: int | None = Field(default=None, ge=1, le=65535)
    key: Words | None = None
    config: Words | None = None
    """In place of the user's SSH config."""
    python: Words = "python3"
    isolated: bool = False
    """The account can harm nothing, so commands may run alone."""

    @model_validator(mode="before")
    @classmethod
    def _names_a_place(cls, value: Any) -> Any:
        # A misspelt key gets its own message, with the key that was meant.
        is_spelt_right = isinstance(value, dict) and value.keys() <= cls.model_fields.keys()
        if is_spelt_right and not (value.get("host") and value.get("folder")):
            raise BadValue(
                "A backend of type `ssh` needs `host` and `folder`.",
                "Write it like `{type: ssh, host: example.com, folder: /srv/site}`.",
            )
        return value
