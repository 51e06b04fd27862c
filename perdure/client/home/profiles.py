"""Keep several agents apart, each with its own settings.

A profile belongs to the home, as `config.yaml` does. So deleting one concerns every principal.
"""

import shlex
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlmodel import Session, col, delete, func, select

from perdure.client.base import Resource
from perdure.client.memory import Memory
from perdure.client.sessions import chat_contract
from perdure.config.edit import set_value
from perdure.config.env_file import parse_env
from perdure.config.schema import HomeBudget
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER, ProfileId
from perdure.store import notes, runs, schedules
from perdure.store.tables import ContractStateRow, GrantRow, ScheduleRow, SessionRow

_PERSONA = "SOUL.md"


@dataclass(frozen=True)
class ProfileView:
    name: ProfileId
    folder: Path
    persona: Path | None
    sessions: int
    """The number of this principal's sessions. The notes and schedules are also only theirs."""
    notes: int
    schedules: list[str]
    model: str | None = None
    tools: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    """The names in its own `.env`."""
    budget: HomeBudget = field(default_factory=HomeBudget)
    problem: str | None = None
    """Why its settings cannot be read."""


class Profiles(Resource):
    async def all(self) -> list[ProfileView]:
        return [await self.get(name) for name in self.settings.profiles()]

    async def get(self, name: str) -> ProfileView:
        return await self.store.read(self._view, self._existing(name))

    async def create(
        self, name: str, *, model: str | None = None, like: str | None = None
    ) -> ProfileView:
        """`like` is a profile whose configuration and persona are copied. Its `.env` never is."""
        new = self.settings.for_profile(name)
        source = None if like is None else self._existing(like)
        self.settings.folder("profiles")
        try:
            new.profile_folder.mkdir(mode=0o700)
        except FileExistsError:
            fix = f"Choose another name, or see `perdure profiles show {name}`."
            raise UsageError(f"There is a profile `{name}` already.", fix) from None
        except OSError as error:
            raise _file_error(error) from None
        try:
            _initialise(new, source, model)
        except BaseException:
            shutil.rmtree(new.profile_folder, ignore_errors=True)
            raise
        return await self.get(name)

    async def deletable(self, name: str) -> ProfileView:
        """The profile, or a UsageError that says why it cannot be deleted."""
        await self.store.read(_require_unused, self._existing(name).profile)
        return await self.get(name)

    async def delete(self, name: str) -> ProfileView:
        """Deletes a profile.

        Rows go before the folder, so an interrupted deletion can be repeated.
        """
        view = await self.deletable(name)
        await self.store.write(_forget, self.settings.for_profile(name))
        try:
            view.folder.unlink() if view.folder.is_symlink() else shutil.rmtree(view.folder)
        except OSError as error:
            raise _file_error(error) from None
        await Memory(self.client).scrub()
        return view

    def _existing(self, name: str) -> Settings:
        (settings := self.settings.for_profile(name)).require_profile()
        return settings

    def _view(self, db: Session, its: Settings) -> ProfileView:
        name, persona = its.profile, its.profile_folder / _PERSONA
        sessions = select(func.count()).where(
            SessionRow.principal == self.principal, SessionRow.profile == name
        )
        view = ProfileView(
            name=name,
            folder=its.profile_folder,
            persona=persona if persona.is_file() else None,
            sessions=db.exec(sessions).one(),
            notes=len(notes.of(db, self.principal, name)),
            schedules=[
                s.contract for s in schedules.applied(db, self.principal) if s.profile == name
            ],
        )
        try:
            return replace(
                view,
                model=its.config().model,
                tools=list(its.config().chat.tools),
                variables=sorted(parse_env(its.text_of(its.env_file), its.env_file)),
                budget=its.own_config().budget,
            )
        except PerdureError as error:
            return replace(view, problem=str(error))


def _initialise(new: Settings, source: Settings | None, model: str | None) -> None:
    if source:
        # The home's configuration holds in every profile, and a copy would hide later changes.
        own = [] if source.profile == DEFAULT_PROFILE else [source.config_file]
        try:
            for file in filter(Path.is_file, [*own, source.profile_folder / _PERSONA]):
                shutil.copyfile(file, new.profile_folder / file.name)
        except OSError as error:
            raise _file_error(error) from None
    if model is not None:
        set_value(new, "model", model)


def _forget(db: Session, its: Settings) -> None:
    _require_unused(db, its.profile)
    notes.forget_profile(db, its.profile)
    db.exec(delete(GrantRow).where(col(GrantRow.contract) == chat_contract.scope(its)))
    db.exec(
        delete(ContractStateRow).where(col(ContractStateRow.contract) == chat_contract.scope(its))
    )


def _require_unused(db: Session, profile: ProfileId) -> None:
    if profile == DEFAULT_PROFILE:
        raise UsageError("The profile `default` cannot be deleted.", "It is the home itself.")
    if found := list(_uses(db, profile)):
        raise UsageError(f"The profile `{profile}` is still in use.", "\n".join(found))


def _uses(db: Session, profile: ProfileId) -> Iterator[str]:
    """What every principal still has in the profile, each with the commands that remove it."""
    sessions = select(SessionRow.principal).where(SessionRow.profile == profile)
    applied = select(ScheduleRow.principal).where(
        ScheduleRow.profile == profile, ~col(ScheduleRow.deleted)
    )
    running = [
        r.principal for r in runs.still_open(db) if r.profile == profile and not r.session_id
    ]
    for noun, principals, group, ending in (
        ("session", db.exec(sessions).all(), "sessions", "delete ID"),
        ("schedule", db.exec(applied).all(), "schedules", "delete NAME"),
        ("open run", running, "runs", "cancel RUN"),
    ):
        for principal, count in sorted(Counter(principals).items()):
            as_whom = "" if principal == OWNER else f" --as {shlex.quote(principal)}"
            command = f"perdure{as_whom} --profile {profile} {group}"
            things = f"{count} {noun}{'' if count == 1 else 's'}"
            yield f"{things}: see `{command} list`, then `{command} {ending}`."


def _file_error(error: OSError) -> PerdureError:
    cause = f"{error.filename or 'The profile'} cannot be changed or read: {error.strerror}."
    return PerdureError(cause, "Check its permissions and the free disk space.")
