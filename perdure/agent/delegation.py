"""The `delegate_task` tool. It only checks the request: the workflow starts the sub-agents."""

from pydantic import Field

from perdure.tools.base import EffectClass, Invocation, InvocationResult, ToolTraits
from perdure.tools.typed import Arguments, TypedTool

DELEGATE = "delegate_task"

NOT_HANDED_DOWN = frozenset({"clarify", "memory", "skill_manage", "set_state"})
"""Sub-agents never get these tools.

They reach a person or outlast the run, and a sub-agent knows too little for either.
"""


class DelegatedTask(Arguments):
    goal: str = Field(min_length=1, max_length=20_000)
    context: str = Field(default="", max_length=100_000)
    """All that it needs to know. It sees nothing of this conversation."""
    tools: list[str] | None = Field(default=None, max_length=100)
    """Some of yours. All that may be handed down, unless stated."""


class DelegateArguments(Arguments):
    tasks: list[DelegatedTask] = Field(min_length=1, max_length=8)


class DelegateTask(TypedTool[DelegateArguments]):
    traits = ToolTraits(EffectClass.READ)

    def __init__(self) -> None:
        description = (
            "Hand independent tasks to sub-agents, which work at the same time on your budget. "
            "You get each one's summary, and the ledger's record of what it really did."
        )
        super().__init__(DELEGATE, description, DelegateArguments)

    async def run(self, call: Invocation) -> InvocationResult:
        return InvocationResult("The sub-agents may start.")
