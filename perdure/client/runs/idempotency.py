"""Idempotency keys for starting runs. A key identifies one request, and so one run."""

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

_KeyId = tuple[PrincipalId, str]


class KeyReused(UsageError):
    def __init__(self) -> None:
        cause = "This idempotency key was used for a different request."
        super().__init__(cause, "Send the same request again, or choose a new key.")


async def start_once(
    client: BaseClient,
    key: str | None,
    arguments: object,
    start: Callable[[str], Awaitable[RunView]],
) -> RunView:
    """`start` is idempotent by name, so a crash before the run's id is stored does no harm."""
    if key is None:
        return await start(random_id())
    if not 0 < len(key) <= LONGEST_KEY:
        cause = f"An idempotency key has 1 to {LONGEST_KEY} characters."
        raise UsageError(cause, "Give another, or none.")
    key_id = client.principal, derived_id("start key", key)
    request = derived_id(json.dumps(arguments, sort_keys=True, default=str))
    # The run's id is stored, since its contract may be gone when the key is sent again.
    if run_id := await client.store.write(_claim, key_id, request):
        return await Runs(client).get(run_id)
    try:
        run = await start(key_id[1])
    except UsageError:
        await client.store.write(_release, key_id)
        raise
    started = StartKeyRow(principal=key_id[0], key=key_id[1], request=request, run_id=run.id)
    await client.store.write(lambda db: db.merge(started))
    return run


def _claim(db: Session, key_id: _KeyId, request: str) -> RunId | None:
    take_turns(db, "/".join(key_id))
    if (known := db.get(StartKeyRow, key_id)) is None:
        db.add(StartKeyRow(principal=key_id[0], key=key_id[1], request=request))
    elif known.request != request:
        raise KeyReused
    return known.run_id if known else None


def _release(db: Session, key_id: _KeyId) -> None:
    """Nothing was started, so a corrected request may have the key."""
    take_turns(db, "/".join(key_id))
    if (known := db.get(StartKeyRow, key_id)) and known.run_id is None:
        db.delete(known)
