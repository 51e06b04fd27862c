"""Whether a job's checks are waiting for a tool call that the model has not made yet."""

from collections.abc import Iterable, Mapping, Sequence

from perdure.context.on_demand import unwrapped
from perdure.contracts.checks import Check, CommandCheck, EffectCheck, FileCheck
from perdure.core.messages import Message
from perdure.tools.base import EffectClass, Tool


def may_need_a_change(checks: Iterable[Check]) -> bool:
    """Whether one of them looks at what the tools did, as a command usually does."""
    return any(
        isinstance(check, FileCheck | CommandCheck)
        or (isinstance(check, EffectCheck) and check.at_least > 0)
        for check in checks
    )


def has_tried_no_change(messages: Sequence[Message], tools: Mapping[str, Tool]) -> bool:
    """Whether the model has tools that change something, and has tried none.

    A call that was refused counts as a try, so that the model is free to report that.
    """
    changing = {name for name, t in tools.items() if t.traits.effect_class is not EffectClass.READ}
    called = (unwrapped(call).name for each in reversed(messages) for call in each.calls)
    return bool(changing) and changing.isdisjoint(called)
