"""Whether a job's checks can pass only after a tool call that the model has not made yet."""

from collections.abc import Iterable, Mapping, Sequence

from perdure.context.on_demand import unwrapped
from perdure.contracts.checks import Check, CommandCheck, EffectCheck, FileCheck
from perdure.core.messages import Message
from perdure.tools.base import EffectClass, Tool


def needs_a_change(checks: Iterable[Check]) -> bool:
    """Whether one of them fails for certain if the run only reads and replies."""
    return any(
        isinstance(check, FileCheck) or (isinstance(check, EffectCheck) and check.at_least > 0)
        for check in checks
    )


def may_need_a_change(checks: Iterable[Check]) -> bool:
    """A command may look at the workspace, or only at the report."""
    return any(isinstance(check, CommandCheck) or needs_a_change([check]) for check in checks)


def has_unused_tools(messages: Sequence[Message], tools: Mapping[str, Tool]) -> bool:
    """Whether the model has tools that change something, and has tried none.

    A call that was refused counts as a try, so that the model is free to report that.
    """
    changing = {name for name, t in tools.items() if t.traits.effect_class is not EffectClass.READ}
    called = (unwrapped(call).name for each in reversed(messages) for call in each.calls)
    return bool(changing) and changing.isdisjoint(called)
