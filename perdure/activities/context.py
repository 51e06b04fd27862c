"""The context that activities get: one for the worker, and one for each agent of a run."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

from sqlmodel import Session

from perdure.activities.payloads import DeliveryRequest, StepRef
from perdure.activities.tools import agent_tools
from perdure.agent import item_text, paging
from perdure.agent.history import HistoryCache
from perdure.agent.skills import prompt_section
from perdure.config import run_variables
from perdure.config.settings import Settings
from perdure.connections.records import Records
from perdure.contracts import step_data
from perdure.contracts.model import Contract
from perdure.contracts.templates import Values, with_inputs
from perdure.core.errors import Layer, PerdureError, RunFailure
from perdure.core.ids import EffectId, RunId, SessionId, TranscriptId
from perdure.core.messages import JsonObject, Message, ToolCall
from perdure.effects import lifecycle
from perdure.policy.budget import Period, periods
from perdure.policy.intent import call_key, outgoing_key
from perdure.providers.concurrency import ConcurrencyLimits
from perdure.providers.fallbacks import fallbacks_of
from perdure.providers.models import Model, resolve
from perdure.sessions import user_calls
from perdure.store import connections, model_fallbacks, runs, transcript
from perdure.store.database import Store
from perdure.store.tables import ContractVersionRow, EffectRow, RunRow, ScheduleRow, TranscriptRow
from perdure.store.tables.tokens import ThreadRow
from perdure.tools import tool_names
from perdure.tools.available_tools import AvailableTools
from perdure.tools.base import Invocation, Tool, ToolEnvironment
from perdure.tools.sandbox import scratch
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.tool_names import built_ins
from perdure.tools.workspace import pins
from perdure.tools.workspace.worktrees.state import Worktree

_CACHE_SIZE = 256


def _contract_of(run: RunRow, version: ContractVersionRow) -> Contract:
    """With `for_each`, each item has its own worktree. `setup` runs there, or else only once."""
    contract = Contract.model_validate(version.body)
    if not contract.for_each:
        return contract
    if run.item:
        return contract if contract.worktree else contract.model_copy(update={"setup": ()})
    without_worktree = contract.model_copy(update={"worktree": False, "setup": ()})
    return without_worktree if contract.worktree else contract


def tool_environment(
    run: RunRow,
    version: ContractVersionRow,
    settings: Settings,
    store: Store,
    contract: Contract | None = None,
) -> ToolEnvironment:
    contract = contract or _contract_of(run, version)
    workspace, files = Path(version.workspace), [version.path, *version.pins]
    worktree = Worktree.of(settings, run.contract, run.id, workspace) if contract.worktree else None
    return ToolEnvironment(
        settings=settings,
        workspace=worktree.workspace if worktree else workspace,
        worktree=worktree,
        protected=(*map(Path, files), *(worktree.copies(files) if worktree else ())),
        protect=contract.protect,
        sandbox=contract.authority.sandbox,
        network=contract.authority.network,
        search_path=run.search_path,
        inputs=run.inputs,
        item_values={"item": run.item["value"]} if run.item else {},
        secret_names=contract.secret_names,
        contract=contract,
        principal=run.principal,
        session_id=run.session_id,
        run_id=run.id,
        store=store,
        skill_folders=partial(prompt_section.folders, contract),
    )


def _has_api_caller(db: Session, session_id: SessionId) -> bool:
    return db.get(ThreadRow, session_id) is not None


class RunContext:
    """What does not change during a run, for one of its agents. Each worker loads it once."""

    def __init__(
        self,
        worker: "WorkerContext",
        run: RunRow,
        version: ContractVersionRow,
        agent: TranscriptRow | None = None,
    ) -> None:
        self.worker = worker
        self.store = worker.store
        self.pins = version.pins
        self._loaded: tuple[AvailableTools, dict[str, Tool]] | None = None
        self._loop_tools: dict[str, Tool] | None = None
        self._subagent_tools = agent.tool_names if agent else None
        self.schemas = version.schemas
        self.run_id = run.id
        self.contract_name = run.contract
        self.session_id = run.session_id
        self.transcript_id = agent.id if agent else transcript.transcript_of(run)
        self.depth = agent.depth if agent else 0
        self.model = run.model
        self.dry_run = run.dry_run
        self.contract = _contract_of(run, version)
        self.has_items = bool(self.contract.for_each) and not run.item
        self.retries_stated = version.limits_retries
        self.folder = Path(version.path).parent
        settings = run_variables.as_handed_over(
            run.variables, worker.settings.for_profile(run.profile)
        )
        self.tool_env = replace(
            tool_environment(run, version, settings, worker.store, self.contract),
            transcript_id=self.transcript_id,
        )
        self.values: Values = {"input": run.inputs, "run": run.id, **self.tool_env.item_values}

    @property
    def model_name(self) -> str:
        """The model's name, as Temporal's Web UI shows it."""
        if self.contract.steps or self.model is None:
            return "fixed step, no model"
        return "scripted model" if self.model.startswith("scripted/") else self.model

    @cached_property
    def shown_values(self) -> Values:
        """The values for text that a model reads."""
        return item_text.marked(self.contract, self.values)

    def with_inputs(self, text: str) -> str:
        """The contract's text for a label: with the run's inputs, and masked."""
        return run_masker(self.tool_env).text(with_inputs(text, self.tool_env.inputs))

    @property
    def is_user_command(self) -> bool:
        """Whether this turn only runs a command that a person typed, and calls no model."""
        return bool(self.session_id) and user_calls.COMMAND in self.tool_env.inputs

    @cached_property
    def page_size(self) -> int:
        try:
            window = self.model and resolve(self.model, self.tool_env.settings).context_window
        except PerdureError:
            window = None
        return paging.page_size(window or None)

    async def tools(self) -> dict[str, Tool]:
        """The contract's tools that this agent may call. Each call goes through the gate."""
        return (await self._load_once())[1]

    async def available_tools(self) -> AvailableTools:
        return (await self._load_once())[0]

    async def loop_tools(self) -> dict[str, Tool]:
        """The agent loop's own tools, such as `finish`, which need no authority."""
        if self._loop_tools is None:
            known, tools = await self._load_once()
            self._loop_tools = agent_tools.loop_tools(
                self.tool_env, known, tools, self.page_size, is_subagent=self.depth > 0
            )
        return self._loop_tools

    async def tool_specs(self, for_subagent: Sequence[str] | None = None) -> list[JsonObject]:
        """The tool definitions that the model is sent, or a sub-agent with only these tools."""
        known, tools = await self._load_once()
        if for_subagent is None:
            return agent_tools.specs(self.tool_env, known, tools, await self.loop_tools())
        tools = {name: tools[name] for name in for_subagent}
        own = agent_tools.loop_tools(self.tool_env, known, tools, self.page_size, is_subagent=True)
        return agent_tools.specs(self.tool_env, known, tools, own)

    async def tool_of(self, effect: EffectRow, *, reload: bool = False) -> Tool:
        """With `reload`, only this tool is loaded, since another tool's MCP server may be gone."""
        if reload:
            mcp = {name: each for name, each in self.contract.mcp.items() if name == effect.tool}
            known, tools = await self._load(self.contract.model_copy(update={"mcp": mcp}))
        else:
            known, tools = await self._load_once()
        if effect.tool not in tools:
            why = known.problem_with(effect.tool) or ""
            raise RunFailure(
                Layer.TOOL, f"The tool {effect.tool} cannot be loaded now. {why}".strip()
            )
        return tools[effect.tool]

    async def _load_once(self) -> tuple[AvailableTools, dict[str, Tool]]:
        if self._loaded is None:
            if self.contract.python:  # Loading runs these files, so they must be unchanged.
                await self.check_pins()
            known, tools = await self._load(self.contract)
            if not self.session_id:  # A conversation goes on without a tool that has gone.
                agent_tools.require_all(self.contract, known, tools)
            if self._subagent_tools is not None:
                tools = {name: tools[name] for name in self._subagent_tools if name in tools}
            self._loaded = known, tools
        return self._loaded

    async def _load(self, contract: Contract) -> tuple[AvailableTools, dict[str, Tool]]:
        await asyncio.to_thread(lambda: self.page_size)  # Its first use reads a long price list.
        chat_tools = self.worker.chat_tools if self.session_id else ()
        return await agent_tools.load(self.tool_env, contract, self.folder, chat_tools)

    def trusts(self, name: str) -> bool:
        """Whether a tool that the agent has called declares its results to be trusted text."""
        tool = (self._loaded[0].tools | self._loaded[1]).get(name) if self._loaded else None
        return bool(tool and tool.trusted)

    async def close_tools(self) -> None:
        """Ends what the tools keep open. Their errors are ignored, so that the run still closes."""
        tools = self._loaded[0].tools if self._loaded else built_ins()
        names = {*tool_names.offered(self.contract), *tool_names.of_sources(self.contract)}
        offered = (tools[name] for name in names if name in tools)
        await asyncio.gather(
            *(tool.close_resources(self.tool_env) for tool in offered), return_exceptions=True
        )
        if not self.session_id and any(self.contract.commands()):
            await asyncio.to_thread(scratch.remove, self.tool_env)

    def fail(self, db: Session, failure: RunFailure) -> None:
        """Fails the run, or only this sub-agent if the mistake is the agent's own."""
        if self.depth and failure.layer is Layer.AGENT:
            db.get_one(TranscriptRow, self.transcript_id).failure = failure.message
        else:
            lifecycle.fail(db, self.run_id, self.contract, failure)

    async def changed_scripts(self) -> list[str]:
        pinned = self.pins
        if worktree := self.tool_env.worktree:
            state = await asyncio.to_thread(worktree.read)
            pinned = pinned | ({} if state.has_ended else state.pins)
        return await asyncio.to_thread(pins.changed, pinned) if pinned else []

    async def check_pins(self) -> None:
        if changed := await self.changed_scripts():
            raise RunFailure(
                Layer.CONTRACT,
                f"{', '.join(changed)} changed after the contract was read. If you meant that, "
                "run or apply the contract again.",
            )

    def usable_model(
        self, name: str | None = None, *, without: str | None = None
    ) -> tuple[Model, list[Period]]:
        """Returns the model, and the periods whose spending caps apply. Blocks.

        With no `name`, it is the run's model or the fallback that has replaced it. `without` names
        a model to treat as failed.
        """
        settings = self.tool_env.settings
        try:
            model = resolve(name or self.model, settings, settings.profile_folder)
        except PerdureError as error:
            raise RunFailure(Layer.PROVIDER, str(error)) from error
        missing = model.missing_credentials(settings) or self._why_withheld(model)
        capped = periods(self.contract, settings)
        dollars = [self.contract.budget.usd, *(period.cap.usd for period in capped)]
        needs_price = any(cap is not None for cap in dollars)
        if model.fallbacks and name is None:
            gone = {without, *self.store.read_now(model_fallbacks.given_up, self.run_id)}
            if missing or model.name in gone:
                for each in fallbacks_of(model, settings, needs_price=needs_price):
                    is_ready = not each.problem and each.name not in gone
                    if each.model and is_ready and not self._why_withheld(each.model):
                        return each.model, capped
        if missing:
            raise RunFailure(Layer.PROVIDER, missing)
        if needs_price and not model.priced:
            raise RunFailure(Layer.BUDGET, f"{model.name} has no known price. {model.price_fix}")
        return model, capped

    def _why_withheld(self, model: Model) -> str | None:
        """Why this run may not use the subscription behind a model. Blocks."""
        if not model.subscription:
            return None
        if model.subscription.holder(self.tool_env.settings) != self.tool_env.principal:
            whom = "only the runs of the person who signed in"
        elif self.session_id and self.store.read_now(_has_api_caller, self.session_id):
            whom = "no caller of the OpenAI-compatible API"
        else:
            return None
        return f"By its vendor's terms, {model.name} serves {whom}. Use a model with an API key."

    def invocation(
        self, effect_id: EffectId, arguments: JsonObject, prepared: JsonObject | None = None
    ) -> Invocation:
        key = outgoing_key(self.store.uuid, effect_id)
        call = Invocation(self.tool_env, arguments, key, prepared or {}, effect_id=effect_id)
        return replace(call, as_value=True) if effect_id in self._calls_in_use else call

    @cached_property
    def _calls_in_use(self) -> set[EffectId]:
        """The fixed steps whose results a later step uses."""
        used = step_data.steps_in_use(self.contract)
        return {call_key(self.transcript_id, index + 1, 0) for index in used}


