"""One id type for each kind of thing, so that the type checker catches a mix-up."""

import hashlib
import os
import secrets
from typing import NewType

PrincipalId = NewType("PrincipalId", str)
ProfileId = NewType("ProfileId", str)
SessionId = NewType("SessionId", str)
RunId = NewType("RunId", str)
TranscriptId = NewType("TranscriptId", str)
EffectId = NewType("EffectId", str)
ApprovalId = NewType("ApprovalId", str)
GrantId = NewType("GrantId", str)
VersionId = NewType("VersionId", str)

OWNER = PrincipalId("owner")
"""Whoever owns the home folder, and so acts when `--as` names nobody else."""

DEFAULT_PROFILE = ProfileId("default")

ID_LENGTH = 16


def random_id() -> str:
    return secrets.token_hex(ID_LENGTH // 2)


def derived_id(*parts: object) -> str:
    """The same id for the same parts, so that a retry finds the row that it wrote before."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:ID_LENGTH]


def short(full_id: str) -> str:
    """Enough of an id to show and to type. Every command accepts a unique prefix."""
    return full_id[:8]


def path_key(name: str) -> str:
    """Hashes a path, which can be too long for an index or hold bytes that are not text."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:32]
