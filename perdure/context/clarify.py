"""`clarify`: a question. It waits as an approval does, and the answer is that approval's reason."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from perdure.core import choices
from perdure.tools.base import Call, EffectClass, Result, Traits
from perdure.tools.registry import CLARIFY
from perdure.tools.typed import Arguments, TypedTool

__all__ = ["CLARIFY", "Clarify"]

if TYPE_CHECKING:
    from sqlmodel import Session


class _ClarifyArguments(Arguments):
    question: str = Field(min_length=1, max_length=4000)
    choices: list[Annotated[str, Field(max_length=300)]] = Field(default=[], max_length=9)


class Clarify(TypedTool[_ClarifyArguments]):
    traits = Traits(EffectClass.READ, always_asks=True)

    def __init__(self) -> None:
        description = (
            "Ask the user a question and wait for the answer, if you cannot go on without."
        )
        super().__init__(CLARIFY, description, _ClarifyArguments)

    async def run(self, call: Call) -> Result:
        answer = await call.place.require_store().read(_answer, call)
        if answer is None:
            return Result("The user approved, and gave no answer in words.")
        # The words go on as given: a number may be meant as itself.
        if choice := choices.with_number(self.args(call).choices, answer):
            answer += f"\nIf that is the number of a choice, it means: {choice}"
        return Result(f"The answer: {answer}")


def _answer(db: "Session", call: Call) -> str | None:
    from perdure.store.tables import Approval, Effect

    return db.get_one(Approval, db.get_one(Effect, call.effect_id).approval_id).reason