class Dispatcher(Protocol):
    """How an activity reaches other workflows. Each call is safe to make twice."""

    async def start(self, run: RunRow) -> None: ...
    async def wake(self, run: RunRow) -> None: ...
    async def post(self, run: RunRow, posting: DeliveryRequest) -> None: ...
    async def reconcile(self, schedule: ScheduleRow) -> ScheduleRow: ...
    def is_trusted(self) -> bool: ...
    def link(self, run: RunRow) -> str | None: ...


@dataclass
class WorkerContext:
    """What one worker's activities share."""

    settings: Settings
    store: Store
    dispatch: Dispatcher
    chat_tools: Sequence[Tool] = ()
    """Tools that are available only in chat sessions."""
    histories: HistoryCache = field(default_factory=HistoryCache)
    concurrency: ConcurrencyLimits = field(default_factory=ConcurrencyLimits)
    new_calls: dict[tuple[StepRef, int], ToolCall] = field(default_factory=dict)
    """The calls of replies that this worker has just stored, by step and index."""
    _run_contexts: dict[tuple[RunId, TranscriptId | None], RunContext] = field(default_factory=dict)

    def note_new_reply(self, step: StepRef, reply: Message) -> None:
        if len(self.new_calls) > _CACHE_SIZE:  # Left by calls that went to another worker.
            self.new_calls.clear()
        self.new_calls.update(((step, index), call) for index, call in enumerate(reply.calls))

    async def run_context(self, run_id: RunId, agent: TranscriptId | None = None) -> RunContext:
        def load(db: Session) -> RunContext:
            run, version = runs.with_version(db, run_id)
            for row in connections.of(db, run.principal):  # An earlier worker may have used them.
                Records(self.settings, self.store, run.principal, row.name).mask_recent(db)
            return RunContext(self, run, version, db.get(TranscriptRow, agent) if agent else None)

        context = self._run_contexts.pop((run_id, agent), None) or await self.store.read(load)
        self._run_contexts[run_id, agent] = context
        if len(self._run_contexts) > _CACHE_SIZE:
            del self._run_contexts[next(iter(self._run_contexts))]
        return context

    def known_runs(self) -> set[RunId]:
        return {run_id for run_id, _ in self._run_contexts}

    def forget(self, run_id: RunId) -> None:
        for key in [key for key in self._run_contexts if key[0] == run_id]:
            context = self._run_contexts.pop(key)
            if context.depth or not context.session_id:  # A session's next turn needs its history.
                self.histories.forget(context.transcript_id)

    async def run_context_at(self, step: StepRef) -> RunContext:
        context = await self.run_context(step.run_id)
        is_own = step.transcript_id == context.transcript_id
        return context if is_own else await self.run_context(step.run_id, step.transcript_id)


class ActivityGroup:
    """The base of a class whose public coroutines are activities."""

    def __init__(self, worker: WorkerContext) -> None:
        self.worker = worker
        self.store = worker.store
