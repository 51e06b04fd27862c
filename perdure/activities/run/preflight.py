"""Finds everything that would keep a run from working, so that all of it is reported at once."""

import asyncio
from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import dataclass, field

from sqlmodel import Session

from perdure.activities.context import RunContext
from perdure.activities.tools.agent_tools import grant_provided, has_changed
from perdure.agent import project_context
from perdure.agent.file_list import file_list
from perdure.agent.memory import recall
from perdure.config.personal_accounts import why_withheld
from perdure.contracts.model import EffectCheck
from perdure.contracts.templates import TemplateError, item_references, references, strings
from perdure.core.errors import Layer, RunFailure, UsageError
from perdure.core.ids import EffectId, derived_id
from perdure.core.messages import JsonObject
from perdure.core.states import EffectState
from perdure.effects import ledger
from perdure.policy import budget, grants
from perdure.policy.intent import Intent
from perdure.store.tables import RunRow
from perdure.tools.base import EffectClass, Tool
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.state import SET_STATE

_NEED_THE_ITEM = {"outcome", "instructions", "steps", "verifier"}


@dataclass
class Preflight:
    context: RunContext
    tools: dict[str, Tool] = field(default_factory=dict)
    specs: list[JsonObject] = field(default_factory=list)
    sections: dict[str, str] = field(default_factory=dict)
    notes: str = ""
    files: str = ""
    changed: list[str] = field(default_factory=list)
    """Tools whose schema is not the one that was pinned."""
    failures: list[RunFailure] = field(default_factory=list)
    ungranted: dict[str, str] = field(default_factory=dict)
    """For each tool that is not granted, the reason."""
    capped: list[budget.Period] = field(default_factory=list)

    async def check_environment(self) -> None:
        """Checks the workspace, tools, model and secrets. It needs no transaction."""
        context = self.context
        if not context.tool_env.workspace.is_dir():
            fix = "If it was moved, apply the contract from its new place."
            self.add(Layer.CONTRACT, f"The workspace {context.tool_env.workspace} is gone. {fix}")
        await self.collect(self._load_tools())
        await self._look_for_changes()
        if context.model:
            await self.collect(self._find_model())
            await self.collect(self._gather_context())
        for name in _secrets_for_the_work(context):
            if why := why_withheld(context.tool_env.settings, context.tool_env.principal, name):
                self.add(Layer.AUTHORITY, why)
            elif not context.tool_env.settings.get(name):
                fix = f"Store it with `perdure config set {name}`."
                self.add(Layer.AUTHORITY, f"The secret {name} is not set. {fix}")

    def check_item(self) -> None:
        """Fails the run of an item that lacks a field which its goal, steps or checks need."""
        needed = self.context.contract.model_dump(mode="json", include=_NEED_THE_ITEM)
        used = (found for _, text in strings(needed) for found in item_references(text))
        for reference in dict.fromkeys(used) if self.context.tool_env.item_values else ():
            try:
                reference.resolve(self.context.values)
            except TemplateError as error:
                self.add(Layer.SOURCE, str(error))

    def check_grants(self, db: Session, run: RunRow) -> None:
        """Fails a job that lacks the grants that it needs, before any model call is paid for."""
        grant_provided(db, run, self.context.contract, self.tools)
        for name in self.tools:
            try:
                grants.require(db, run.principal, run.contract, name)
            except grants.NotGranted as missing:
                self.ungranted[name] = str(missing)
        for name in self._required_tools():
            if name in self.ungranted:
                self.add(Layer.AUTHORITY, self.ungranted[name])
                self._record_refusal(db, run, name)

    def check_period_budgets(self, db: Session, run: RunRow) -> None:
        for limit in budget.period_limits(db, run, self.capped):
            if limit.used >= limit.cap:
                self.add(
                    Layer.BUDGET, f"All that {limit.name} allows is spent.{limit.unknown_note}"
                )

    def add(self, layer: Layer, message: str) -> None:
        self.failures.append(RunFailure(layer, message))

    def failure(self) -> RunFailure | None:
        ordered = sorted(self.failures, key=lambda failure: list(Layer).index(failure.layer))
        if not ordered:
            return None
        several = ordered[0].layer is not ordered[-1].layer
        lines = (f"[{f.layer}] {f.message}" if several else f.message for f in ordered)
        return RunFailure(
            ordered[0].layer, run_masker(self.context.tool_env).text("\n".join(lines))
        )

    async def _load_tools(self) -> None:
        await self.collect(self.context.check_pins())
        if not (self.failures and self.context.contract.python):
            self.tools, self.specs = await self.context.tools(), await self.context.tool_specs()

    async def _look_for_changes(self) -> None:
        """A tool that cannot be asked now is asked again when it is called."""
        found = await asyncio.gather(
            *(
                has_changed(tool, self.context.schemas, self.context.tool_env)
                for tool in self.tools.values()
            ),
            return_exceptions=True,
        )
        self.changed = [name for name, has in zip(self.tools, found, strict=True) if has is True]

    async def _gather_context(self) -> None:
        """Loads the prompt's sections, but not the project's instructions, which are not pinned."""
        tool_env, contract = self.context.tool_env, self.context.contract
        try:
            self.sections = await asyncio.to_thread(
                project_context.sections, tool_env, self.tools, contract.skills, project=False
            )
        except UsageError as error:
            raise RunFailure(Layer.CONTRACT, str(error)) from error
        if "read_file" in self.tools:
            self.files = await asyncio.to_thread(file_list, tool_env, contract)
        if "memory" in self.tools:
            recalled = (
                await recall.snapshot(tool_env),
                await recall.prefetch(tool_env, contract.outcome),
            )
            self.notes = "\n\n".join(filter(None, recalled))

    async def _find_model(self) -> None:
        _, self.capped = await asyncio.to_thread(self.context.usable_model)

    async def collect(self, check: Awaitable[object]) -> None:
        try:
            await check
        except RunFailure as failure:
            self.failures.append(failure)

    def _required_tools(self) -> Sequence[str]:
        contract = self.context.contract
        needed = [step.tool for step in contract.steps]
        needed += [c.effect for c in contract.verifier if isinstance(c, EffectCheck) and c.at_least]
        acting = [
            name
            for name, tool in self.tools.items()
            if tool.traits.effect_class is not EffectClass.READ and name != SET_STATE
        ]
        return list(dict.fromkeys([*needed, *(acting if {*acting} <= {*self.ungranted} else ())]))

    def _record_refusal(self, db: Session, run: RunRow, name: str) -> None:
        context, effect_id = self.context, EffectId(derived_id(run.id, "preflight", name))
        intent = Intent(
            effect_id, run.id, context.contract, self.tools[name], context.invocation(effect_id, {})
        )
        refused = ledger.add(db, run, intent)
        refused.state, refused.reason = EffectState.DENIED, self.ungranted[name]


def _secrets_for_the_work(context: RunContext) -> Iterator[str]:
    """Yields the secrets that the work needs. One that a delivery lacks fails only that."""
    texts = (text for where, text in strings(context.contract.dump()) if where[0] != "consumer")
    used = (found for text in texts for found in references(text))
    yield from sorted({found.name for found in used if found.namespace == "secret"})
