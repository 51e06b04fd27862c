"""What passes between workflows and activities: ids, statuses and short masked labels.

None of it is believed: `service.preconditions` checks each argument against the rows.
These shapes are in the histories of runs in flight. Add fields with defaults, and remove none.
"""

from dataclasses import dataclass, field

from perdure.core.ids import EffectId, PrincipalId, RunId, TranscriptId
from perdure.effects.executor import Pause

TIME_IS_UP = "The budget is spent: its time is up. Raise `budget.time`, or narrow the job."
SIGN_IN_NEEDED = "sign-in"
"""The type of an activity's failure that makes its workflow wait. Its detail is the seconds."""
CANCELLED_IN_TEMPORAL = "It was cancelled in Temporal."

Periods = tuple[tuple[float, float], ...]
"""Pairs of a start and an end, as POSIX times."""


@dataclass(frozen=True)
class ItemRef:
    """One of a run's setup commands, sources or checks."""

    run_id: RunId
    position: int
    label: str


@dataclass(frozen=True)
class Admission:
    transcript_id: TranscriptId
    seconds: float
    model_name: str
    """The model's name, as Temporal's Web UI shows it."""
    sources: list[ItemRef]
    checks: list[ItemRef]
    checks_after_release: list[ItemRef]
    stages: bool
    is_queued: bool = False
    has_worktree: bool = False
    setup: list[ItemRef] = field(default_factory=list)
    has_items: bool = False
    """Whether child runs do its work, one for each item of `for_each`."""
    has_chosen_items: bool = False


@dataclass(frozen=True)
class ChildRef:
    """The run of one item of `for_each`."""

    run_id: RunId
    contract: str
    key: str


@dataclass(frozen=True)
class ItemsProgress:
    start: ChildRef | None = None
    is_waiting: bool = False
    """Every item that is left waits for a person."""
    is_over: bool = False


@dataclass(frozen=True)
class CountedTime:
    """The periods that have been subtracted from a run's time budget."""

    run_id: RunId
    periods: Periods


@dataclass(frozen=True)
class StepRef:
    run_id: RunId
    transcript_id: TranscriptId
    number: int


@dataclass(frozen=True)
class CallRef:
    step: StepRef
    index: int
    label: str
    is_local_activity: bool = False
    """That saves a round trip to Temporal."""


@dataclass(frozen=True)
class CompressionRequest:
    """A request for one compression."""

    step: StepRef
    why: str
    after: int
    """The number of earlier compressions. A retry that finds one more has nothing to do."""


@dataclass(frozen=True)
class ModelStep:
    batches: list[list[CallRef]]
    """The calls of one batch run together, and the batches in order."""
    is_final: bool
    compression: CompressionRequest | None = None
    """If set, the model was not called, because the history must be compressed first."""


@dataclass(frozen=True)
class SubagentTask:
    """A sub-agent's task."""

    step: StepRef
    label: str


@dataclass(frozen=True)
class Progress:
    pause: Pause | None = None
    """If set, the workflow waits and then runs the activity again."""
    ends_turn: bool = False
    subagents: list[SubagentTask] = field(default_factory=list)
    """The sub-agents that must run before the call has a result."""


@dataclass(frozen=True)
class SubagentResults:
    call: CallRef
    failures: list[str | None]
    """For each sub-agent, why it failed, or None if it finished."""


@dataclass(frozen=True)
class VerificationRound:
    """One pass of the verifier, over the work up to a step."""

    step: StepRef
    number: int
    may_repair: bool = True


@dataclass(frozen=True)
class CheckRef:
    round: VerificationRound
    position: int


@dataclass(frozen=True)
class EffectRef:
    run_id: RunId
    effect_id: EffectId
    label: str
    request: str = ""
    """For an undo: which compensation asks for it."""


@dataclass(frozen=True)
class AbortRequest:
    run_id: RunId
    layer: str | None
    """None if the run was cancelled."""
    message: str
    may_roll_back: bool = False
    """Set from the rows before an activity sees it, whatever the workflow sent."""


@dataclass(frozen=True)
class SessionTask:
    """The next turn of a session. One with no step, compression or undo only needs to be ended."""

    run_id: RunId
    step: StepRef | None = None
    seconds: float = 0
    model_name: str = ""
    compression: CompressionRequest | None = None
    undoes: RunId | None = None


@dataclass(frozen=True)
class TurnEnd:
    run_id: RunId
    abort: AbortRequest | None = None
    is_settled: bool = False
    """Whether compensation has settled the turn's open claims."""


@dataclass(frozen=True)
class DeliveryRef:
    """One notification, for one of the consumer's targets."""

    run_id: RunId
    topic: str
    position: int
    label: str


@dataclass(frozen=True)
class DeliveryRequest:
    run_id: RunId
    topics: list[str]
    was_tried: bool = False


@dataclass(frozen=True)
class ClosingPlan:
    outcome: str
    layer: str | None
    reason: str
    needs_compensation: bool = False
    roll_back: bool = False
    deliveries: list[DeliveryRef] = field(default_factory=list)
    has_open_items: bool = False


@dataclass(frozen=True)
class CompensationRequest:
    run_id: RunId
    roll_back: bool = True
    """If False, open claims are settled and nothing is undone."""
    request: str = ""
    """Empty when the run's own failure asks for it, and new for each `perdure compensate`."""
    before: int | None = None
    """Effects at this position in the ledger and later have been dealt with."""
    only_branch: bool = False
    """Only the branch of a run in a worktree is undone, with the changes on it."""


@dataclass(frozen=True)
class UndoPage:
    effects: list[EffectRef]
    more_before: int | None


@dataclass(frozen=True)
class ScheduleRef:
    principal: PrincipalId
    contract: str
    anchor: float
    """Identifies the version of the timetable that the Schedule was made from."""


@dataclass(frozen=True)
class ScheduleTick:
    schedule: ScheduleRef
    slot: float
    """The nominal time, before jitter."""
    fired: float
