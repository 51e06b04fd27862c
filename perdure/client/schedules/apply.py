"""`apply`: makes the applied contracts match their files. It changes all of them, or none."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Literal

from sqlmodel import Session

from perdure import channels, service
from perdure.client.base import Resource
from perdure.client.models import deprecations
from perdure.client.runs import submission
from perdure.client.schedules import apply_checks, forecast, proofs, webhooks
from perdure.client.validation.preflight import CheckedContract
from perdure.config import run_variables
from perdure.contracts.model import Contract
from perdure.contracts.slots import Timetable
from perdure.core.clock import now
from perdure.core.ids import DEFAULT_PROFILE
from perdure.providers.models import Model
from perdure.schedules import slots
from perdure.store import runs, schedules
from perdure.store.tables import ContractVersionRow, ScheduleRow

_STARTS_SHOWN = 3
_WHEN = ("cron", "every", "at", "timezone")
_DISABLED = "Its contract says `enabled: false`."


@dataclass(frozen=True)
class ContractChange:
    contract: str
    file: str
    action: Literal["create", "update", "unchanged", "remove"]
    differences: list[str] = field(default_factory=list)
    paused: bool = False
    next: list[datetime] = field(default_factory=list)
    proofs_needed: int = 0
    """How many more runs by hand must succeed before it can be scheduled."""
    worst_monthly_usd: float | None = 0
    """None if nothing bounds it."""
    webhook: webhooks.WebhookAddress | None = None
    connections: tuple[str, ...] = ()
    """The sign-ins that its placeholders use."""


@dataclass(frozen=True)
class ApplyResult:
    changes: list[ContractChange]
    warnings: list[str]


@dataclass(frozen=True)
class _Wanted:
    checked: CheckedContract
    version: ContractVersionRow
    schedule: ScheduleRow
    """The schedule's row as it would be if the contract were new."""


class ContractApplier(Resource):
    async def plan(self, paths: Sequence[Path], *, prune: bool, unproven: bool) -> ApplyResult:
        """Starts nothing and changes nothing."""
        return await self.carry_out(*self._load(paths, prune, unproven), unproven, for_real=False)

    async def apply(self, paths: Sequence[Path], *, prune: bool, unproven: bool) -> ApplyResult:
        applied = await self.carry_out(*self._load(paths, prune, unproven), unproven, for_real=True)
        await self.tell_temporal()
        return applied

    async def tell_temporal(self) -> None:
        # The stored rows are authoritative. If this is interrupted, the janitor updates Temporal.
        dispatch = await self.client.dispatch()
        for schedule in await self.store.read(schedules.unsynced, self.principal):
            await dispatch.reconcile(schedule)

    def _load(
        self, paths: Sequence[Path], prune: bool, unproven: bool
    ) -> tuple[list[CheckedContract], list[Path]]:
        files = apply_checks.load_all(
            paths, self.settings, self.principal, may_be_empty=prune, strict=not unproven
        )
        return files, [path.resolve() for path in paths if prune and path.is_dir()]

    async def carry_out(
        self,
        files: list[CheckedContract],
        folders: list[Path],
        unproven: bool,
        *,
        for_real: bool,
        before_commit: Callable[[list[ContractChange]], None] = lambda _: None,
    ) -> ApplyResult:
        """Changes only the store, and prunes `folders`. `before_commit` may raise to cancel it."""
        wanted = [self._wanted(checked) for checked in files]

        def change(db: Session, *, keep: bool) -> list[ContractChange]:
            gone = apply_checks.check_together(
                db, self.principal, self.settings.profile, files, folders
            )
            for name in sorted([each.contract for each in (*gone, *(w.schedule for w in wanted))]):
                schedules.lock(db, self.principal, name)  # In one order, so two cannot deadlock.
            changes = [self._put(db, each, unproven) for each in wanted]
            changes += [_remove(db, schedule) for schedule in gone]
            if for_real:
                apply_checks.require_proofs({c.file: c.proofs_needed for c in changes})
            if keep:
                before_commit(changes)
            else:
                db.rollback()
            return changes

        changes = await self.store.write(change, keep=False)
        warnings = [str(warning) for checked in files for warning in checked.warnings]
        warnings += self._advice(files) + await _shutdown_warnings(files)
        if for_real:
            await self._prepare_the_service(wanted)
            changes = await self.store.write(change, keep=True)
        return ApplyResult(changes, warnings)

    def _wanted(self, checked: CheckedContract) -> _Wanted:
        contract = checked.contract
        if contract.trigger.kind != "manual":
            # Stored, so that the schedule does not move with the machine.
            trigger = contract.trigger.model_copy(update={"timezone": contract.trigger.zone_name})
            contract = contract.model_copy(update={"trigger": trigger})
            checked = replace(checked, file=replace(checked.file, contract=contract))
        version = submission.version_of(checked)
        schedule = ScheduleRow(
            principal=self.principal,
            contract=contract.name,
            profile=checked.settings.profile,
            version_id=version.id,
            model=checked.model.name if checked.model else None,
            variables=submission.variables_of(checked, version),
            search_path=self.settings.environ.get("PATH"),
            after=contract.trigger.after,
            anchor=now().replace(microsecond=0),
        )
        return _Wanted(checked, version, schedule)

    async def _prepare_the_service(self, wanted: list[_Wanted]) -> None:
        dispatch = await self.client.dispatch()
        for schedule in await self.store.read(schedules.applied, self.principal):
            await dispatch.reconcile(schedule)  # So that a pause from the Web UI is kept.
        for each in wanted:
            shared = run_variables.to_share(each.schedule.variables, self.settings)
            await self.client.share(shared)
            if any(
                target.startswith("webhook:") for target in each.checked.contract.consumer.deliver
            ):
                channels.ensure_webhook_secret(each.checked.settings)
            if hook := each.checked.contract.trigger.webhook:
                name = hook.secret_name(self.principal, each.schedule.contract)
                channels.ensure_webhook_secret(each.checked.settings, name)

    def _put(self, db: Session, wanted: _Wanted, unproven: bool) -> ContractChange:
        contract, version, new = wanted.checked.contract, wanted.version, wanted.schedule
        known = schedules.lock(db, self.principal, contract.name)
        old = (
            db.get_one(ContractVersionRow, known.version_id)
            if known and not known.deleted
            else None
        )
        differences = _differences(known, old, new, version) if known and old else []
        submission.grant_tools(db, self.principal, wanted.checked)
        runs.keep_version(db, version)

        is_alike = bool(known and old and proofs.is_same_job(old, known.model, version, new.model))
        was_timed = bool(old and Contract.model_validate(old.body).trigger.kind != "manual")
        proven = unproven or bool(is_alike and known and known.proven and was_timed)
        needed = 0 if proven else proofs.needed(db, new, version, contract)
        schedule = known or new.model_validate(new)
        if differences or not old:
            _update(db, schedule, new, old, contract, is_alike)
        schedule.proven = not needed

        starts = (
            () if schedule.paused else Timetable(contract.trigger, schedule.anchor).after(now())
        )
        return ContractChange(
            contract=contract.name,
            file=version.path,
            action="create" if not old else "update" if differences else "unchanged",
            differences=differences,
            paused=bool(schedule.paused),
            next=[contract.trigger.localize(start) for start in islice(starts, _STARTS_SHOWN)],
            proofs_needed=needed if contract.enabled else 0,
            worst_monthly_usd=forecast.worst_month(
                wanted.checked, wanted.checked.settings.config()
            ),
            webhook=webhooks.address_of(contract, self.principal, self.settings),
            connections=contract.connection_names,
        )

    def _advice(self, files: list[CheckedContract]) -> list[str]:
        started = [checked for checked in files if checked.contract.trigger.kind != "manual"]
        unstored = {
            name
            for checked in started
            for name in submission.credentials_of(checked)
            if name not in checked.settings.dotenv()
        }
        advice = [
            f"{name} is only exported, and the service forgets it when it stops. "
            f"Keep it with `perdure config set {name}`."
            for name in sorted(unstored)
            if self.settings.environ.get(name)
        ]
        has_hooks = any(checked.contract.trigger.webhook for checked in files)
        if has_hooks and not self.settings.for_profile(DEFAULT_PROFILE).config().serve.port:
            advice.append(
                "Webhooks arrive only while `perdure serve` runs. For the background service to "
                "take them: perdure config set serve.port 8420"
            )
        if started and not service.starts_at_login(self.settings):
            advice.append(
                "Nothing will start the service after a restart, and schedules run only while it "
                "is up. `perdure up --at-login` sees to that."
            )
        return advice


