"""Checks a contract against what is really here: tools, model, prices, secrets and targets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from perdure import channels
from perdure.agent.skills import prompt_section
from perdure.client.validation.command_checks import command_findings
from perdure.client.validation.connection_checks import connection_findings
from perdure.client.validation.provenance_checks import provenance_findings
from perdure.client.validation.sensitive_file_checks import sensitive_file_findings
from perdure.client.validation.tool_checks import tool_findings
from perdure.client.validation.web_checks import host_findings
from perdure.client.validation.workspace_checks import workspace_findings
from perdure.config.personal_accounts import why_withheld
from perdure.config.schema import Config
from perdure.config.settings import Settings
from perdure.contracts.checks import PluginCheck
from perdure.contracts.loader import ContractFile, load
from perdure.contracts.model import Contract, JudgeCheck
from perdure.contracts.rules import RuleViolation
from perdure.contracts.sources import IntegrationSource, PluginSource
from perdure.contracts.templates import references, strings
from perdure.core import key_shapes
from perdure.core.document import YamlDocument
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER, PrincipalId
from perdure.core.masking import MASK
from perdure.core.problems import Location, Problem
from perdure.providers.fallbacks import fallbacks_of
from perdure.providers.models import Model, resolve
from perdure.tools import tool_names
from perdure.tools.available_tools import AvailableTools, digest, load_available_tools
from perdure.tools.base import Tool


@dataclass(frozen=True)
class CheckedContract:
    file: ContractFile
    model: Model | None
    """None if the contract needs none, or none is set up."""
    tools: dict[str, Tool]
    """Those that the contract offers."""
    model_was_chosen: bool
    settings: Settings
    """The settings of the profile that it runs under."""
    schemas: dict[str, str]
    """The hash of each of its tools that comes from an MCP server or a plugin."""
    known_tools: AvailableTools

    @property
    def contract(self) -> Contract:
        return self.file.contract

    @property
    def warnings(self) -> list[Problem]:
        return sorted(self.file.warnings, key=lambda problem: problem.line)


def check(
    path: Path | YamlDocument,
    settings: Settings,
    *,
    model: str | None = None,
    principal: str = OWNER,
    to_run: bool,
) -> CheckedContract:
    """Raises InvalidContract with every problem at once.

    Unless it is `to_run`, a model or a secret that is not set up here is only a warning, so that a
    contract can be checked on a machine that will never run it.
    """
    preflight = _Preflight(settings, principal, model, to_run)
    file = load(path, preflight.problems, settings)
    settings, known_tools, tools = preflight.settings, preflight.known_tools, preflight.tools
    contract = known_tools.spelt_out(file.contract).model_copy(update={"profile": settings.profile})
    if (zone := settings.config().timezone) and not contract.trigger.timezone:
        trigger = contract.trigger.model_copy(update={"timezone": zone})
        contract = contract.model_copy(update={"trigger": trigger})
    called = tools | {name: known_tools.tools[name] for name in tool_names.of_sources(contract)}
    schemas = {name: digest(t, t.spec) for name, t in called.items() if name in known_tools.origins}
    file = replace(file, contract=contract)
    return CheckedContract(
        file, preflight.model, tools, model is not None, settings, schemas, known_tools
    )


@dataclass
class _Preflight:
    settings: Settings
    principal: str
    chosen_model: str | None
    to_run: bool
    model: Model | None = None
    known_tools: AvailableTools = field(default_factory=lambda: AvailableTools({}))
    tools: dict[str, Tool] = field(default_factory=dict)

    def problems(self, file: ContractFile) -> Iterator[Problem]:
        findings: Iterable[RuleViolation] = (
            *self._profile(file.contract),
            *self._skills(file),
            *self._tools(file),
            *self._workspace(file),
            *sensitive_file_findings(file, self.tools, self.settings),
            *command_findings(file.contract, file.workspace, self.settings, to_run=self.to_run),
            *host_findings(file.contract, [*self.tools, *tool_names.of_sources(file.contract)]),
            *provenance_findings(file.contract, self.tools),
            *self._model(file),
            *self._secrets(file.contract),
            *connection_findings(file.contract, self.settings, self.principal, to_run=self.to_run),
            *_targets(file, self.settings, self.to_run),
            *self._plugins(file),
        )
        seen: list[Problem] = []
        for finding in findings:
            problem = file.problem(finding.location, finding.cause, finding.fix)
            if problem in seen:
                continue  # A YAML alias has the position of its anchor.
            seen.append(problem)
            if finding.is_warning:
                file.warnings.append(problem)
            else:
                yield problem

    def _profile(self, contract: Contract) -> Iterator[RuleViolation]:
        """Switches to the profile that the contract names, if it names one."""
        if contract.profile in (DEFAULT_PROFILE, self.settings.profile):
            return
        if self.settings.profile != DEFAULT_PROFILE:
            cause = f"This runs under `{contract.profile}`, not under `{self.settings.profile}`."
            yield RuleViolation(("profile",), cause, "Leave out --profile.")
            return
        try:
            (named := self.settings.for_profile(contract.profile)).require_profile()
            self.settings = named
        except UsageError as error:
            yield RuleViolation(("profile",), error.cause, error.fix)

    def _skills(self, file: ContractFile) -> Iterator[RuleViolation]:
        for index, name in enumerate(file.contract.skills):
            if problem := prompt_section.problem(
                self.settings, self.principal, file.workspace, name
            ):
                yield RuleViolation(("skills", index), problem)

    def _tools(self, file: ContractFile) -> Iterator[RuleViolation]:
        try:
            self.known_tools = known_tools = load_available_tools(
                self.settings,
                file.workspace,
                file.contract,
                file.path.parent,
                fresh=self.to_run,
                principal=PrincipalId(self.principal),
            )
        except tool_names.BadTool as error:
            yield RuleViolation(error.location, error.cause, error.fix)
            return
        offered = known_tools.expand(*tool_names.offered(file.contract))
        self.tools = {
            name: known_tools.tools[name] for name in offered if name in known_tools.tools
        }
        yield from tool_findings(file.contract, known_tools, self.settings, to_run=self.to_run)

    def _workspace(self, file: ContractFile) -> Iterator[RuleViolation]:
        runs_commands = any(tool.traits.runs_model_code for tool in self.tools.values())
        return workspace_findings(file, runs_commands, self.settings, to_run=self.to_run)

    def _model(self, file: ContractFile) -> Iterator[RuleViolation]:
        contract = file.contract
        if contract.steps and not any(isinstance(c, JudgeCheck) for c in contract.verifier):
            return
        name = self.chosen_model or contract.model
        folder = None if self.chosen_model or not contract.model else file.path.parent
        try:
            self.model = model = resolve(name, self.settings, folder)
        except UsageError as error:
            if self.chosen_model:
                raise
            yield RuleViolation(("model",), error.cause, error.fix, not (name or self.to_run))
            return
        caps = list(_dollar_caps(contract, self.settings.config()))
        for location in () if model.priced else caps:
            cause = f"The price of {model.name} is not known, so a cap in dollars could not hold."
            yield RuleViolation(location, cause, f"{model.price_fix} Or cap `tokens` instead.")
        fallbacks = list(fallbacks_of(model, self.settings, needs_price=bool(caps)))
        plans = (each.subscription for each in (model, *(f.model for f in fallbacks)) if each)
        if (plan := next(filter(None, plans), None)) and (caps or contract.budget.tokens):
            yield RuleViolation(("budget",), plan.budget_note, is_warning=True)
        for each in fallbacks:
            if each.problem:
                cause = f"The fallback {each.name} will be skipped."
                yield RuleViolation(("model",), cause, each.problem, is_warning=True)
        if missing := model.missing_credentials(self.settings):
            can_start = any(not each.problem for each in fallbacks)
            yield RuleViolation(("model",), missing, is_warning=can_start or not self.to_run)

    def _plugins(self, file: ContractFile) -> Iterator[RuleViolation]:
        for index, source in enumerate(file.contract.sources):
            if isinstance(source, PluginSource):
                from perdure.sources import plugin

                try:
                    plugin.find(source, self.settings, file.workspace)
                except UsageError as error:
                    yield RuleViolation(("sources", index, "plugin"), error.cause, error.fix)
            elif isinstance(source, IntegrationSource):
                from perdure.sources import registered

                try:
                    registered.require(source, self.settings, self.principal)
                except UsageError as error:
                    is_warning = not (self.to_run and source.required)
                    yield RuleViolation(("sources", index), error.cause, error.fix, is_warning)
        for index, check in enumerate(file.contract.verifier):
            if isinstance(check, PluginCheck):
                from perdure.verifiers.plugin import find

                try:
                    find(check, self.settings, file.workspace)
                except UsageError as error:
                    yield RuleViolation(("verifier", index, "plugin"), error.cause, error.fix)

    def _secrets(self, contract: Contract) -> Iterator[RuleViolation]:
        masker = self.settings.masker(contract.secret_names)
        for name in contract.secret_names:
            if cause := why_withheld(self.settings, self.principal, name):
                where = next(at for at, text in strings(contract.dump()) if name in text)
                yield RuleViolation(where, cause, "Use a secret of your own.")
        for location, text in strings(contract.dump()):
            for name in {found.name for found in references(text) if found.namespace == "secret"}:
                if not self.settings.get(name):
                    fix = f"Export it, or store it with `perdure config set {name}`."
                    yield RuleViolation(
                        location, f"The secret {name} is not set.", fix, not self.to_run
                    )
            for name in set(MASK.findall(masker.text(text))) - set(MASK.findall(text)):
                cause = f"This holds the value of the secret {name}, which is never stored."
                fix = f"Write `{{secret.{name}}}` in a call, a URL, a header or a command."
                if name in key_shapes.NAMES:
                    cause = (
                        f"This holds a key ({name}). It is masked wherever a model would see it."
                    )
                    fix = (
                        "Store it with `perdure config set NAME`, and write `{secret.NAME}` in a "
                        "call, a URL, a header or a command."
                    )
                yield RuleViolation(location, cause, fix, is_warning=True)


def _dollar_caps(contract: Contract, config: Config) -> Iterator[Location]:
    if contract.budget.usd is not None:
        yield "budget", "usd"
    for period in ("per_day", "per_month"):
        caps = getattr(contract.budget, period), getattr(config.budget, period)
        if any(cap and cap.usd is not None for cap in caps):
            yield "budget", period


def _targets(file: ContractFile, settings: Settings, to_run: bool) -> Iterator[RuleViolation]:
    can_wait = not (to_run and file.contract.enabled)
    for index, target in enumerate(file.contract.consumer.deliver):
        try:
            channels.check_target(target, settings, file.workspace)
        except UsageError as error:
            yield RuleViolation(("consumer", "deliver", index), error.cause, error.fix)
            continue
        try:
            channels.require_set_up(target, settings)
        except UsageError as error:
            yield RuleViolation(("consumer", "deliver", index), error.cause, error.fix, can_wait)
