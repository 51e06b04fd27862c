"""Checks a draft, runs it for its proof, and applies exactly the plan that a person has seen."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlmodel import Session

from perdure.client.base import BaseClient, Resource, once_stored
from perdure.client.jobs import contract_file, description
from perdure.client.jobs.contract_file import ChangedOnDisk
from perdure.client.jobs.description import Earlier, Topic
from perdure.client.jobs.drafts import Drafts, JobDraft
from perdure.client.jobs.health import applied_job
from perdure.client.runs import submission
from perdure.client.runs.resource import Runs
from perdure.client.schedules import apply_checks
from perdure.client.schedules.apply import ContractApplier, ContractChange
from perdure.client.schedules.apply_checks import NotApplicable
from perdure.client.validation.preflight import CheckedContract
from perdure.config.settings import Settings
from perdure.contracts.loader import load
from perdure.contracts.model import Contract
from perdure.contracts.params import parse_inputs
from perdure.core import disk
from perdure.core.document import YamlDocument, parse_document
from perdure.core.errors import UsageError
from perdure.core.ids import derived_id
from perdure.core.problems import InvalidFile
from perdure.core.text import LARGEST_FILE
from perdure.providers.models import SCRIPTED
from perdure.store.tables import ContractVersionRow


class MustLoad(UsageError):
    """The draft can be checked only by running or reading other files, which needs a yes."""

    def __init__(self, files: list[Path], consent: str) -> None:
        super().__init__("To check this contract, Perdure must load the files that it names.")
        self.files, self.consent = files, consent


class PlanChanged(UsageError):
    def __init__(self) -> None:
        cause = "The plan has changed since you saw it, so nothing was done."
        super().__init__(cause, "Read it again.")


@dataclass(frozen=True)
class Plan:
    checked: CheckedContract
    change: ContractChange
    topics: list[Topic]
    differences: list[str]
    advice: list[str]
    """The warnings that belong to no line."""
    seen: str
    """Identifies all that applying it would do."""

    @property
    def proves_with_dry_run(self) -> bool:
        """A job that is to happen once, or on an event, must not happen for its proof."""
        return self.checked.contract.trigger.kind in ("at", "after", "webhook")


class Plans(Resource):
    """Each method raises InvalidFile, MustLoad or ChangedOnDisk if the draft has no plan."""

    def __init__(self, client: BaseClient) -> None:
        super().__init__(client)
        self._drafts = Drafts(client)

    async def of(self, draft: JobDraft) -> Plan:
        """Runs nothing of the draft, and changes nothing."""
        _unchanged(draft)
        client, earlier = await self.store.read(self._client_and_earlier, draft)
        try:
            checked = await asyncio.to_thread(_check, draft, client.settings, self.principal)
            result = await ContractApplier(client).carry_out([checked], [], False, for_real=False)
        except NotApplicable as error:
            raise InvalidFile(error.problems) from None
        [change], masker = result.changes, checked.settings.masker(checked.contract.secret_names)
        return Plan(
            checked,
            change,
            topics=await asyncio.to_thread(description.topics, checked, earlier),
            differences=[masker.text(each) for each in change.differences],
            advice=result.warnings[len(checked.warnings) :],
            seen=await asyncio.to_thread(_identify, draft, checked, change),
        )

    async def prove(self, draft: JobDraft, seen: str, key: str) -> None:
        """Starts a run of the draft. Its file and the applied job stay as they are."""
        plan = await self._as_seen(draft, seen)
        checked = plan.checked
        run = await Runs(self.client.acting_as(self.principal, checked.settings.profile)).start(
            checked,
            parse_inputs(checked.contract.inputs, []),
            dry_run=plan.proves_with_dry_run,
            key=f"proof/{seen}/{key}",
        )
        if self._drafts.find(draft.name) == draft:
            self._drafts.keep(draft.model_copy(update={"run": run.id}))

    async def apply(self, draft: JobDraft, seen: str, *, unproven: bool) -> None:
        """Saves the file and applies it, or does neither."""
        plan, old = await self._as_seen(draft, seen), _unchanged(draft)
        if plan.change.proofs_needed and not unproven:
            raise UsageError("It needs a successful run before it is scheduled.", "Run it first.")
        new, is_written = contract_file.edited(old, draft.text), False

        def save_file(changes: list[ContractChange]) -> None:
            nonlocal is_written
            if _identify(draft, plan.checked, changes[0]) != seen:
                raise PlanChanged
            contract_file.replace(draft.file, old, new)
            is_written = True

        applier = ContractApplier((await self.store.read(self._client_and_earlier, draft))[0])
        try:
            await applier.carry_out(
                [plan.checked], [], unproven, for_real=True, before_commit=save_file
            )
        except Exception:
            if is_written:
                with suppress(ChangedOnDisk):
                    contract_file.replace(draft.file, new, old)
            raise
        if self._drafts.find(draft.name) == draft:
            self._drafts.discard(draft.name)
        with once_stored("The job"):
            await applier.tell_temporal()

    async def _as_seen(self, draft: JobDraft, seen: str) -> Plan:
        if (plan := await self.of(draft)).seen != seen:
            raise PlanChanged
        return plan

    def _client_and_earlier(
        self, db: Session, draft: JobDraft
    ) -> tuple[BaseClient, Earlier | None]:
        """A job keeps the PATH that it was applied with, which the gateway's may lack parts of."""
        client = self.client.acting_as(self.principal, draft.profile)
        if (job := applied_job(db, self.principal, draft.name)) is None:
            return client, None
        if job.search_path:
            environ = {**self.settings.environ, "PATH": job.search_path}
            client.settings = Settings(environ, draft.profile)
        version = db.get_one(ContractVersionRow, job.version_id)
        contract = Contract.model_validate(version.body)
        return client, Earlier(contract, Path(version.workspace), job.model)


