"""The two ways that things go wrong: a command cannot go on, or a run fails."""

import difflib
from collections.abc import Iterable

from perdure.core.states import PublicEnum


class PerdureError(Exception):
    """A problem that the user can act on. Shown as a cause and a fix, never as a traceback."""

    exit_code = 1

    def __init__(self, cause: str, fix: str | None = None) -> None:
        super().__init__(f"{cause} {fix}" if fix else cause)
        self.cause = cause
        self.fix = fix


class UsageError(PerdureError):
    """The user's input is wrong, and nothing was changed."""

    exit_code = 2


class EditConflict(UsageError):
    """What a person wants to change is no longer as they saw it."""


class NotFound(UsageError):
    """The thing does not exist or is another principal's. The two cases must look the same."""


class AlreadyAnswered(UsageError):
    """An earlier answer, verdict or ruling already applies. The cause says whose it is."""


class StoredOnly(PerdureError):
    """The request is stored, but Temporal could not be reached. It proceeds by itself later."""


class Layer(PublicEnum):
    """Where a run failed, and so who can fix it."""

    CONTRACT = "contract"
    SOURCE = "source"
    PROVIDER = "provider"
    BUDGET = "budget"
    AUTHORITY = "authority"
    TOOL = "tool"
    AGENT = "agent"
    VERIFIER = "verifier"
    RUNTIME = "runtime"

    @property
    def phrase(self) -> str:
        """Describes a failure in this layer, as a phrase that completes "The run …"."""
        return _PHRASES[self]


_PHRASES = {
    Layer.CONTRACT: "could not run as it is set up",
    Layer.SOURCE: "could not get its input",
    Layer.PROVIDER: "could not use its model",
    Layer.BUDGET: "was stopped by its budget",
    Layer.AUTHORITY: "lacked access that it needs",
    Layer.TOOL: "failed at a tool call",
    Layer.AGENT: "did not finish its task",
    Layer.VERIFIER: "failed its check",
    Layer.RUNTIME: "stopped unexpectedly",
}
BUDGET_IS_SPENT = "The budget is spent: "


class RunFailure(Exception):
    """Ends a run. Trying again would not help."""

    def __init__(self, layer: Layer, message: str) -> None:
        super().__init__(message)
        self.layer = layer
        self.message = message


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """A sentence that offers the closest known word, if one is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f"Did you mean `{close[0]}`?" if close else None
