"""What the inbox tells the owner of a home in which they have run nothing yet."""

from dataclasses import dataclass

from perdure.client import Client
from perdure.core.ids import OWNER


@dataclass(frozen=True)
class FirstSteps:
    has_model: bool


async def first_steps(client: Client) -> FirstSteps | None:
    if client.principal != OWNER or await client.runs.newest(limit=1):
        return None
    return FirstSteps(has_model=bool(client.settings.config().model))
