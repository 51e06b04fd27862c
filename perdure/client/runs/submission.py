"""Turns a checked contract into a run: first a row, then a workflow."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlmodel import Session

from perdure.activities.run import fork
from perdure.client.base import BaseClient, once_stored
from perdure.client.schedules.webhooks import WebhookDelivery, fit_to_store
from perdure.client.validation.preflight import CheckedContract
from perdure.config import host_name, run_variables
from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.contracts.placeholders import namespaces
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId, VersionId, derived_id, random_id, short
from perdure.core.masking import MASK
from perdure.core.messages import JsonObject
from perdure.core.problems import Location
from perdure.policy import grants
from perdure.providers.models import Model, resolve, summariser
from perdure.store import runs
from perdure.store.tables import ContractVersionRow, RunRow, ScheduleRow
from perdure.store.tables.arrivals import WebhookDeliveryRow
from perdure.tools import tool_names
from perdure.tools.workspace import pins

_TIMING = ("enabled", "trigger", "stop")
_UNSTATED = {"model_calls": 50, "time": "30m"}
"""How a cap that is not stated is hashed. To change these would void every stored proof."""


async def submit(
    client: BaseClient,
    checked: CheckedContract,
    inputs: JsonObject,
    *,
    dry_run: bool,
    key: str | None = None,
    trigger: WebhookDelivery | None = None,
    **origin: Any,
) -> RunRow:
    """`origin` is the columns that say what started it, if that was not a person's `run`."""
    contract, settings = checked.contract, checked.settings
    version = version_of(checked)
    run = RunRow(
        id=await client.store.read(runs.id_for, client.principal, "started", key or random_id()),
        principal=client.principal,
        profile=settings.profile,
        contract=origin.pop("contract", contract.name),
        version_id=version.id,
        inputs=settings.masker(contract.secret_names).data(inputs),
        dry_run=dry_run,
        **environment_columns(checked, version),
        **origin,
    )
    dispatch = await client.dispatch()
    await client.share(run_variables.to_share(run.variables, settings))
    trigger = trigger and fit_to_store(trigger, contract, settings)
    run = await client.store.write(_create, run, version, checked, trigger)
    with once_stored(f"Run {short(run.id)}"):
        await dispatch.start(run)
    return run


def environment_columns(checked: CheckedContract, version: ContractVersionRow) -> JsonObject:
    """The columns of a run that come from the model and the shell that it is started with."""
    return {
        "model": checked.model.name if checked.model else None,
        "model_was_chosen": checked.model_was_chosen,
        "variables": variables_of(checked, version),
        "search_path": checked.settings.environ.get("PATH"),
    }


def for_batch(checked: CheckedContract) -> CheckedContract:
    """The contract without trigger rules or delivery targets, for a batch or a rollout."""
    contract = checked.contract
    consumer = contract.consumer.model_copy(update={"deliver": ()})
    trigger = type(contract.trigger)(timezone=contract.trigger.timezone)
    contract = contract.model_copy(update={"consumer": consumer, "trigger": trigger})
    return replace(checked, file=replace(checked.file, contract=contract))


def version_of(checked: CheckedContract) -> ContractVersionRow:
    path, workspace = checked.file.path, checked.file.workspace
    body = _without_secrets(checked.contract, checked.settings)
    hashes = pins.pins_for(checked.contract, path.parent, workspace)
    behaviour = behaviour_hash(body, str(workspace), hashes, checked.schemas)
    host = host_name.own(checked.settings)
    is_stated = checked.contract.budget.states_default_retries
    key = [behaviour, host, path, json.dumps(body, sort_keys=True), *["retries"] * is_stated]
    return ContractVersionRow(
        id=VersionId(derived_id(*key)),
        path=str(path),
        workspace=str(workspace),
        host=host,
        body=body,
        pins=hashes,
        schemas=checked.schemas,
        behaviour=behaviour,
        retries_stated=is_stated,
    )


