"""The `serve` section."""

from typing import Annotated

from pydantic import Field

from perdure.config.sections.channels import Url
from perdure.core.fields import Many, PositiveCount, Section, Words


class ServeConfig(Section):
    port: Annotated[PositiveCount, Field(le=65535)] | None = None
    """Once it is stated, the background service answers HTTP too."""
    host: Words = "127.0.0.1"
    public_url: Url | None = None
    """Under which a proxy offers it. Links use it, and requests may name its host."""
    contracts: Many[Words] = ()
    """Folders whose contracts may be started from outside, besides those that are applied."""
    requests_per_minute: PositiveCount = 600
    """For each token."""
