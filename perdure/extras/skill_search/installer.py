"""Installs the very bytes that were shown, and only over what was there when they were shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from perdure.agent.skills import document, install, pins
from perdure.agent.skills.history import SkillChange, SkillHistory, SkillPin
from perdure.agent.skills.library import SkillLibrary
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.extras.skill_search.fetch import FetchedSkill, fetch
from perdure.extras.skill_search.index import site_of


@dataclass(frozen=True)
class Existing:
    """What has the skill's name now."""

    files: dict[str, install.SkillFile] | None
    """Of the profile's skill, if there is one."""
    pin: pins.PinView | None
    elsewhere: Path | None
    """The folder of a skill that Perdure only reads, such as the project's."""


@dataclass(frozen=True)
class Candidate:
    skill: FetchedSkill
    existing: Existing

    @property
    def is_installed(self) -> bool:
        """Whether these files are already there, and pinned to this index."""
        return self.existing.files == self.skill.files and not self.conflict

    @property
    def conflict(self) -> str | None:
        """Why only --force may install it."""
        name, existing = self.skill.name, self.existing
        if existing.files is None:
            folder = existing.elsewhere
            return f"It would be used in place of your `{name}` in {folder}." if folder else None
        if not existing.pin:
            return f"You have a skill `{name}` that came from no index."
        if existing.pin.edited:
            return f"`{name}` has been edited since it was installed."
        if site_of(existing.pin.index) != site_of(self.skill.index):
            return f"Your `{name}` came from another index, {existing.pin.index}."
        return None


class Installer:
    def __init__(self, settings: Settings, principal: str) -> None:
        self._settings, self._principal = settings, principal
        self._history = SkillHistory(settings, principal)

    async def candidate(self, name: str, urls: Sequence[str]) -> Candidate:
        """Downloads a skill. With no `urls`, one that is pinned comes from its own index."""
        if not (name := document.as_name(name)):
            raise UsageError("No skill is named.", "Write `index:NAME`.")
        existing = await self._history.in_thread(lambda _: self._existing(name))
        if not urls and existing.pin:
            urls = [existing.pin.index]
        return Candidate(await fetch(self._settings, name, urls), existing)

    def install(self, candidate: Candidate) -> SkillChange:
        skill = candidate.skill
        pin = SkillPin(
            digest=skill.digest, verified=skill.verified, files=pins.digest_of(skill.files)
        )
        with self._history.locked():
            if self._existing(skill.name) != candidate.existing:
                raise UsageError(
                    f"Your `{skill.name}` has changed in the meantime, so nothing was touched.",
                    "Give the command again.",
                )
            found = {skill.name: skill.files}
            return install.put(
                self._history, self._library(), found, skill.index, force=True, pin=pin
            )

    def _existing(self, name: str) -> Existing:
        library = self._library()
        named = library.named(name)
        own = next(filter(library.owns, named), None)
        return Existing(
            files=pins.files_in(own.folder) if own else None,
            pin=pins.current(self._history).get(own.folder) if own else None,
            elsewhere=next((each.folder for each in named if not library.owns(each)), None),
        )

    def _library(self) -> SkillLibrary:
        return SkillLibrary(self._settings, self._principal, Path.cwd())
