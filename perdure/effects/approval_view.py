"""What a person is shown of an approval. Every surface takes it from here."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from sqlmodel import Session

from perdure.channels.chat import quoting
from perdure.config.network import HOST_SUBJECT
from perdure.core.ids import ApprovalId, EffectId, RunId
from perdure.core.messages import JsonObject
from perdure.core.states import ApprovalState
from perdure.store import runs
from perdure.store.tables import ApprovalRow, EffectRow
from perdure.tools.base import Tool
from perdure.tools.shell.destructive import is_git_subcommand
from perdure.tools.tool_names import CLARIFY, SCHEDULE

_IN_A_DIFF = ("content", "old_string", "new_string", "replace_all")


@dataclass(frozen=True)
class ApprovalView:
    """A call that waits for a person's yes or no."""

    id: ApprovalId
    run: RunId
    contract: str
    effect: EffectId
    tool: str
    arguments: JsonObject
    preview: str | None
    """What it would do, such as a diff, or an action's whole request."""
    subjects: list[str]
    """What an approval for the session, or for always, would cover.

    Empty if that is not offered.
    """
    approver: str
    may_answer: bool
    state: ApprovalState
    expires_at: datetime
    description: str | None
    """The action's description in the contract, if the tool is an action."""
    asked_because: str | None
    is_diff: bool
    """Whether `preview` is a unified diff."""
    denial_ends_run: bool
    """Whether it is a fixed step or a staged call, without which the run fails."""
    answered_by: str | None
    answered_at: datetime | None
    answer: str | None
    """The answer to a question, or the reason for a denial."""
    at_default: list[str]
    """The arguments of a built-in tool that are null or have their default. They are not shown."""

    @property
    def occasion(self) -> str:
        return self.id

    @property
    def outcome(self) -> str:
        """For one that has an answer, a word for that. Its state may have moved on since."""
        is_denied = self.state is ApprovalState.DENIED
        if self.tool == CLARIFY:
            return "declined" if is_denied else "answered"
        return "denied" if is_denied else "approved"

    @property
    def other_arguments(self) -> JsonObject:
        """The arguments that the preview does not already show."""
        if self.tool == SCHEDULE and self.preview:
            return {}  # A drafted job's preview says all of it.
        hidden = (*self.at_default, *(_IN_A_DIFF if self.is_diff else ()))
        return {name: value for name, value in self.arguments.items() if name not in hidden}

    @property
    def notes(self) -> list[str]:
        """Sentences to show below the call: why it asks, and what a denial leads to."""
        notes = []
        if self.asked_because and self.tool != CLARIFY:
            notes.append(f"It asks because {self.asked_because}.")
        if self.denial_ends_run:
            notes.append("If it is denied, the run fails.")
        return notes

    @property
    def covered_calls(self) -> str:
        """What an approval for the session, or for always, would cover, in words."""
        hosts = [each for each in self.subjects if each.startswith(HOST_SUBJECT)]
        others = [each for each in self.subjects if each not in hosts]
        names = quoting.visible(", ".join(each.removeprefix(HOST_SUBJECT) for each in hosts))
        parts = [self._calls_for(others)] if others or not hosts else []
        return " and ".join([*parts, *([f"any command's connections to {names}"] if hosts else [])])

    def _calls_for(self, subjects: list[str]) -> str:
        kinds = (f"destructive {s}" if is_git_subcommand(s) else s for s in subjects if s != "*")
        named = quoting.visible(", ".join(kinds))
        if "*" in subjects:
            return f"any {self.tool} call" + (f", also for {named}" if named else "")
        if self.tool == "terminal":
            return f"any {named} command"
        return f"any {self.tool} call for {named}"

    def markdown(self) -> str:
        """All that is being approved, uncut. What a model wrote is inside code blocks."""
        parts = (
            quoting.words(self.description or ""),
            quoting.arguments(self.other_arguments),
            self.preview and quoting.block(self.preview, "diff" if self.is_diff else ""),
            quoting.sentences(" ".join(self.notes)),
        )
        return "\n\n".join(filter(None, parts))


def approval_view(
    db: Session,
    approval: ApprovalRow,
    effect: EffectRow,
    principal: str,
    built_ins: Mapping[str, Tool],
) -> ApprovalView:
    contract = runs.with_version(db, effect.run_id)[1].body
    action = contract.get("actions", {}).get(effect.tool)
    return ApprovalView(
        id=approval.id,
        run=effect.run_id,
        contract=effect.contract,
        effect=effect.id,
        tool=effect.tool,
        arguments=effect.arguments,
        preview=approval.preview,
        subjects=approval.subjects,
        approver=approval.approver,
        may_answer=principal in (approval.approver, approval.deputy),
        state=approval.state,
        expires_at=approval.expires_at,
        description=(action["description"].strip() or None) if action else None,
        asked_because=approval.asked_because,
        is_diff=action is None and (approval.preview or "").startswith("--- "),
        denial_ends_run=bool(contract.get("steps")) or effect.was_staged,
        answered_by=approval.answered_by,
        answered_at=approval.answered_at,
        answer=approval.reason,
        at_default=_at_default(built_ins.get(effect.tool), effect.arguments),
    )


def _at_default(tool: Tool | None, arguments: JsonObject) -> list[str]:
    known = tool.spec.parameters.get("properties", {}) if tool else {}
    return [n for n in known if n in arguments and arguments[n] == known[n].get("default")]
