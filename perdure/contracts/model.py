"""The typed contract. Attribute names are the YAML keys, and every default is filled in."""

from collections.abc import Iterator
from operator import not_
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from perdure.config.limits import Authority, Budget, PeriodCap, Rule
from perdure.contracts.actions import Action, ActionCall, HttpCall, RunCall, Step
from perdure.contracts.checks import (
    Check,
    CommandCheck,
    EffectCheck,
    Expectation,
    FileCheck,
    JudgeCheck,
    ReportCheck,
    TextMatch,
    UrlCheck,
)
from perdure.contracts.for_each import ForEach
from perdure.contracts.mcp import McpTerms
from perdure.contracts.params import Param
from perdure.contracts.policy import Consumer, Recovery, Stop
from perdure.contracts.sources import (
    CommandSource,
    ContractSource,
    FeedSource,
    FileSource,
    HostSource,
    MailSource,
    Source,
    UrlSource,
)
from perdure.contracts.templates import references, strings
from perdure.contracts.triggers import Trigger
from perdure.contracts.values import ContractName, Identifier
from perdure.contracts.workspace import MOST_GLOBS, ProtectedGlob, SetupCommand
from perdure.core.fields import Many, ModelName, Section, ToolName, Words, without_empty
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue, Location, shown

__all__ = [
    "Action",
    "ActionCall",
    "Authority",
    "Budget",
    "Check",
    "CommandCheck",
    "CommandSource",
    "Consumer",
    "Contract",
    "ContractCommand",
    "ContractSource",
    "EffectCheck",
    "Expectation",
    "FeedSource",
    "FileCheck",
    "FileSource",
    "HostSource",
    "HttpCall",
    "JudgeCheck",
    "Param",
    "PeriodCap",
    "Recovery",
    "ReportCheck",
    "Rule",
    "RunCall",
    "SetupCommand",
    "Source",
    "Step",
    "Stop",
    "TextMatch",
    "Trigger",
    "UrlCheck",
    "UrlSource",
]

REMINDER_PREFIX = "reminder-"

ContractCommand = CommandSource | CommandCheck | SetupCommand | RunCall
"""A program that the contract's author names, as opposed to one that a model asks for."""


