"""The `command` check: a shell command, given the report on standard input, exits with 0."""

import asyncio
import os

from perdure.contracts.checks import CommandCheck
from perdure.core.disk import real
from perdure.core.durations import format_duration
from perdure.core.errors import Layer, RunFailure
from perdure.core.labels import one_line, printable, without_heading
from perdure.sources.base import LARGEST, OVER_THE_LIMIT
from perdure.sources.command import prepare
from perdure.tools.base import ToolError
from perdure.tools.contract_commands.runner import CommandOutcome, PreparedCommand
from perdure.verifiers import expectations
from perdure.verifiers.base import CheckResult, RunWork, failed, with_excerpt
from perdure.verifiers.changed_tests import is_test_file

_MOST_NAMED = 15


async def verify(check: CommandCheck, work: RunWork) -> CheckResult:
    if work.dry_run:
        return CheckResult(
            None, "The command was not run: a dry run leaves nothing for it to check."
        )
    try:
        ready = await asyncio.to_thread(prepare, check, work.tool_env, work.run_id)
        changed_tests = await asyncio.to_thread(_changed_tests, ready, work)
        async with work.recording(check, ready.launch_data):
            report = work.report.encode(errors="replace")
            outcome = await ready.run(check.timeout.total_seconds(), stdin=report, limit=LARGEST)
    except ToolError as error:  # No repair by the model could fix this.
        cause = f"The check `{one_line(without_heading(check.command))}` could not be run. {error}"
        raise RunFailure(Layer.CONTRACT, cause) from None
    return await asyncio.to_thread(_verdict, check, outcome, changed_tests, work)


def _changed_tests(ready: PreparedCommand, work: RunWork) -> str:
    """Returns a sentence that names the tests which the run changed, since that weakens a pass."""
    top = real(work.tool_env.project)
    imported = {os.path.relpath(module, top) for module in ready.how.findings.modules}
    paths = [path for path in work.changed_paths() if is_test_file(path) or path in imported]
    names = [one_line(printable(path), 100) for path in paths[:_MOST_NAMED]]
    names += [f"and {len(paths) - _MOST_NAMED:,} more"] * (len(paths) > _MOST_NAMED)
    return f" The run changed its tests or what they load: {', '.join(names)}." if paths else ""


def _verdict(
    check: CommandCheck, outcome: CommandOutcome, changed_tests: str, work: RunWork
) -> CheckResult:
    finished = outcome.finished
    summary = f"`{one_line(without_heading(check.command))}` {finished.ending}."
    problems = []
    if not finished.succeeded:
        limit = f" within {format_duration(check.timeout)}" if finished.timed_out else ""
        problems.append(f"It must exit with 0{limit}. {outcome.advice}".rstrip())
    if finished.truncated and expectations.count(check):
        problems.append(f"Its output is {OVER_THE_LIMIT}, so it cannot be checked.")
    else:
        problems += expectations.unmet(check, finished.output, work, subject="Its output")
    passed = CheckResult(True, summary + expectations.all_met(check) + changed_tests)
    verdict = failed(summary + changed_tests, problems) if problems else passed
    return with_excerpt(verdict, "Its output", finished.output, work.tool_env)
