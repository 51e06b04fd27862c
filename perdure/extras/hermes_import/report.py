"""What an import did, what it left behind, and what to type next. Add fields, and never rename."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Kind = Literal[
    "profile", "setting", "secret", "persona", "note", "skill", "script", "session", "pairing"
]


@dataclass(frozen=True)
class ImportedItem:
    kind: Kind
    profile: str
    name: str
    is_new: bool
    """False if it was there already."""


@dataclass(frozen=True)
class ImportedJob:
    name: str
    profile: str
    hermes_id: str
    file: Path
    starts: str
    enabled: bool
    is_new: bool


@dataclass(frozen=True)
class ImportGap:
    """Something that did not carry over, or not as it was."""

    profile: str
    what: str
    why: str


@dataclass(frozen=True)
class NextStep:
    command: str
    why: str


@dataclass(frozen=True)
class ImportReport:
    source: Path
    to: Path
    plan: bool
    jobs: list[ImportedJob] = field(default_factory=list)
    items: list[ImportedItem] = field(default_factory=list)
    gaps: list[ImportGap] = field(default_factory=list)
    next: list[NextStep] = field(default_factory=list)