def _unchanged(draft: JobDraft) -> bytes | None:
    if contract_file.digest(data := contract_file.stored(draft.file)) != draft.base:
        raise ChangedOnDisk(draft.file)
    return data


def _check(draft: JobDraft, settings: Settings, principal: str) -> CheckedContract:
    document = parse_document(draft.text, draft.file)
    if _loads_files(document):
        contract = load(document, settings=settings).contract
        _require_consent(draft, contract)
    [checked] = apply_checks.check_each([document], settings, principal, strict=True)
    if checked.contract.name != draft.name:
        cause = f"This job is named `{draft.name}`, and its runs and state go by that name."
        raise InvalidFile([checked.file.problem(("name",), cause, f"Write `name: {draft.name}`.")])
    return checked


def _loads_files(document: YamlDocument) -> bool:
    """A full check runs the `python` files, and quotes a scripted model's file in its errors."""
    fields = document.data()
    return isinstance(fields, dict) and bool(
        fields.get("python") or SCRIPTED in str(fields.get("model")).lower()
    )


def _require_consent(draft: JobDraft, contract: Contract) -> None:
    provider, _, script = (contract.model or "").partition("/")
    names = [*contract.python, *[script.strip()] * (provider.strip().lower() == SCRIPTED)]
    files = [draft.file.parent / Path(os.path.expanduser(name)) for name in names]  # noqa: PTH111
    contents = (contract_file.digest(disk.peek(disk.real(file), LARGEST_FILE)) for file in files)
    if files and (consent := derived_id(draft.text, *contents)) != draft.may_load:
        raise MustLoad(files, consent)


def _identify(draft: JobDraft, checked: CheckedContract, change: ContractChange) -> str:
    version = submission.version_of(checked)
    return derived_id(
        *(draft.text, draft.base, version.id, checked.model and checked.model.name),
        *(sorted(submission.variables_of(checked, version).items()), change.action),
        *(change.differences, change.paused, change.worst_monthly_usd),
    )
