"""What a command of the contract may reach."""

from operator import not_
from typing import Literal, Self

from pydantic import Field, model_validator

from perdure.config.network import Network
from perdure.contracts.values import VariableName
from perdure.core.fields import Many, Section
from perdure.core.problems import BadValue


class CommandRights(Section):
    # A dump omits these while they are unused, so that earlier proof runs still count.
    network: Network | None = Field(default=None, exclude_if=lambda value: value is None)
    """What it may reach in the sandbox. As `authority.network`, unless stated."""
    secrets: Many[VariableName] = Field(default=(), exclude_if=not_)
    """The secrets that it gets as environment variables."""
    sandbox: Literal["auto", "bubblewrap", "none"] | None = Field(default=None, exclude_if=not_)
    """`auto` confines it if it can load code that a model wrote, `bubblewrap` always."""

    @property
    def limits_network(self) -> bool:
        return self.network not in (None, True)

    @model_validator(mode="after")
    def _network_needs_a_sandbox(self) -> Self:
        if self.sandbox == "none" and self.limits_network:
            raise BadValue(
                "With `sandbox: none`, nothing limits its network.", "Remove one of them."
            )
        return self
