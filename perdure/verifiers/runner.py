"""Runs a check of any kind."""

import asyncio

from perdure.agent import item_text
from perdure.connections.errors import SignInNeeded, TokenUnavailable
from perdure.contracts.checks import (
    Check,
    CommandCheck,
    EffectCheck,
    FileCheck,
    JudgeCheck,
    PluginCheck,
    ReportCheck,
    UrlCheck,
)
from perdure.contracts.templates import TemplateError, render
from perdure.core.errors import PerdureError
from perdure.sources.base import SourceError
from perdure.tools.base import ToolError
from perdure.tools.sensitive.inventory import run_masker
from perdure.verifiers import command, effect, file, judge, plugin, report, url
from perdure.verifiers.base import LONGEST_EVIDENCE, CheckResult, RunWork, shorten


async def verify(check: Check, work: RunWork) -> CheckResult:
    """Runs a check, which fails if it cannot be made.

    Errors from `ask_judge` are raised, and so is the RunFailure of a command that cannot be
    started.
    """
    verdict = await (
        _ask_judge(check, work) if isinstance(check, JudgeCheck) else _run_check(check, work)
    )
    masker = await asyncio.to_thread(run_masker, work.tool_env)
    return CheckResult(verdict.passed, shorten(masker.text(verdict.evidence), LONGEST_EVIDENCE))


async def _ask_judge(check: JudgeCheck, work: RunWork) -> CheckResult:
    try:
        contract = work.tool_env.contract
        values = item_text.marked(contract, work.values) if contract else work.values
        question = render(check.judge, values)
    except TemplateError as error:
        return CheckResult(False, str(error))
    return await judge.verify(question, work)


async def _run_check(
    check: FileCheck | ReportCheck | CommandCheck | UrlCheck | EffectCheck | PluginCheck,
    work: RunWork,
) -> CheckResult:
    try:
        match check:
            case FileCheck():
                return await asyncio.to_thread(file.verify, check, work)
            case ReportCheck():
                return await asyncio.to_thread(report.verify, check, work)
            case CommandCheck():
                return await command.verify(check, work)
            case UrlCheck():
                return await url.verify(check, work)
            case EffectCheck():
                return effect.verify(check, work)
            case PluginCheck():
                return await plugin.verify(check, work)
    except (SignInNeeded, TokenUnavailable):
        raise
    except (PerdureError, SourceError, ToolError) as error:
        return CheckResult(False, str(error))
