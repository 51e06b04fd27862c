"""The checks that can fail a run."""

from perdure.verifiers.base import AskJudge, CallRecord, CheckResult, RunWork
from perdure.verifiers.descriptions import describe, label
from perdure.verifiers.runner import verify

__all__ = ["AskJudge", "CallRecord", "CheckResult", "RunWork", "describe", "label", "verify"]
