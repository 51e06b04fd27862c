"""The `url` check: a page answers, and holds what it should."""

import asyncio

from perdure.contracts.checks import UrlCheck
from perdure.core.labels import one_line
from perdure.network.http import Response
from perdure.sources.base import SourceError
from perdure.sources.url import fetch, text_of
from perdure.verifiers import expectations
from perdure.verifiers.base import CheckResult, RunWork, failed, with_excerpt


async def verify(check: UrlCheck, work: RunWork) -> CheckResult:
    if work.dry_run:
        return CheckResult(None, "The page was not fetched: a dry run changes nothing on it.")
    response = await fetch(check, work.tool_env, work.run_id)
    return await asyncio.to_thread(_verdict, check, response, work)


def _verdict(check: UrlCheck, response: Response, work: RunWork) -> CheckResult:
    summary = f"{one_line(check.url)} answered with {response.status}."
    problems = [] if 200 <= response.status < 300 else ["It must answer with a 2xx status."]
    try:
        text = text_of(response, work.tool_env)
    except SourceError as error:
        text = ""
        if expectations.count(check):
            problems.append(error.message)
    else:
        problems += expectations.unmet(check, text, work, subject="The page")
    if problems:
        return with_excerpt(failed(summary, problems), "The page", text, work.tool_env)
    return CheckResult(True, summary + expectations.all_met(check))
