"""The settings of a backend of type `ssh`."""

from typing import Any

from pydantic import Field, model_validator

from perdure.config.sections.backends import BackendConfig, Word
from perdure.core.fields import Words
from perdure.core.problems import BadValue


class SshSettings(BackendConfig):
    host: Word
    """For `ssh`: a name, an address, or an alias from your SSH config."""
    folder: Words
    """The workspace on that host. It must exist. A relative path starts in the account's home."""
    user: Word | None = None
    """As `ssh -l`. By default, that of your SSH config."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """As `ssh -p`."""
    key: Words | None = None
    """A private key's file, as `ssh -i`."""
    config: Words | None = None
    """In place of the user's SSH config."""
    python: Words = "python3"
    """Python 3.8 or later on that host."""
    isolated: bool = False
    """The account can harm nothing, so commands may run alone."""

    @model_validator(mode="before")
    @classmethod
    def _has_host_and_folder(cls, value: Any) -> Any:
        # A misspelt key gets its own message, with the key that was meant.
        is_spelt_right = isinstance(value, dict) and value.keys() <= cls.model_fields.keys()
        if is_spelt_right and not (value.get("host") and value.get("folder")):
            raise BadValue(
                "A backend of type `ssh` needs `host` and `folder`.",
                "Write it like `{type: ssh, host: example.com, folder: /srv/site}`.",
            )
        return value
