"""An agent runtime on Temporal, for jobs that nobody is watching."""

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would take as long as the start of Python.

__all__ = [
    "Approval",
    "AsyncPerdure",
    "Change",
    "Compensation",
    "Contract",
    "ContractModel",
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
    "Session",
    "StoredOnly",
    "ToolContext",
    "ToolError",
    "Turn",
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
        ContractModel,
        Diff,
        Effect,
        Event,
        Failure,
        FileDiff,
        Rollout,
        Run,
        Session,
        Turn,
        UndoPlan,
        UndoStep,
        Usage,
    )
    from perdure.contracts.loader import InvalidContract
    from perdure.core.errors import NotFound, PerdureError, StoredOnly, UsageError
    from perdure.registry.plugin import Plugin
    from perdure.tools.python.decorator import ToolContext, ToolError, tool
else:
    _NAMES_IN = {
        "perdure.api.asynchronous": "AsyncPerdure",
        "perdure.api.blocking": "Perdure rollout",
        "perdure.api.results": (
            "Approval Change Compensation Contract Effect Event Failure Rollout Run Usage "
            "ContractModel Diff FileDiff Session Turn UndoPlan UndoStep"
        ),
        "perdure.contracts.loader": "InvalidContract",
        "perdure.core.errors": "NotFound PerdureError StoredOnly UsageError",
        "perdure.registry.plugin": "Plugin",
        "perdure.tools.python.decorator": "ToolContext ToolError tool",
    }

    def __getattr__(name):
        """Imports on first use, because every command passes through this file."""
        from importlib import import_module

        for module, names in _NAMES_IN.items():
            if name in names.split():
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'perdure' has no attribute '{name}'")

    def __dir__():
        return sorted({*globals(), *__all__})


def _leave_the_clone() -> None:
    """An editable install puts the clone on the path, after site-packages.

    A model may write there, and a library's optional import would then run what it wrote.
    """
    clone = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120
    installed = [n for n, entry in enumerate(sys.path) if entry.endswith("-packages")]
    if installed and not clone.endswith("-packages"):
        sys.path[installed[0] :] = [entry for entry in sys.path[installed[0] :] if entry != clone]


_leave_the_clone()
