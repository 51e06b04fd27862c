"""The `effect` check: a tool was called often enough, and not too often."""

from perdure.contracts.checks import EffectCheck
from perdure.core.problems import counted
from perdure.verifiers.base import CheckResult, RunWork, failed


def verify(check: EffectCheck, work: RunWork) -> CheckResult:
    calls = [call for call in work.calls if call.tool == check.effect]
    staged = sum(call.staged for call in calls)
    summary = f"`{check.effect}` was called {counted(len(calls), 'time')}"
    summary += f" ({staged} staged)." if staged else "."
    if len(calls) < check.at_least:
        missing = counted(check.at_least - len(calls), "more time")
        repair = f"Call it {missing}. A call that failed or was refused does not count."
    elif check.at_most is not None and len(calls) > check.at_most:
        extra = len(calls) - check.at_most
        repair = (
            f"Withdraw {counted(extra, 'staged call')}."
            if extra <= staged
            else "Calls that have happened cannot be taken back."
        )
    else:
        return CheckResult(True, summary)
    return failed(summary, [f"It must be called {how_often(check)}. {repair}"])


def how_often(check: EffectCheck) -> str:
    if check.at_most is None:
        return f"at least {counted(check.at_least, 'time')}"
    most = counted(check.at_most, "time")
    if check.at_least == check.at_most:
        return f"exactly {most}"
    return f"{check.at_least} to {most}" if check.at_least else f"at most {most}"
