"""What a check looks at, and what it answers."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from perdure.contracts.checks import CommandCheck
from perdure.contracts.templates import Values
from perdure.core.messages import JsonObject
from perdure.sources.base import plain_values
from perdure.tools.base import ToolEnvironment
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.launch import LaunchData

LONGEST_EVIDENCE = 4000

AskJudge = Callable[[str, str], Awaitable[str]]
"""A function from a system prompt and a user message to the judge's reply."""

Recording = Callable[[CommandCheck, LaunchData | None], AbstractAsyncContextManager[None]]
"""Records a check's command, given its `launch_data`, so that its changes can be undone."""


@dataclass(frozen=True)
class CallRecord:
    tool: str
    arguments: JsonObject
    result: str = ""
    staged: bool = False


@dataclass(frozen=True)
class RunWork:
    """What a run has done so far."""

    tool_env: ToolEnvironment
    folder: Path
    """The contract's folder. The path of a schema is relative to it."""
    run_id: str
    outcome: str
    """The contract's outcome, with its placeholders filled in."""
    report: str
    written: dict[str, str | None]
    """The workspace paths that the ledger knows this run changed, each with its new text."""
    windows: list[tuple[datetime, datetime]]
    """The periods in which effects ran that may write files without the ledger knowing which."""
    calls: list[CallRecord]
    """The effects that happened without error, or are staged."""
    sources: dict[str, str]
    """The text of each source, by its label."""
    dry_run: bool
    ask_judge: AskJudge
    recorded: frozenset[str] = frozenset()
    """The paths in `written` that only supervised commands changed, whose records are exact."""
    changed_paths: Callable[[], list[str]] = list
    """Returns every path that the run has changed, deleted or moved. This does blocking I/O."""
    recording: Recording = lambda *_: nullcontext()

    @property
    def values(self) -> Values:
        return plain_values(self.tool_env, self.run_id)


@dataclass(frozen=True)
class CheckResult:
    passed: bool | None
    """None if a dry run cannot tell."""
    evidence: str
    """A short summary on the first line. After a failure, all that needs repair."""


def failed(summary: str, problems: Sequence[str]) -> CheckResult:
    return CheckResult(False, "\n".join([summary, *(f"- {problem}" for problem in problems)]))


def shorten(text: str, longest: int) -> str:
    """Keeps the start and the end. Mask secrets first: half of one is no longer recognised."""
    if len(text) <= longest:
        return text
    half = max(0, longest - 40) // 2
    return f"{text[:half]}[… {len(text) - 2 * half:,} characters cut …]{text[len(text) - half :]}"


def with_excerpt(
    verdict: CheckResult, heading: str, text: str, tool_env: ToolEnvironment
) -> CheckResult:
    """Adds as much of the text as fits in the evidence. This does blocking I/O."""
    space = LONGEST_EVIDENCE - len(verdict.evidence) - len(heading) - 4
    space = min(space, 600) if verdict.passed else space
    if not text.strip() or space < 100:
        return verdict
    excerpt = shorten(run_masker(tool_env).text(text).strip(), space)
    return CheckResult(verdict.passed, f"{verdict.evidence}\n\n{heading}:\n{excerpt}")
