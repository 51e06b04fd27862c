"""Stores a reply's text while it streams, so that watchers can show it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from sqlmodel import Session

from perdure.core.errors import PerdureError
from perdure.core.masking import Masker
from perdure.providers.inline_reasoning import WITHDRAW_DRAFT
from perdure.store import events, runs
from perdure.store.database import Store
from perdure.store.tables import AttemptRow

_BATCH_SECONDS = 0.1


class DraftWriter:
    def __init__(
        self, store: Store, attempt: AttemptRow, masker: Masker, *, is_urgent: bool
    ) -> None:
        """If it `is_urgent`, someone is waiting, so the first words do not wait for a batch."""
        self._store, self._run_id, self._masker = store, attempt.run_id, masker
        self._draft_id = attempt.id
        """Watchers drop the text that they hold when this changes."""
        self._is_urgent = is_urgent
        self._pending: list[str] = []
        self._wake = asyncio.Event()
        self._has_stored = self._must_withdraw = self._is_over = False

    @asynccontextmanager
    async def streaming(self) -> AsyncIterator[Callable[[str], None]]:
        """Yields the `on_text` for a provider."""
        flushing = asyncio.create_task(self._flush_until_over())
        try:
            yield self._take
        finally:
            self._is_over = True
            self._wake.set()
            await flushing

    def _take(self, text: str) -> None:
        if text == WITHDRAW_DRAFT:
            self._pending.clear()
            self._must_withdraw = self._has_stored
            return
        self._pending.append(text)
        if self._is_urgent:
            self._is_urgent = False
            self._wake.set()

    async def _flush_until_over(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), _BATCH_SECONDS)
            if self._is_over:
                return
            self._wake.clear()
            with suppress(PerdureError):  # The reply goes on even if a draft is not stored.
                await self._flush()

    async def _flush(self) -> None:
        if self._must_withdraw:
            self._must_withdraw = False
            self._draft_id += "-answer"
            await self._store.write(self._withdraw)
        ready, held_back = self._masker.split_stream("".join(self._pending))
        self._pending = [held_back]
        if ready:
            self._has_stored = True
            await self._store.write(self._add, ready)

    def _withdraw(self, db: Session) -> None:
        runs.lock(db, self._run_id)
        events.drop_drafts(db, self._run_id)
        events.add(db, self._run_id, events.EventKind.DRAFT, attempt=self._draft_id, text="")

    def _add(self, db: Session, text: str) -> None:
        runs.lock(db, self._run_id)
        events.add(db, self._run_id, events.EventKind.DRAFT, attempt=self._draft_id, text=text)