class Contract(Section):
    """A job for an agent: what it must achieve, within which limits, and for whom."""

    version: Literal[1] = 1
    """The version of this format."""
    name: ContractName = "unnamed"
    """Lower case, digits and hyphens. Made from the file's name, unless stated."""
    enabled: bool = True
    """With `false`, it is applied paused."""
    outcome: Words
    """The observable change that a run must bring about."""
    instructions: str | None = None
    """How to go about it."""
    skills: Many[Words] = ()
    """Skills to load."""
    model: ModelName | None = None
    """`provider/model`. The profile's, unless stated."""
    profile: Words = "default"
    """The profile that it runs under."""
    workspace: Words = "."
    """The folder for files and commands, relative to the contract."""
    # A dump omits these while they are unused, so that earlier proof runs still count.
    worktree: bool = Field(default=False, exclude_if=not_)
    """Each run works in a fresh git worktree, and leaves its changes on a branch.

    If the model's own commits hold a file that `setup`, a source or a check made, one commit
    replaces them all, and they go to the trash as `replaced-commits.bundle`.
    """
    setup: Many[SetupCommand] = Field(default=(), exclude_if=not_)
    """Commands that prepare the workspace before the model starts."""
    protect: Many[ProtectedGlob] = Field(default=(), exclude_if=not_)
    """Globs, relative to the workspace, that a run cannot change or add to."""
    inputs: dict[Identifier, Param] = Field(default_factory=dict)
    """Typed parameters, for `{input.NAME}`."""
    trigger: Trigger = Field(default_factory=Trigger)
    """When it starts. By hand, unless stated."""
    sources: Many[Source] = ()
    """What a run reads before it starts."""
    for_each: ForEach | None = Field(default=None, exclude_if=not_)
    """A child run for each item of a source that is not yet done. `{item}` is the item."""
    state: JsonObject = Field(default_factory=dict)
    """Named values that are kept between runs, with their starting values."""
    tools: Many[ToolName] = ()
    """The tools, toolsets and actions that the model may call."""
    python: Many[Words] = ()
    """Python files, relative to the contract, whose `@perdure.tool` functions become tools."""
    actions: dict[Identifier, Action] = Field(default_factory=dict)
    """Tools that are declared here, from an HTTP call or a program."""
    mcp: dict[ToolName, McpTerms] = Field(default_factory=dict)
    """A check, an undo or a `once_per` for tools of MCP servers."""
    steps: Many[Step] = ()
    """Fixed tool calls that run with no model. The last result is the report."""
    authority: Authority = Field(default_factory=Authority)
    """Who allows each tool call."""
    budget: Budget
    """The most that a run may spend."""
    verifier: Many[Check]
    """Checks that must all pass for a run to succeed."""
    recovery: Recovery = Field(default_factory=Recovery)
    """What follows a failure."""
    stop: Stop = Field(default_factory=Stop)
    """When the schedule pauses itself."""
    consumer: Consumer
    """Who reads the result."""

    @property
    def approver(self) -> str:
        return self.authority.approver or self.consumer.name

    @property
    def is_reminder(self) -> bool:
        """Whether it is what `remind` makes: a job that only sends a fixed text."""
        only_reports = [step.tool for step in self.steps] == ["finish"] and not self.sources
        return only_reports and self.name.startswith(REMINDER_PREFIX)

    @property
    def stages_calls(self) -> bool:
        """Whether any call waits for the verifier."""
        return bool(self.authority.after_verify) or any(a.push for a in self.actions.values())

    @property
    def carries_over(self) -> bool:
        """Whether a run depends on what earlier runs have committed."""
        feeds = any(isinstance(source, FeedSource | MailSource) for source in self.sources)
        return bool(self.state or self.for_each) or feeds or self.trigger.when == "changed"

    @property
    def item_source(self) -> int:
        """The position of the source that `for_each` names."""
        assert self.for_each
        return [source.name for source in self.sources].index(self.for_each.source)

    @property
    def secret_names(self) -> tuple[str, ...]:
        """Every NAME in a `{secret.NAME}` or under a command's `secrets`, sorted."""
        used = (found for _, text in strings(self.dump()) for found in references(text))
        listed = (name for _, command in self.commands() for name in command.secrets)
        return tuple(sorted({*listed, *(ref.name for ref in used if ref.namespace == "secret")}))

    @property
    def connection_names(self) -> tuple[str, ...]:
        """Every NAME in a `{connection.NAME}`, sorted."""
        used = (found for _, text in strings(self.dump()) for found in references(text))
        return tuple(sorted({ref.name for ref in used if ref.namespace == "connection"}))

    def commands(self) -> Iterator[tuple[Location, ContractCommand]]:
        for key in ("setup", "sources", "verifier"):
            for index, entry in enumerate(getattr(self, key)):
                if isinstance(entry, ContractCommand):
                    yield (key, index), entry
        for name, action in self.actions.items():
            for key, call in action.calls.items():
                if isinstance(call, RunCall):
                    yield ("actions", name, key), call

    def dump(self) -> JsonObject:
        """JSON from which `Contract.model_validate` makes an equal contract."""
        return self.model_dump(mode="json")

    @model_validator(mode="before")
    @classmethod
    def _empty_sections(cls, value: Any) -> Any:
        return without_empty(value, cls.model_fields)

    @field_validator("version", mode="before")
    @classmethod
    def _known_version(cls, version: Any) -> int:
        if str(version) not in ("1", "1.0"):
            raise BadValue(
                f"This Perdure reads version 1 of the contract format, not {shown(version)}.",
                "Upgrade Perdure, or remove `version` if it was meant to count your own edits.",
            )
        return 1

    @field_validator("protect")
    @classmethod
    def _few_globs(cls, globs: tuple[str, ...]) -> tuple[str, ...]:
        if len(globs) > MOST_GLOBS:
            raise BadValue(f"`protect` takes up to {MOST_GLOBS} globs.", "Name whole folders.")
        return globs

    @field_validator("verifier")
    @classmethod
    def _checks_something(cls, checks: tuple[Check, ...]) -> tuple[Check, ...]:
        if not checks:
            raise BadValue("`verifier` needs a check.", "Add one, such as `file: digest.md`.")
        return checks
