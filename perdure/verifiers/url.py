"""The `url` check: a page answers, and holds what it should."""

import asyncio

from perdure.contracts.checks import UrlCheck
from perdure.core.http import Response
from perdure.sources.base import SourceError, one_line
from perdure.sources.url import fetch, text_of
from perdure.verifiers import expectations
from perdure.verifiers.base import Verdict, Work, failed, with_excerpt


async def verify(check: UrlCheck, work: Work) -> Verdict:
    if work.dry_run:
        return Verdict(None, "The page was not fetched: a dry run changes nothing on it.")
    response = await fetch(check, work.place, work.run_id)
    return await asyncio.to_thread(_verdict, check, response, work)


def _verdict(check: UrlCheck, response: Response, work: Work) -> Verdict:
    summary = f"{one_line(check.url)} answered with {response.status}."
    problems = [] if 200 <= response.status < 300 else ["It must answer with a 2xx status."]
    try:
        text = text_of(response, work.place)
    except SourceError as error:
        text = ""
        if expectations.count(check):
            problems.append(error.message)
    else:
        problems += expectations.unmet(check, text, work, subject="The page")
    if problems:
        return with_excerpt(failed(summary, problems), "The page", text, work.place)
    return Verdict(True, summary + expectations.all_met(check))
