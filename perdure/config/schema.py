"""The shape of `config.yaml`."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, ValidationError, model_validator

from perdure.config.integration_fields import Registered
from perdure.config.limits import Authority, Budget, PeriodCap
from perdure.config.sections.backends import BackendConfig, backends_section
from perdure.config.sections.channels import ChannelsConfig, channels_section
from perdure.config.sections.mcp import McpServer, ServerName
from perdure.config.sections.models import ModelSettings
from perdure.config.sections.plugins import PluginName, PluginsConfig
from perdure.config.sections.retention import RetentionConfig
from perdure.config.sections.sandbox import SandboxConfig
from perdure.config.sections.serve import ServeConfig
from perdure.config.sections.voice import VoiceConfig
from perdure.config.sections.web import BrowserConfig, WebConfig
from perdure.core import charsets
from perdure.core.dates import zone_named
from perdure.core.errors import UsageError
from perdure.core.fields import (
    Count,
    Many,
    ModelName,
    PositiveCount,
    Seconds,
    Section,
    ToolName,
    Words,
    matching,
    without_empty,
)
from perdure.core.problems import BadValue, shown
from perdure.registry.built_in import built_in
from perdure.registry.plugin import NAME

OVERRIDES = {"PERDURE_MODEL": "model", "PERDURE_CONTEXT_WINDOW": "context_window"}
"""Variables that take the place of a key."""

MonitorUrl = Annotated[
    str, matching(r"https?://[^\s/?#]+\S*", "a URL", "Start it with `https://`.")
]


class HomeBudget(Section):
    """Caps on all the runs of this home together, or in a profile's file, of that profile."""

    per_day: PeriodCap | None = None
    per_month: PeriodCap | None = None


class ChatConfig(Section):
    tools: Many[ToolName] = (
        *("files", "terminal", "memory", "skills", "session_search"),
        *("todo", "clarify", "delegate_task", "schedule", "remind", "list_jobs", "change_job"),
        *("process", "execute_code", "send_file", "web", "mcp", "plugins"),
    )
    """The tools and toolsets of a conversation. Those that do not work here are left out."""
    authority: Authority = Field(default_factory=Authority)
    budget: Budget = Field(default_factory=lambda: Budget(model_calls=100, time=timedelta(hours=1)))
    """For each turn."""
    busy: Literal["interrupt", "queue", "steer"] = "interrupt"
    """What a message typed in `chat` does to a turn that is under way."""


class CompressionConfig(Section):
    threshold: float = Field(default=0.75, ge=0.1, le=1)
    """The share of the model's room for input at which history is compressed."""
    model: ModelName | None = None
    """Writes the summaries. The main model does if this one fails, or is not stated."""
    engine: PluginName | None = None
    """A plugin's context engine, which is asked for the summary before any model."""


LARGEST_MEMORY = 100_000
"""The most characters that a memory limit may allow. All the notes are in every request."""


def _names_a_factory(name: str) -> str:
    module, _, factory = name.partition(":")
    is_path = all(part.isidentifier() for part in f"{module}.{factory}".split("."))
    if not (is_path or re.fullmatch(NAME, name)):
        fix = "Write the name that a plugin gives it, or `module:factory`."
        raise BadValue(f"{shown(name)} names no factory.", fix)
    return name


class MemoryConfig(Section):
    work_limit: Annotated[PositiveCount, Field(le=LARGEST_MEMORY)] = 2200
    """Characters of all the notes about the work."""
    user_limit: Annotated[PositiveCount, Field(le=LARGEST_MEMORY)] = 1400
    """Characters of all the notes about the person. If you lower either limit, the notes stay, and
    can only shrink until they fit."""
    provider: Annotated[str, AfterValidator(_names_a_factory)] | None = None
    """An external provider: a plugin's by its name, or `module:factory`."""
    timeout: Seconds = 5
    """Seconds for each call to the provider."""


