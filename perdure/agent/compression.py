"""Decides when a history is too long and where to cut it. Cuts fall between whole steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby

from perdure.agent import history_view
from perdure.providers.models import Model
from perdure.providers.tokens import message_tokens
from perdure.store.tables import CompressionRow
from perdure.store.transcript import REPLY, TranscriptEntry

MOST_OVERFLOWS = 3
"""The most compressions at one step, each halving the size, before an overflow fails the run."""

# These are fractions of the goal, which is the target size of the messages after a compression.
_TAIL = 0.5
_HEAD = 0.1
_SUMMARY = 0.25
_FACTS = 0.15

_GROWTH = 0.1
_LATEST_PROMPTS = 3


class CompressionCause(StrEnum):
    THRESHOLD = "threshold"
    OVERFLOW = "overflow"
    BY_HAND = "by_hand"


class CompressionMethod(StrEnum):
    PRUNE = "prune"
    SUMMARY = "summary"
    TRIM = "trim"
    NONE = "none"


def input_limit(model: Model) -> int | None:
    """The most tokens that a request's input may have."""
    return model.context_window and model.context_window - model.max_output_tokens


def is_due(tokens: int, model: Model, cut: CompressionRow | None, step: int) -> bool:
    """Whether to compress now. After a compression that freed little, history must grow first."""
    space = input_limit(model)
    was_tried = cut is not None and cut.at_step == step and cut.cause != CompressionCause.BY_HAND
    if space is None or tokens <= model.threshold * space or step == 1 or was_tried:
        return False
    return cut is None or tokens > min(space, cut.tokens_after + _GROWTH * space)


@dataclass(frozen=True)
class CompressionPlan:
    """The ways to shorten one history, from the mildest to the strongest."""

    entries: Sequence[TranscriptEntry]
    blank: CompressionRow
    """The new row, as it would be if nothing were freed."""
    fixed_tokens: int
    """The tokens of the system prompt and the tools."""
    goal: int
    first_step: int
    """The first step of the current task, whose request must stay in view."""

    @property
    def summary_tokens(self) -> int:
        return min(max(int(self.goal * _SUMMARY), 64), 4096)

    @property
    def facts_tokens(self) -> int:
        return min(max(int(self.goal * _FACTS), 64), 4096)

    def pruning(self) -> CompressionRow:
        """Leaves out the long tool output before the tail."""
        return self._like(self.blank, CompressionMethod.PRUNE, pruned_before=self._tail_from())

    def is_enough(self, cut: CompressionRow) -> bool:
        """Whether a pruning freed enough. It costs nothing, so it need not reach the goal."""
        return cut.tokens_after <= self.fixed_tokens + 1.5 * self.goal

    def middle(self) -> list[TranscriptEntry]:
        """The entries that a new summary would replace, besides the previous summary."""
        steps = range(self.blank.tail_from, self._tail_from())
        return [entry for entry in self.entries if entry.step in steps]

    def folding(self, method: CompressionMethod, summary: str | None, facts: str) -> CompressionRow:
        """Puts a summary in place of the middle."""
        start = self._tail_from()
        return self._like(
            self.blank,
            method,
            tail_from=start,
            kept=self._kept(start),
            summary=summary,
            facts=facts,
        )

    def fitted(self, cut: CompressionRow, most: int) -> CompressionRow:
        """Also prunes the tail, if the history would otherwise exceed `most` tokens."""
        if cut.tokens_after <= most:
            return cut
        return self._like(cut, CompressionMethod(cut.method), pruned_before=cut.at_step)

    def _tail_from(self) -> int:
        """The tail's first step. The tail always has the last whole step and later prompts."""
        sizes = [
            (step, sum(message_tokens(entry.message) for entry in group))
            for step, group in groupby(self.entries, lambda entry: entry.step)
            if step >= self.blank.tail_from
        ]
        start, left, has_whole_step = self.blank.at_step, self.goal * _TAIL, False
        for step, size in reversed(sizes):
            left -= size
            if left < 0 and (has_whole_step or step < self.first_step):
                break
            start, has_whole_step = step, step < self.blank.at_step
        return start

    def _kept(self, tail_from: int) -> list[int]:
        prompts = [entry for entry in self.entries if entry.slot < REPLY and entry.step < tail_from]
        current = sorted({entry.step for entry in prompts if entry.step >= self.first_step})
        head = [message_tokens(entry.message) for entry in prompts if entry.step == 1]
        opening = [1] if head and sum(head) <= self.goal * _HEAD else []
        return sorted({*opening, *current[:1], *current[-_LATEST_PROMPTS:]})

    def _like(
        self, cut: CompressionRow, method: CompressionMethod, **changes: object
    ) -> CompressionRow:
        made = CompressionRow.model_validate(cut, update={"method": method, **changes})
        made.pruned_before = max(made.pruned_before, self.blank.pruned_before)
        made.tokens_after = self.fixed_tokens + size_of(self.entries, made)
        return made


def describe(cut: CompressionRow) -> str:
    how = {
        CompressionMethod.PRUNE: "by leaving out old tool output",
        CompressionMethod.SUMMARY: f"with a summary by {cut.model}",
        CompressionMethod.TRIM: "by a trim, with no model",
    }.get(CompressionMethod(cut.method))
    if how is None:
        return f"Nothing could be compressed. The context holds about {cut.tokens_before:,} tokens."
    return f"Compressed from about {cut.tokens_before:,} to {cut.tokens_after:,} tokens, {how}."


def size_of(entries: Sequence[TranscriptEntry], cut: CompressionRow | None) -> int:
    return sum(map(message_tokens, history_view.shown(entries, cut)))


def goal_for(why: CompressionCause, tokens: int, limit: float | None) -> int:
    """The size to compress to. `tokens` is the messages' size, and `limit` their threshold."""
    share = {
        CompressionCause.THRESHOLD: 1,
        CompressionCause.OVERFLOW: 0.5,
        CompressionCause.BY_HAND: 0.3,
    }[why]
    return int(min(tokens * share, tokens if limit is None else max(limit / 2, 0)))