def behaviour_hash(
    body: JsonObject, workspace: str, scripts: Mapping[str, str], schemas: Mapping[str, str]
) -> str:
    """The hash of all that affects what a run does. Proofs are stored under it."""
    behaviour = {key: section for key, section in body.items() if key not in _TIMING}
    unstated = {cap: value for cap, value in _UNSTATED.items() if body["budget"].get(cap) is None}
    behaviour["budget"] = body["budget"] | unstated
    return derived_id(json.dumps([behaviour, workspace, scripts, schemas], sort_keys=True))


def variables_of(checked: CheckedContract, version: ContractVersionRow) -> dict[str, str | None]:
    secrets = Contract.model_validate(version.body).secret_names
    return pinned(checked.model, secrets, checked.settings)


def pinned(
    model: Model | None, secrets: Iterable[str], settings: Settings
) -> dict[str, str | None]:
    """What a run needs of the exported variables: for each model it may call, and its secrets."""
    names = [name for each in callable_models(model, settings) for name in each.variables]
    return run_variables.pin([*names, "PERDURE_CONTEXT_WINDOW"], secrets, settings)


def credentials_of(checked: CheckedContract) -> list[str]:
    models = callable_models(checked.model, checked.settings)
    keys = (name for model in models for name in model.variables if run_variables.is_key(name))
    return [*keys, *checked.contract.secret_names]


def callable_models(model: Model | None, settings: Settings) -> Iterator[Model]:
    if model is None:
        return
    yield model
    config = settings.config()
    helpers = summariser(config), config.auxiliary_model, config.vision_model
    for name in filter(None, [*model.fallbacks, *helpers]):
        with suppress(UsageError):  # The run does without it.
            yield resolve(name, settings, settings.profile_folder)


def _without_secrets(contract: Contract, settings: Settings) -> JsonObject:
    """A secret that was pasted into a call becomes its placeholder. Elsewhere it is masked."""
    masker = settings.masker(contract.secret_names)

    def cleaned(value: Any, location: Location) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(item, (*location, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item, (*location, index)) for index, item in enumerate(value)]
        if "secret" not in namespaces(location):
            return masker.data(value)
        # A key that no variable holds has no placeholder, and the call would fail without it.
        masked = masker.known_only.data(value)
        return value if masked == value else MASK.sub(r"{secret.\1}", masked)

    return {key: cleaned(section, (key,)) for key, section in contract.dump().items()}


def grant_tools(db: Session, principal: PrincipalId, checked: CheckedContract) -> None:
    names = [*dict.fromkeys([*checked.tools, *tool_names.of_sources(checked.contract)])]
    sets = checked.known_tools.sets_with(names)
    grants.grant_new_tools(db, principal, checked.contract.name, names, sets)


def _create(
    db: Session,
    run: RunRow,
    version: ContractVersionRow,
    checked: CheckedContract,
    trigger: WebhookDelivery | None,
) -> RunRow:
    if not (run.dry_run or run.cause.is_trial) and checked.contract.carries_over:
        _require_own_name(db, run, version)
    grant_tools(db, run.principal, checked)
    run = runs.create(db, run, version)
    if trigger:
        db.flush()
        db.merge(WebhookDeliveryRow(run_id=run.id, **vars(trigger)))
    if run.forked_from:
        db.flush()
        fork.copy_sources(db, run.forked_from, run)
        if delivery := db.get(WebhookDeliveryRow, run.forked_from):
            db.merge(WebhookDeliveryRow.model_validate(delivery, update={"run_id": run.id}))
    return run


def _require_own_name(db: Session, run: RunRow, version: ContractVersionRow) -> None:
    schedule = db.get(ScheduleRow, (run.principal, run.contract))
    applied = db.get_one(ContractVersionRow, schedule.version_id).path if schedule else version.path
    if schedule and not schedule.deleted and applied != version.path and Path(applied).exists():
        raise UsageError(
            f"`{run.contract}` is applied from {applied}, and this run would change its state.",
            "Give this contract another `name`, or add --dry-run.",
        )
