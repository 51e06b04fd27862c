"""Runs the import from start to end. It does blocking I/O, and needs no service."""

import os
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock

from perdure.client.base import BaseClient
from perdure.client.validation import validate
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER, derived_id, short
from perdure.extras.hermes_import import (
    jobs,
    memory,
    pairings,
    scripts,
    secrets,
    sessions,
    settings,
    skills,
    triggers,
)
from perdure.extras.hermes_import.contract import JobResources
from perdure.extras.hermes_import.journal import ImportJournal
from perdure.extras.hermes_import.models import ModelMapping
from perdure.extras.hermes_import.profile_import import ProfileImport, numbered, slug, typed
from perdure.extras.hermes_import.report import ImportReport
from perdure.extras.hermes_import.source import HermesHome
from perdure.providers.models import resolve


def import_home(
    client: BaseClient,
    home: Path,
    to: Path,
    *,
    plan: bool = False,
    with_secrets: bool = False,
    with_pairings: bool = False,
) -> ImportReport:
    """Imports a home.

    It raises UsageError only before writing, and later errors go in the report.
    """
    source = HermesHome.at(home)
    report = ImportReport(source.top, Path(os.path.realpath(os.path.expanduser(to))), plan)  # noqa: PTH111
    _require_apart(client, report)
    if with_pairings and client.principal != OWNER:
        raise UsageError("Only the owner can import pairings.", "Leave out `--as`.")
    client.settings.config()
    with nullcontext() if plan else FileLock(client.settings.folder() / "import.lock"):
        first = ProfileImport(
            source, client, report.to, report, ImportJournal(client.settings.home), with_secrets
        )
        migrations = [first, *_profiles(first)]
        masker, existing = secrets.masker_for(migrations), jobs.ExistingContracts.of(first)
        for migration in migrations:
            migration.masker = masker
            with migration.trying(f"profile {migration.settings.profile}"):
                _migrate(migration, existing, with_pairings=with_pairings)
    if plan:
        report.next.clear()
    else:
        _check(first)
        _advise(migrations)
    return report


def _require_apart(client: BaseClient, report: ImportReport) -> None:
    source, to, home = report.source, report.to, client.settings.home
    if to.is_relative_to(source):
        raise UsageError(f"{to} is in the Hermes home, which is never changed.", "Change --to.")
    if home.is_relative_to(source):
        raise UsageError(f"Perdure's own home is in {source}.", "Name Hermes's, such as ~/.hermes.")
    nearest = next(each for each in (to, *to.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UsageError(f"{nearest} is not a folder that you can write to.", "Change --to.")


def _profiles(first: ProfileImport) -> Iterator[ProfileImport]:
    names, taken = [], {DEFAULT_PROFILE, first.settings.profile}
    with first.trying("profiles"):
        names = first.source.names("profiles")
    for theirs in names:
        with first.trying(f"profile {theirs}"):
            folder = first.source.find(Path("profiles", theirs))
            if not (folder and folder.is_dir()):
                continue
            wanted = slug(theirs) or f"profile-{short(derived_id(ascii(theirs)))}"
            name = next(each for each in numbered(wanted) if each not in taken)
            client = first.client.acting_as(first.client.principal, name)
            client.settings.config()
            taken.add(client.settings.profile)
            if name != theirs:
                first.gap(f"profile {theirs}", f"Its name here is `{name}`.")
            source, to = HermesHome(folder, first.source.top), first.folder / "profiles" / name
            yield ProfileImport(source, client, to, first.report, first.journal, first.with_secrets)


def _migrate(
    migration: ProfileImport, existing: jobs.ExistingContracts, *, with_pairings: bool
) -> None:
    if migration.source.folder != migration.source.top:
        _make_profile(migration)
    with migration.trying("config.yaml"):
        migration.config = migration.source.yaml("config.yaml")
    with migration.trying(".env"):
        migration.variables = secrets.read_variables(migration)
    secrets.migrate(migration)
    (models := ModelMapping(migration)).migrate()
    settings.migrate(migration)
    memory.migrate(migration)
    resources = JobResources(
        models, triggers.zone_of(migration), skills.migrate(migration), scripts.migrate(migration)
    )
    jobs.migrate(migration, resources, existing)
    sessions.migrate(migration)
    pairings.migrate(migration, wanted=with_pairings)


def _make_profile(migration: ProfileImport) -> None:
    folder = migration.settings.profile_folder
    is_new = not folder.is_dir()
    if is_new and migration.was_imported("profile"):
        fix = f"To have it back, run `perdure profiles create {folder.name}` and import again."
        raise UsageError("It was imported, and has been deleted since.", fix)
    if is_new and not migration.is_plan:
        migration.settings.folder("profiles")
        folder.mkdir(mode=0o700)
    migration.remember("profile")
    migration.count("profile", folder.name, is_new=is_new)


def _check(first: ProfileImport) -> None:
    """Validates the imported contracts.

    Perdure's settings can rule one out, as a cap in dollars does if the model has no price.
    """
    home = first.settings.for_profile(DEFAULT_PROFILE)
    files = [job.file for job in first.report.jobs]
    for found in validate.validate(files, home, first.client.principal):
        for problem in found.problems:
            why = f"It does not pass `validate` yet. {problem.cause} {problem.fix or ''}"
            first.gap(f"job {found.file.stem}", why.strip())


def _advise(migrations: list[ProfileImport]) -> None:
    first, report = migrations[0], migrations[0].report
    for migration in migrations:
        try:
            model = resolve(None, migration.settings)
            keys = model.profile.key_variables if model.profile else ()
            if keys and model.missing_credentials(migration.settings):
                migration.advise(f"config set {keys[0]}", "the model's key")
        except UsageError:
            migration.advise(
                "config set model PROVIDER/MODEL", "`perdure models list` has the choice"
            )
    first.advise("models test", "see that the model answers")
    if report.jobs:
        folder = typed(report.to)
        trial = next((job for job in report.jobs if job.enabled), report.jobs[0])
        for command, why in (
            (f"run {typed(trial.file)}", "try a job, after reading its REVIEW comments"),
            (f"apply {folder} --unproven --plan", "see when each would start"),
            (f"apply {folder} --unproven", "schedule them, and then pause them in Hermes"),
            ("up --at-login", "keep the service running after a restart"),
        ):
            first.advise(command, why, in_profile=False)
    if any(item.kind == "session" for item in report.items):
        first.advise("sessions list", "`perdure chat --resume ID` goes on with one")
    first.advise("chat", "talk")
