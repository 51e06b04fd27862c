"""Gives each job a name and a file. A file that is there is never replaced."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perdure.client.validation import validate
from perdure.contracts.loader import InvalidContract, load
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE, derived_id
from perdure.core.messages import JsonObject
from perdure.core.text import read_text
from perdure.extras.hermes_import.contract import HEADER, JobContract, JobResources
from perdure.extras.hermes_import.profile_import import ProfileImport, numbered, slug
from perdure.extras.hermes_import.report import ImportedJob
from perdure.extras.hermes_import.source import mapping, word
from perdure.registry.built_in import built_in
from perdure.store import schedules

FILE = "cron/jobs.json"

_HEADER_LINE = re.compile(rf"^# {HEADER} (\S+)\.$", re.MULTILINE)
_JOB_START = re.compile(r'\{\s*"id"\s*:')


@dataclass
class ExistingContracts:
    """The contracts that exist already. A principal's names must be unique across profiles."""

    names: set[str] = field(default_factory=set)
    imported: dict[tuple[str, str], tuple[str, Path]] = field(default_factory=dict)
    """The name and file of each, by its profile and job. The owner may have renamed both."""

    @classmethod
    def of(cls, migration: ProfileImport) -> "ExistingContracts":
        existing, to = cls(), migration.report.to
        for file in validate.contracts_in(to):
            name, profile = file.stem, str(migration.settings.profile)
            with suppress(InvalidContract):
                contract = load(file).contract
                name, profile = contract.name, contract.profile
            existing.names.add(name)
            with suppress(UsageError):
                if header := _HEADER_LINE.search(read_text(file)):
                    existing.imported[profile, header[1]] = name, file
        if not migration.is_plan:
            # `apply` would put an imported contract in the place of another that has its name.
            applied = migration.client.store.read_now(schedules.applied, migration.client.principal)
            existing.names |= {each.contract for each in applied}
        return existing


def migrate(migration: ProfileImport, resources: JobResources, existing: ExistingContracts) -> None:
    jobs: dict[str, JsonObject] = {}
    with migration.trying(FILE):
        jobs = _read(migration)
    places = {
        job_id: _name_and_file(migration, existing, job_id, job) for job_id, job in jobs.items()
    }
    resources.contracts.update({job_id: name for job_id, (name, _) in places.items()})
    # A first round finds the jobs that get no contract, so that no other takes context from one.
    sound: set[str] = set()
    for job_id, job in jobs.items():
        with migration.trying(f"job {word(job.get('name')) or job_id}"):
            JobContract(migration, resources, job, job_id, resources.contracts[job_id])
            sound.add(job_id)
    for job_id in jobs.keys() - sound:
        del resources.contracts[job_id]
    for job_id, name in resources.contracts.items():
        with migration.trying(f"job {name}"):
            _write(
                migration,
                JobContract(migration, resources, jobs[job_id], job_id, name),
                job_id,
                *places[job_id],
            )


def _read(migration: ProfileImport) -> dict[str, JsonObject]:
    """The jobs in Hermes's file, by id."""
    jobs: dict[str, JsonObject] = {}
    for position, job in enumerate(_entries(migration, migration.source.text(FILE)), 1):
        if not isinstance(job, dict):
            migration.gap(f"job number {position}", "It is not a mapping of keys to values.")
            continue
        job = migration.masker.data(job)
        stated = word(job.get("id"))
        if not re.fullmatch(r"[\w-]{1,40}", stated, re.ASCII):
            stated = derived_id(stated, job.get("name"), job.get("created_at"))
        jobs[next(each for each in numbered(stated) if each not in jobs)] = job
    return jobs


def _entries(migration: ProfileImport, text: str) -> list[Any]:
    """The file's job entries. If it is not valid JSON, those that can still be read whole."""
    decoder, found = json.JSONDecoder(strict=False), []
    try:
        whole = decoder.decode(text.strip() or "[]")
    except json.JSONDecodeError as error:
        for start in _JOB_START.finditer(text):
            with suppress(json.JSONDecodeError):
                found.append(decoder.raw_decode(text, start.start())[0])
        why = f"Line {error.lineno} is not JSON. Only the {len(found)} whole jobs were read."
        migration.gap(FILE, why)
        return found
    listed = whole if isinstance(whole, list) else mapping(whole).get("jobs")
    if not isinstance(listed, list):
        raise UsageError("It has no list of `jobs`.")
    return listed


def _name_and_file(
    migration: ProfileImport, existing: ExistingContracts, job_id: str, job: JsonObject
) -> tuple[str, Path]:
    profile = migration.settings.profile
    if known := existing.imported.get((profile, job_id)):
        return known
    own = slug(word(job.get("name"))) or f"job-{slug(job_id)[:12]}"
    wanted = slug(own if profile == DEFAULT_PROFILE else f"{profile[:20]}-{own}")
    for name in numbered(wanted):
        file = migration.folder / f"{name}.yaml"
        is_free = name not in existing.names and not os.path.lexists(file)
        if is_free or migration.was_imported("job", job_id, file):
            break
    existing.names.add(name)
    return name, file


def _write(
    migration: ProfileImport, draft: JobContract, job_id: str, name: str, file: Path
) -> None:
    if is_new := not os.path.lexists(file):
        migration.create(file, draft.text.encode())
    elif read_text(file) != draft.text:
        why = f"{file} differs from what would be written now, and was kept."
        migration.gap(f"job {name}", f"{why} To start afresh, delete it and import again.")
    migration.remember("job", job_id, file)
    timing, profile = draft.timing, migration.settings.profile
    migration.report.jobs.append(
        ImportedJob(name, profile, job_id, file, str(timing), not timing.off, is_new)
    )
    for why in draft.gaps:
        migration.gap(f"job {name}", why)
    for target in draft.targets:
        service = built_in("chat")[target.partition(":")[0]]
        try:
            service.require(migration.settings)
        except UsageError:
            why = f"`apply` refuses it until {service.name} is set up, or taken out of `deliver`."
            migration.gap(f"job {name}", why)
            why = "stop Hermes's gateway first"
            migration.advise(f"channels add {service.name}", why, in_profile=False)