async def _shutdown_warnings(files: list[CheckedContract]) -> list[str]:
    profiles = {checked.settings.profile: checked.settings for checked in files}
    models: dict[str, list[Model]] = {name: [] for name in profiles}
    for checked in files:
        within_reach = submission.callable_models(checked.model, checked.settings)
        models[checked.settings.profile] += within_reach
    asking = (deprecations.notices(models[name], settings) for name, settings in profiles.items())
    found = (notice for notices in await asyncio.gather(*asking) for notice in notices)
    return list(dict.fromkeys(f"{notice.text} {notice.fix}" for notice in found))


def _update(
    db: Session,
    schedule: ScheduleRow,
    new: ScheduleRow,
    old: ContractVersionRow | None,
    contract: Contract,
    is_alike: bool,
) -> None:
    before = Contract.model_validate(old.body) if old else None
    for name in ("profile", "version_id", "model", "variables", "search_path", "after"):
        setattr(schedule, name, getattr(new, name))
    db.add(schedule)
    is_retimed = not before or any(
        getattr(before.trigger, name) != getattr(contract.trigger, name) for name in _WHEN
    )
    if is_retimed:
        schedule.anchor = new.anchor
        slots.Slots(db, schedule).look_ahead_from(now())
    if not is_alike:
        schedule.applied_at = now()
        slots.forget_failures(db, schedule)
    # A pause by a person or a stop rule stands, unless `enabled` itself has changed.
    if not before or before.enabled != contract.enabled:
        slots.resume(db, schedule)
        # Only a person's `resume` overrules `stop.at`.
        schedule.applied_at, schedule.resumed_at = now(), None
        if not contract.enabled:
            slots.pause(schedule, _DISABLED)
    schedule.deleted = False
    schedule.revision += 1


def _remove(db: Session, schedule: ScheduleRow) -> ContractChange:
    slots.delete(schedules.lock(db, schedule.principal, schedule.contract) or schedule)
    return ContractChange(
        schedule.contract, db.get_one(ContractVersionRow, schedule.version_id).path, "remove"
    )


def _differences(
    known: ScheduleRow, old: ContractVersionRow, new: ScheduleRow, version: ContractVersionRow
) -> list[str]:
    def facts(schedule: ScheduleRow, of: ContractVersionRow) -> dict[str, object]:
        return of.body | {
            "model": schedule.model,
            "file": of.path,
            "workspace": of.workspace,
            "host": of.host,
            "budget.retries is stated": of.limits_retries,
            "PATH": schedule.search_path,
            "script": {path: digest[:10] for path, digest in of.pins.items()},
            "schema": {name: digest[:10] for name, digest in of.schemas.items()},
            "variable": {name: value for name, value in schedule.variables.items() if value},
        }

    return list(forecast.differences(facts(known, old), facts(new, version)))
