"""Starts that may be sent again. A key stands for one request, and so for one run."""

import json
from collections.abc import Awaitable, Callable

from sqlmodel import Session

from perdure.client.base import BaseClient
from perdure.client.runs.resource import Runs
from perdure.client.runs.views import RunView
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId, RunId, derived_id, random_id
from perdure.store.database import take_turns
from perdure.store.tables.tokens import StartKeyRow

LONGEST_KEY = 255

_Place = tuple[PrincipalId, str]


class KeyReused(UsageError):
    def __init__(self) -> None:
        cause = "This idempotency key was used for a different request."
        super().__init__(cause, "Send the same request again, or choose a new key.")


async def start_once(
    client: BaseClient, key: str | None, asked: object, start: Callable[[str], Awaitable[RunView]]
) -> RunView:
    """`start` gives one run for one name, so a crash before the run is remembered does no harm."""
    if key is None:
        return await start(random_id())
    if not 0 < len(key) <= LONGEST_KEY:
        cause = f"An idempotency key has 1 to {LONGEST_KEY} characters."
        raise UsageError(cause, "Give another, or none.")
    place = client.principal, derived_id("start key", key)
    request = derived_id(json.dumps(asked, sort_keys=True, default=str))
    # The run is remembered, since its contract may be gone by the time that the key comes again.
    if run_id := await client.store.write(_claim, place, request):
        return await Runs(client).get(run_id)
    try:
        run = await start(place[1])
    except UsageError:
        await client.store.write(_release, place)
        raise
    started = StartKeyRow(principal=place[0], key=place[1], request=request, run_id=run.id)
    await client.store.write(lambda db: db.merge(started))
    return run


def _claim(db: Session, place: _Place, request: str) -> RunId | None:
    take_turns(db, "/".join(place))
    if (known := db.get(StartKeyRow, place)) is None:
        db.add(StartKeyRow(principal=place[0], key=place[1], request=request))
    elif known.request != request:
        raise KeyReused
    return known.run_id if known else None


def _release(db: Session, place: _Place) -> None:
    """Nothing was started, so a corrected request may have the key."""
    take_turns(db, "/".join(place))
    if (known := db.get(StartKeyRow, place)) and known.run_id is None:
        db.delete(known)
