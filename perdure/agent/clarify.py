"""The `clarify` tool, which asks a question.

It waits as an approval, whose reason is the answer.
"""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from perdure.core import choices
from perdure.tools.base import EffectClass, Invocation, InvocationResult, ToolTraits
from perdure.tools.tool_names import CLARIFY
from perdure.tools.typed import Arguments, TypedTool

__all__ = ["CLARIFY", "Clarify"]

if TYPE_CHECKING:
    from sqlmodel import Session


class _ClarifyArguments(Arguments):
    question: str = Field(min_length=1, max_length=4000)
    choices: list[Annotated[str, Field(max_length=300)]] = Field(default=[], max_length=9)


class Clarify(TypedTool[_ClarifyArguments]):
    traits = ToolTraits(EffectClass.READ, always_asks=True)

    def __init__(self) -> None:
        description = (
            "Ask the user a question and wait for the answer, if you cannot go on without."
        )
        super().__init__(CLARIFY, description, _ClarifyArguments)

    async def run(self, call: Invocation) -> InvocationResult:
        answer = await call.tool_env.require_store().read(_answer, call)
        if answer is None:
            return InvocationResult("The user approved, and gave no answer in words.")
        # The answer is passed on as given, since a number may be meant literally.
        if choice := choices.with_number(self.args(call).choices, answer):
            answer += f"\nIf that is the number of a choice, it means: {choice}"
        return InvocationResult(f"The answer: {answer}")


def _answer(db: "Session", call: Invocation) -> str | None:
    from perdure.store.tables import ApprovalRow, EffectRow

    return db.get_one(ApprovalRow, db.get_one(EffectRow, call.effect_id).approval_id).reason
