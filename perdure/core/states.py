"""The states of runs, effects and approvals. Their values are stored, and shown in JSON."""

from enum import StrEnum


class PublicEnum(StrEnum):
    """Its members reach users' programs, where they print as plain strings, also inside a list."""

    def __repr__(self) -> str:
        return repr(self.value)


class RunStatus(PublicEnum):
    RUNNING = "running"
    WAITING = "waiting"
    SUCCEEDED = "succeeded"
    NOTHING_TO_REPORT = "nothing_to_report"
    SKIPPED = "skipped"
    MISSED = "missed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_open(self) -> bool:
        return self in (RunStatus.RUNNING, RunStatus.WAITING)

    @property
    def is_bad(self) -> bool:
        return self in (RunStatus.FAILED, RunStatus.CANCELLED)


class EffectState(PublicEnum):
    """`staged` waits for the verifier, and `discarded` was staged or waiting and is no longer
    wanted. `started` is claimed. `done` happened, `failed` certainly did not, and `in_doubt` may
    have. `compensated` was undone."""

    STAGED = "staged"
    DISCARDED = "discarded"
    AWAITING_APPROVAL = "awaiting_approval"
    DENIED = "denied"
    STARTED = "started"
    DONE = "done"
    FAILED = "failed"
    """It certainly did not happen."""
    IN_DOUBT = "in_doubt"
    COMPENSATED = "compensated"
    COMPENSATION_FAILED = "compensation_failed"

    @property
    def stands(self) -> bool:
        """Whether the effect happened, and has not been undone."""
        return self in (EffectState.DONE, EffectState.COMPENSATION_FAILED)

    @property
    def is_unsettled(self) -> bool:
        """Whether it is not yet known if the effect happened."""
        return self in (EffectState.STARTED, EffectState.IN_DOUBT)


class EffectRole(StrEnum):
    """Why an effect exists."""

    CALL = "call"
    UNDO = "undo"
    DELIVERY = "delivery"


class ApprovalState(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    USED = "used"
    DENIED = "denied"
    EXPIRED = "expired"
    CLOSED = "closed"
    """The run ended before the approval was used."""


class ApprovalScope(StrEnum):
    """How far an approval reaches."""

    ONCE = "once"
    SESSION = "session"
    ALWAYS = "always"


class RunCause(StrEnum):
    """What started a run."""

    MANUAL = "manual"
    SCHEDULE = "schedule"
    BACKFILL = "backfill"
    TRIGGER = "trigger"
    """A person started an applied contract outside its schedule."""
    AFTER = "after"
    WEBHOOK = "webhook"
    MESSAGE = "message"
    BATCH = "batch"
    ROLLOUT = "rollout"
    FORK = "fork"
    ITEM = "item"
    """A run with `for_each` started it, for one item."""

    @property
    def is_trial(self) -> bool:
        """Whether the run only tries a contract out, and is no part of that contract's record."""
        return self in (RunCause.BATCH, RunCause.ROLLOUT, RunCause.FORK)

    @property
    def comes_in_bulk(self) -> bool:
        """Whether many such runs start at once, so that none takes its contract's lease."""
        return self in (RunCause.BATCH, RunCause.ROLLOUT, RunCause.ITEM)

    @property
    def is_unattended(self) -> bool:
        return self in (RunCause.SCHEDULE, RunCause.AFTER, RunCause.WEBHOOK)


class TurnKind(StrEnum):
    """What a session is asked to do. Each waits for the one before."""

    SAY = "say"
    COMPRESS = "compress"
    UNDO = "undo"


class UndoState(StrEnum):
    """How far a run's changes were taken back."""

    UNDONE = "undone"
    UNDONE_IN_PART = "undone_in_part"
    UNDO_FAILED = "undo_failed"


class Verdict(StrEnum):
    """The consumer's verdict on a result."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    DISCARDED = "discarded"
