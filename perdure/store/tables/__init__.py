"""Every table. Rows hold facts and decisions; Temporal holds only control flow.

A change here needs a migration in `migrations/versions`.
"""

from perdure.store.tables import (
    arrivals,
    batches,
    hosts,
    memory,
    pairings,
    posts,
    remnants,
    sign_ins,
    tokens,
)
from perdure.store.tables.contracts import Schedule, Standing, Version
from perdure.store.tables.effects import Approval, Effect, Grant
from perdure.store.tables.origins import Origin, UntrustedFile
from perdure.store.tables.runs import Attempt, Event, Finding, Identity, Run, Snapshot
from perdure.store.tables.search import Passage
from perdure.store.tables.sessions import Conversation, Turn
from perdure.store.tables.transcripts import Compression, Entry, FileRead, Output, Transcript

__all__ = [
    "Approval",
    "Attempt",
    "Compression",
    "Conversation",
    "Effect",
    "Entry",
    "Event",
    "FileRead",
    "Finding",
    "Grant",
    "Identity",
    "Origin",
    "Output",
    "Passage",
    "Run",
    "Schedule",
    "Snapshot",
    "Standing",
    "Transcript",
    "Turn",
    "UntrustedFile",
    "Version",
    "arrivals",
    "batches",
    "hosts",
    "memory",
    "pairings",
    "posts",
    "remnants",
    "sign_ins",
    "tokens",
]
