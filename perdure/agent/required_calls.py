"""Whether a job's checks are waiting for a tool call that the model has not made yet."""

from collections.abc import Iterable, Mapping, Sequence, Set

from perdure.agent.tool_search import unwrapped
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


def changing_tools(tools: Mapping[str, Tool]) -> set[str]:
    return {
        name for name, tool in tools.items() if tool.traits.effect_class is not EffectClass.READ
    }


def has_called(names: Set[str], messages: Sequence[Message], since: str | None = None) -> bool:
    """Whether the model has called one of these tools, after the last prompt that ends in `since`.

    A call that was refused counts, so that the model is free to report that.
    """
    for message in reversed(messages):
        if any(unwrapped(call).name in names for call in message.calls):
            return True
        if since and message.role == "user" and message.text.endswith(since):
            break
    return False
