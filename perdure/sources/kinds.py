"""What an integration declares to read a kind of source. It imports nothing heavy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SourceKind:
    """Its functions are named as `module:attribute`."""

    read: str
    """It takes and returns what `registered.read` does."""
    extra: str
    library: str
    """A module that the extra installs."""
    require: str | None = None
    """It takes what `registered.require` does, and raises UsageError if something is missing."""
    set_up: str | None = None
    """Asks at the terminal for what `require` misses, as `perdure connect KIND` does.

    It takes the command's `typer.Context`, and returns a target for `consumer.deliver` if the
    person chose one on the way, or else None.
    """
