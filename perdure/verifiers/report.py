"""The `report` check: the run's final answer holds what it should."""

import re

from perdure.contracts.checks import ReportCheck
from perdure.core.problems import counted
from perdure.verifiers import expectations, schema
from perdure.verifiers.base import CheckResult, RunWork, failed

_FENCED = re.compile(r"^ *```+ *(\w*)[ \r]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def verify(check: ReportCheck, work: RunWork) -> CheckResult:
    expected, text = check.report, work.report
    problems = [] if text.strip() else ["It is empty. The final answer is the report."]
    problems += expectations.unmet(expected, text, work)
    if expected.schema is not None:
        problems += schema.violations(expected.schema, _json_in(text), work, is_yaml=False)
    if problems:
        return failed("The report is not as expected.", problems)
    size = counted(len(text), "character")
    return CheckResult(True, f"The report has {size}.{expectations.all_met(expected)}")


def _json_in(report: str) -> str:
    """Returns the first fenced JSON block, or the first unlabelled one, or the whole report."""
    blocks = {language.lower(): body for language, body in reversed(_FENCED.findall(report))}
    return str(blocks.get("json", blocks.get("", report)))
