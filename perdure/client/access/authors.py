"""Who may write a contract in a chat or a browser. One can run any command, as the owner can."""

from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER


class NotAnAuthor(UsageError):
    pass


def is_author(settings: Settings, principal: str) -> bool:
    """Only the home's own setting counts, since the power is not limited to a profile."""
    named = settings.for_profile(DEFAULT_PROFILE).config().serve.authors
    return principal == OWNER or principal in named


def require_author(settings: Settings, principal: str) -> None:
    if not is_author(settings, principal):
        raise NotAnAuthor(
            "A contract can run any command on this machine, so only the owner may write one.",
            "Ask the owner for the job. Or the owner can give you all of their power "
            "over this machine, by adding your name to `serve.authors`.",
        )
