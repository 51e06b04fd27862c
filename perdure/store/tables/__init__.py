"""Every table. Rows hold facts and decisions; Temporal holds only control flow.

A change here needs a migration in `migrations/versions`.
"""

from perdure.store.tables import (
    arrivals,
    batches,
    connections,
    hosts,
    items,
    memory,
    pairings,
    posts,
    pruned_runs,
    sign_ins,
    tokens,
)
from perdure.store.tables.contracts import ContractStateRow, ContractVersionRow, ScheduleRow
from perdure.store.tables.effects import ApprovalRow, EffectRow, GrantRow
from perdure.store.tables.origins import OriginRow, UntrustedFileRow
from perdure.store.tables.runs import (
    AttemptRow,
    CheckResultRow,
    EventRow,
    RunRow,
    SourceSnapshotRow,
    StoreIdentityRow,
)
from perdure.store.tables.search import SearchTextRow
from perdure.store.tables.sessions import SessionRow, TurnRow
from perdure.store.tables.transcripts import (
    CompressionRow,
    EntryRow,
    FileReadRow,
    OutputRow,
    TranscriptRow,
)

__all__ = [
    "ApprovalRow",
    "AttemptRow",
    "CheckResultRow",
    "CompressionRow",
    "ContractStateRow",
    "ContractVersionRow",
    "EffectRow",
    "EntryRow",
    "EventRow",
    "FileReadRow",
    "GrantRow",
    "OriginRow",
    "OutputRow",
    "RunRow",
    "ScheduleRow",
    "SearchTextRow",
    "SessionRow",
    "SourceSnapshotRow",
    "StoreIdentityRow",
    "TranscriptRow",
    "TurnRow",
    "UntrustedFileRow",
    "arrivals",
    "batches",
    "connections",
    "hosts",
    "items",
    "memory",
    "pairings",
    "posts",
    "pruned_runs",
    "sign_ins",
    "tokens",
]
