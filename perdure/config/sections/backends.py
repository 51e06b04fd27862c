"""The `backends` section."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from perdure.core.fields import Section, Words, matching
from perdure.core.problems import BadValue, listed

_CONTAINER = ("image", "memory", "cpus")
_KEYS = {
    "docker": _CONTAINER,
    "podman": _CONTAINER,
    "ssh": ("host", "folder", "user", "port", "key", "config", "python", "isolated"),
}

# A leading hyphen would make it an option of `ssh` or `docker`.
_Word = Annotated[str, matching(r"\w[\w.:/@%+-]*|:[\w:.%]+", "a name", "Write it as one word.")]
_Size = Annotated[str, matching(r"(?i)\d+(\.\d+)?[kmg]b?", "a size", "Write it like `2g`.")]


class BackendConfig(Section):
    type: Words
    """`docker`, `podman`, `ssh`, or a backend from a plugin."""
    image: _Word = "docker.io/library/python:3.13-slim"
    memory: _Size | None = None
    cpus: float | None = Field(default=None, gt=0, le=4096)
    host: _Word | None = None
    folder: Words | None = None
    """The workspace on that host."""
    user: _Word | None = None
    port: int | None = Field(default=None, ge=1, le=65535)
    key: Words | None = None
    config: Words | None = None
    """In place of the user's SSH config."""
    python: Words = "python3"
    isolated: bool = False
    """The account can harm nothing, so commands may run alone."""
    options: dict[str, Any] = Field(default_factory=dict)
    """For a plugin's factory."""

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        keys = _KEYS.get(self.type, ("options",))
        for key in self.model_dump(exclude_defaults=True):
            if key not in ("type", *keys):
                cause = f"A backend of type `{self.type}` has no `{key}`."
                types = "" if self.type in _KEYS else f" Or use the type {listed(_KEYS)}."
                fix = f"It takes {listed(keys, 'and')}.{types}"
                raise BadValue(cause, fix, key=key)
        if self.type == "ssh" and not (self.host and self.folder):
            raise BadValue(
                "A backend of type `ssh` needs `host` and `folder`.",
                "Write it like `{type: ssh, host: example.com, folder: /srv/site}`.",
            )
        return self
