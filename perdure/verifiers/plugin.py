"""The `plugin` check: a plugin's function looks at the work."""

import asyncio
from dataclasses import asdict
from pathlib import Path

from perdure import plugins
from perdure.config.settings import Settings
from perdure.contracts.checks import PluginCheck
from perdure.contracts.templates import render_json
from perdure.registry.callbacks import Callback, CallbackError
from perdure.registry.plugin import VERIFIER_FACTS
from perdure.tools import plugin_tools
from perdure.tools.sensitive.inventory import run_masker
from perdure.verifiers.base import CheckResult, RunWork


def find(check: PluginCheck, settings: Settings, workspace: Path) -> Callback:
    """Returns the plugin's verifier.

    This does blocking I/O. Raises UsageError if it is missing, or does not take these options.
    """
    found: Callback = plugins.require(settings, "verifier", check.plugin, workspace)
    found.check_options(check.plugin, check.options, VERIFIER_FACTS)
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
        returned = await callback.call(facts, check.timeout.total_seconds(), run_masker(tool_env))
    except CallbackError as error:
        return CheckResult(False, f"{name} {error}.")
    if isinstance(returned, bool):
        return CheckResult(returned, f"{name} {'passed' if returned else 'failed'}.")
    if isinstance(returned, str):
        return CheckResult(False, returned.strip() or f"{name} failed.")
    return CheckResult(False, f"{name} must return True, False or a reason.")
