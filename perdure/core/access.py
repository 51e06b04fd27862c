"""What a token may be used for."""

from enum import StrEnum


class TokenScope(StrEnum):
    READ = "read"
    RUN = "run"
    CHAT = "chat"
    DECIDE = "decide"
