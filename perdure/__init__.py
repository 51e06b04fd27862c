"""An agent runtime on Temporal, for jobs that nobody is watching."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Approval",
    "AsyncPerdure",
    "Change",
    "Compensation",
    "Contract",
    "Diff",
    "Effect",
    "Event",
    "Failure",
    "FileDiff",
    "InvalidContract",
    "NotFound",
    "Perdure",
    "PerdureError",
    "Plugin",
    "Rollout",
    "Run",
    "StoredOnly",
    "ToolContext",
    "ToolError",
    "UndoPlan",
    "UndoStep",
    "Usage",
    "UsageError",
    "rollout",
    "tool",
]

if TYPE_CHECKING:
    from perdure.api.asynchronous import AsyncPerdure
    from perdure.api.blocking import Perdure, rollout
    from perdure.api.results import (
        Approval,
        Change,
        Compensation,
        Contract,
        Diff,
        Effect,
        Event,
        Failure,
        FileDiff,
        Rollout,
        Run,
        UndoPlan,
        UndoStep,
        Usage,
    )
    from perdure.contracts.loader import InvalidContract
    from perdure.core.errors import NotFound, PerdureError, StoredOnly, UsageError
    from perdure.plugins.api import Plugin
    from perdure.tools.functions import ToolContext, ToolError, tool
else:
    _NAMES_IN = {
        "api.asynchronous": "AsyncPerdure",
        "api.blocking": "Perdure rollout",
        "api.results": (
            "Approval Change Compensation Contract Effect Event Failure Rollout Run Usage "
            "Diff FileDiff UndoPlan UndoStep"
        ),
        "contracts.loader": "InvalidContract",
        "core.errors": "NotFound PerdureError StoredOnly UsageError",
        "plugins.api": "Plugin",
        "tools.functions": "ToolContext ToolError tool",
    }

    def __getattr__(name):
        """Imports on first use, because every command passes through this file."""
        for module, names in _NAMES_IN.items():
            if name in names.split():
                return getattr(import_module(f"perdure.{module}"), name)
        raise AttributeError(f"module 'perdure' has no attribute '{name}'")

    def __dir__():
        return sorted({*globals(), *__all__})
