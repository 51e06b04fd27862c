"""Stores the addresses and refusals of one call, source or check, as events of its run."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from sqlmodel import Session

from perdure.activities.context import RunContext
from perdure.core import audit
from perdure.core.clock import now
from perdure.core.ids import RunId
from perdure.core.labels import one_line
from perdure.store import events, runs
from perdure.store.tables import RunRow
from perdure.tools.sensitive.inventory import run_masker

_LONGEST_ADDRESS = 8192
_LONGEST_REASON = 1000
_USER_INFO = re.compile(r"^(\w+://)[^/?#]*@")


def recording_audit(context: RunContext, key: str, by: str) -> AbstractContextManager[None]:
    """`key` is the same on every attempt. `by` is the label that a person sees."""
    return audit.recording(_Recorder(context, key, by))


@dataclass(frozen=True)
class _Recorder:
    context: RunContext
    key: str
    by: str

    async def addresses(self, refused_by_address: Mapping[str, bool]) -> None:
        mask = run_masker(self.context.tool_env).text
        addresses = [
            (_USER_INFO.sub(r"\1", mask(url))[:_LONGEST_ADDRESS], refused)
            for url, refused in refused_by_address.items()
        ]
        await self._add(events.EventKind.ADDRESSES, addresses=addresses)

    async def refusal(self, reason: str) -> None:
        masked = run_masker(self.context.tool_env).text(reason)
        await self._add(events.EventKind.REFUSAL, reason=one_line(masked, _LONGEST_REASON))

    async def _add(self, kind: events.EventKind, **data: Any) -> None:
        data |= {"key": self.key, "by": self.by, "sub_agent": self.context.depth > 0}
        data["at"] = now().isoformat()
        await self.context.store.write(_add, self.context.run_id, kind, data)


def _add(db: Session, run_id: RunId, kind: events.EventKind, data: dict[str, Any]) -> None:
    if db.get(RunRow, run_id):  # A browser can outlast a conversation that is erased.
        runs.lock(db, run_id)
        events.add(db, run_id, kind, **data)