class SkillsConfig(Section):
    folders: Many[Words] = ()
    """Further folders of skills. Perdure only reads them."""
    indexes: Many[Words] | None = None
    """The sites whose skills `skills search` finds, in place of its own list."""


class DelegationConfig(Section):
    depth: Count = 2
    """How many levels of sub-agents there may be."""


def _names_an_encoding(label: str) -> str:
    try:
        charsets.named(label)
    except UsageError as error:
        raise BadValue(error.cause, error.fix) from None
    return label


class Config(ModelSettings):
    timezone: Annotated[str, AfterValidator(zone_named)] | None = None
    """The person's time zone, such as `Europe/Berlin`, for conversations and new jobs."""
    encoding: Annotated[str, AfterValidator(_names_an_encoding)] | None = None
    """Of text that is not Unicode and is too short to identify, such as `shift_jis` or `gbk`."""
    budget: HomeBudget = Field(default_factory=HomeBudget)
    chat: ChatConfig = Field(default_factory=ChatConfig)
    compression: CompressionConfig = Field(default_factory=CompressionConfig)
    memory: MemoryConfig = Field(default_factory=MemoryConfig)
    skills: SkillsConfig = Field(default_factory=SkillsConfig)
    delegation: DelegationConfig = Field(default_factory=DelegationConfig)
    toolsets: dict[ToolName, Many[ToolName]] = Field(default_factory=dict)
    """Names for lists of tools."""
    mcp: dict[ServerName, McpServer] = Field(default_factory=dict)
    web: WebConfig = Field(default_factory=WebConfig)
    browser: BrowserConfig = Field(default_factory=BrowserConfig)
    voice: VoiceConfig = Field(default_factory=VoiceConfig)
    sandbox: SandboxConfig = Field(default_factory=SandboxConfig)
    backends: Annotated[dict[str, BackendConfig], Registered(backends_section)] = Field(
        default_factory=dict
    )
    plugins: PluginsConfig = Field(default_factory=PluginsConfig)
    channels: Annotated[ChannelsConfig, Registered(channels_section)] = Field(
        default_factory=ChannelsConfig
    )
    mail: Annotated[dict[str, Any], Registered(lambda: built_in("settings")["mail"])] = Field(
        default_factory=dict
    )
    """The accounts that `mail` sources read. `perdure connect mail` adds one."""
    serve: ServeConfig = Field(default_factory=ServeConfig)
    retention: RetentionConfig = Field(default_factory=RetentionConfig)
    heartbeat_url: MonitorUrl | None = None
    """An outside monitor's address, which is requested each minute in which work can be done."""

    @model_validator(mode="before")
    @classmethod
    def _empty_sections(cls, value: Any) -> Any:
        return without_empty(value, cls.model_fields)

    def local(self, moment: datetime) -> datetime:
        """The moment in the person's time zone."""
        return moment.astimezone(ZoneInfo(self.timezone) if self.timezone else None)

    def overlaid(self, own: "Config") -> "Config":
        """This configuration, overridden by what a profile's own file states."""
        below, above = (each.model_dump(mode="json", exclude_unset=True) for each in (self, own))
        # A server is replaced whole, or one's credentials would be sent to the other.
        for name in own.mcp:
            below.get("mcp", {}).pop(name, None)
        return Config.model_validate(_merged(below, above))

    def overridden(self, variable: str, value: str) -> "Config":
        """This configuration with one of `OVERRIDES` laid over it. Raises UsageError."""
        key = OVERRIDES[variable]
        try:
            return self.model_copy(update={key: getattr(Config(**{key: value.strip()}), key)})
        except ValidationError:
            wanted = "`provider/model`, like `ollama/qwen3`" if key == "model" else "a token count"
            raise UsageError(
                f"{variable} cannot be {shown(value)}.", f"Set it to {wanted}, or unset it."
            ) from None


def _merged(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _merged(below.get(key), value) for key, value in above.items()}
