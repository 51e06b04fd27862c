"""The `plugin` check: a plugin's function looks at the work."""

import asyncio
from dataclasses import asdict
from pathlib import Path

from perdure import plugins
from perdure.config.settings import Settings
from perdure.contracts.checks import PluginCheck
from perdure.contracts.templates import render_json
from perdure.core.errors import UsageError, did_you_mean
from perdure.plugins.api import VERIFIER_FACTS
from perdure.plugins.callbacks import Callback, CallbackError
from perdure.tools import plugin_tools
from perdure.verifiers.base import CheckResult, RunWork


def find(check: PluginCheck, settings: Settings, workspace: Path) -> Callback:
    """Blocks. Raises UsageError unless it is there, and takes these options."""
    found: Callback = plugins.require(settings, "verifier", check.plugin, workspace)
    known = [name for name in found.parameters if name not in VERIFIER_FACTS]
    for name in check.options:
        if name in VERIFIER_FACTS or not (found.takes_any or name in known):
            fix = did_you_mean(name, known) or "Remove it."
            raise UsageError(f"`{check.plugin}` has no option `{name}`.", fix)
    for name in found.lacking([*VERIFIER_FACTS, *check.options]):
        raise UsageError(f"`{check.plugin}` needs the option `{name}`.", "Add it under `options`.")
    return found


async def verify(check: PluginCheck, work: RunWork) -> CheckResult:
    if work.dry_run:
        return CheckResult(None, "Not checked in a dry run.")
    tool_env, name = work.tool_env, f"`{check.plugin}`"
    callback = await asyncio.to_thread(find, check, tool_env.settings, tool_env.project)
    facts = plugin_tools.context(tool_env) | {
        "outcome": work.outcome,
        "report": work.report,
        "written": list(work.written),
        "calls": [asdict(call) for call in work.calls],
        "sources": work.sources,
        **render_json(check.options, work.values),
    }
    try:
        said = await callback.call(facts, check.timeout.total_seconds(), tool_env.masker())
    except CallbackError as trouble:
        return CheckResult(False, f"{name} {trouble}.")
    if isinstance(said, bool):
        return CheckResult(said, f"{name} {'passed' if said else 'failed'}.")
    if isinstance(said, str):
        return CheckResult(False, said.strip() or f"{name} failed.")
    return CheckResult(False, f"{name} must return True, False or a reason.")
