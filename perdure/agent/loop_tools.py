"""The loop's own tools. They reach nothing outside the run, so need no grant."""

from copy import deepcopy
from typing import Literal

from sqlmodel import Session

from perdure.contracts.model import Contract
from perdure.contracts.templates import as_text
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import RunId, short
from perdure.core.messages import JsonObject, ToolCall
from perdure.core.states import EffectRole, EffectState
from perdure.effects import ledger
from perdure.providers.inline_reasoning import split_reasoning
from perdure.store import effects, runs
from perdure.store.database import Store
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    Tool,
    ToolError,
    ToolTraits,
)
from perdure.tools.state import SET_STATE
from perdure.tools.typed import Arguments, TypedTool

FINISH = "finish"


def job_tools(store: Store, run_id: RunId, contract: Contract) -> list[Tool]:
    """The loop's tools for a contract's agent. A chat and a sub-agent have only `ReadOutput`."""
    finish = Finish(store, run_id, contract)
    return [finish, Withdraw(store, run_id)] if contract.stages_calls else [finish]


class _FinishArguments(Arguments):
    outcome: Literal["done", "nothing_to_report", "give_up"]
    report: str = ""
    """What you found or did, in plain sentences, with names and numbers."""


class Finish(TypedTool[_FinishArguments]):
    """The tool that ends a job. `done` is the same as a reply without a call.

    Without that outcome, a small model that has done its work picks `give_up`, and a model that
    must call a tool has no way to report.
    """

    traits = ToolTraits(EffectClass.READ)

    def __init__(self, store: Store, run_id: RunId, contract: Contract) -> None:
        quiet = " nothing_to_report: the reader need not be told." * contract.consumer.quiet
        description = f"End the job. done: the goal is reached.{quiet} give_up: it is impossible."
        super().__init__(FINISH, description, _FinishArguments)
        parameters = deepcopy(self.spec.parameters)
        del parameters["additionalProperties"]
        if not quiet:  # The model is not offered an outcome that would be refused.
            parameters["properties"]["outcome"]["enum"] = ["done", "give_up"]
        self.spec = self.spec.model_copy(update={"parameters": parameters})
        self._store, self._run_id, self._contract = store, run_id, contract

    def parse(self, arguments: JsonObject) -> JsonObject:
        """Accepts `reason` in place of `report`, since models use both names."""
        rest = {name: value for name, value in arguments.items() if name != "reason"}
        return super().parse(rest | {"report": _report(arguments)})

    async def run(self, call: Invocation) -> InvocationResult:
        args = self.args(call)
        if args.outcome == "give_up":
            why = args.report or "no reason given"
            raise RunFailure(Layer.AGENT, f"The agent gave up: {why}")
        if args.outcome == "done":
            return InvocationResult("The report goes to the verifier.")
        if objection := await self._store.read(self._why_report_is_needed):
            raise ToolError(f"{objection} Do the work that is left, then reply with a report.")
        return InvocationResult(args.report or "There was nothing to report.")

    def _why_report_is_needed(self, db: Session) -> str | None:
        if not self._contract.consumer.quiet:
            return "The reader wants a report from every run."
        if any(snapshot.error for snapshot in runs.snapshots(db, self._run_id)):
            return "A source could not be read, and the reader must hear of that."
        changed = effects.of_run(db, self._run_id, EffectState.DONE, EffectState.STAGED)
        if any(ledger.is_own_change(effect) and effect.tool != SET_STATE for effect in changed):
            return "This run has changed something, and the reader must hear of that."
        return None


def report_in(call: ToolCall, reply: str) -> str | None:
    """The report, if a `finish` call says `done`. Models also write it beside the call."""
    if str(call.arguments.get("outcome")).strip().lower() != "done":
        return None
    _, report = split_reasoning(_report(call.arguments))
    return "\n\n".join(dict.fromkeys(filter(None, [reply.strip(), report.strip()])))


def _report(arguments: JsonObject) -> str:
    return as_text(arguments.get("report") or arguments.get("reason"))


class _WithdrawArguments(Arguments):
    id: str


class Withdraw(TypedTool[_WithdrawArguments]):
    traits = ToolTraits(EffectClass.READ)

    def __init__(self, store: Store, run_id: RunId) -> None:
        description = "Withdraw a staged call by its id, so that it does not happen."
        super().__init__("withdraw", description, _WithdrawArguments)
        self._store, self._run_id = store, run_id

    async def run(self, call: Invocation) -> InvocationResult:
        return InvocationResult(await self._store.write(self._withdraw, self.args(call).id))

    def _withdraw(self, db: Session, effect_id: str) -> str:
        waiting = (EffectState.STAGED, EffectState.DISCARDED)
        for effect in effects.of_run(db, self._run_id, *waiting, role=EffectRole.CALL):
            if effect_id in (effect.id, short(effect.id)):
                ledger.withdraw(db, effect)
                return f"Withdrawn: this call of {effect.tool} will not happen."
        raise ToolError("No staged call has that id.")
