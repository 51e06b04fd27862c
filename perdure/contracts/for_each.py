"""`for_each`: a child run for each item of a source."""

from typing import Annotated

from pydantic import Field

from perdure.contracts.values import Identifier
from perdure.core.fields import PositiveCount, Section, Words

MOST_ITEMS = 10_000
"""The most items that a source may list, and that may wait for a run."""


class ForEach(Section):
    """A child run for each item that is not yet done. `budget` and `verifier` apply to each."""

    source: Identifier
    """The `name` of the source that lists the items."""
    key: Words | None = None
    """The field that identifies an item, such as `id` or `user.id`. If unstated, the whole item."""
    limit: Annotated[PositiveCount, Field(le=MOST_ITEMS)] = 20
    """The most items in one run. The rest wait for the next."""
    tries: PositiveCount = 3
    """An item that has failed this often is set aside."""
