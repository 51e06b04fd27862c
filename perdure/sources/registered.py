"""The kinds of source that an integration reads, such as `mail`."""

import asyncio
from datetime import tzinfo
from importlib.util import find_spec
from pkgutil import resolve_name
from zoneinfo import ZoneInfo

from perdure.config.settings import Settings
from perdure.contracts.sources import IntegrationSource
from perdure.contracts.triggers import Trigger
from perdure.core import optional_libraries
from perdure.core.errors import UsageError
from perdure.registry.built_in import built_in
from perdure.sources.base import SourceContent, SourceHistory
from perdure.sources.kinds import SourceKind
from perdure.tools.base import ToolEnvironment


def require(source: IntegrationSource, settings: Settings, principal: str) -> SourceKind:
    """Raises UsageError unless the source is set up. This does blocking I/O."""
    kind: SourceKind = built_in("source kind")[source.kind]
    if find_spec(kind.library) is None:
        cause = f"A `{source.kind}` source needs the `{kind.extra}` extra."
        raise UsageError(cause, optional_libraries.note_missing(kind.extra))
    if kind.require:
        resolve_name(kind.require)(source, settings, principal)
    return kind


async def read(
    source: IntegrationSource, tool_env: ToolEnvironment, run_id: str, history: SourceHistory
) -> SourceContent:
    kind = await asyncio.to_thread(require, source, tool_env.settings, tool_env.principal)
    reader = await asyncio.to_thread(resolve_name, kind.read)
    content: SourceContent = await reader(source, tool_env, run_id, history)
    return content


def zone_of(tool_env: ToolEnvironment) -> tzinfo:
    """The job's time zone, or else the person's, or else this machine's."""
    trigger = tool_env.contract.trigger if tool_env.contract else Trigger()
    name = trigger.timezone or tool_env.settings.config().timezone
    return ZoneInfo(name) if name else trigger.zone
