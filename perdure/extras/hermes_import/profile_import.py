"""The state and helpers that every part of one profile's import shares."""

import os
import re
import shlex
import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from perdure.client.base import BaseClient
from perdure.config.settings import Settings
from perdure.core import disk
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER
from perdure.core.masking import Masker, replace_spans
from perdure.core.messages import JsonObject
from perdure.extras.hermes_import.journal import ImportJournal
from perdure.extras.hermes_import.report import (
    ImportedItem,
    ImportGap,
    ImportReport,
    Kind,
    NextStep,
)
from perdure.extras.hermes_import.source import HermesHome
from perdure.tools.files.text import decode


@dataclass
class ProfileImport:
    source: HermesHome
    client: BaseClient
    """Its store is not touched in a plan, since opening the store writes to it."""
    folder: Path
    """Where the profile's contracts and scripts are written."""
    report: ImportReport
    journal: ImportJournal
    with_secrets: bool
    masker: Masker = field(default_factory=Masker)
    config: JsonObject = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """The variables in Hermes's `.env`."""

    @property
    def settings(self) -> Settings:
        return self.client.settings

    @property
    def is_plan(self) -> bool:
        return self.report.plan

    def count(self, kind: Kind, name: str, *, is_new: bool) -> None:
        item = ImportedItem(kind, self.settings.profile, self.masker.text(name), is_new)
        self.report.items.append(item)

    def gap(self, what: str, why: str) -> None:
        gap = ImportGap(self.settings.profile, self.masker.text(what)[:200], self.masker.text(why))
        if gap not in self.report.gaps:
            self.report.gaps.append(gap)

    def advise(self, command: str, why: str, *, in_profile: bool = True) -> None:
        step = NextStep(self.command(command, in_profile=in_profile), why)
        if all(step.command != each.command for each in self.report.next):
            self.report.next.append(step)

    def command(self, rest: str, *, in_profile: bool = True, principal: str | None = None) -> str:
        who, profile = principal or self.client.principal, self.settings.profile
        before = ["--as", who] if who != OWNER else []
        before += ["--profile", profile] if in_profile and profile != DEFAULT_PROFILE else []
        return f"{shlex.join(['perdure', *before])} {rest}"

    @contextmanager
    def trying(self, what: str) -> Iterator[None]:
        """Reports an error in the block as a gap, so that one damaged item stops no other."""
        try:
            yield
        except UsageError as error:
            self.gap(what, str(error))
        except OSError as error:
            self.gap(what, f"{error.filename or 'It'}: {error.strerror}.")
        except sqlite3.Error as error:
            self.gap(what, f"The database is damaged: {error}.")
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            self.gap(what, f"It is not in Hermes's format: {str(error)[:200]}")

    def was_imported(self, *key: object) -> bool:
        return self.journal.has(self.client.principal, self.settings.profile, *key)

    def remember(self, *key: object) -> None:
        if not self.is_plan:
            self.journal.add(self.client.principal, self.settings.profile, *key)

    def without_secrets(self, what: str, data: bytes) -> bytes:
        """A file's bytes, masked if they hold a secret that was not asked for."""
        if self.with_secrets or not (document := decode(data)):
            return data
        if not (spans := self.masker.spans(document.raw)):
            return data
        self.gap(what, "A secret in it was masked in the copy. Read it from a variable instead.")
        return document.encoding.encode(replace_spans(document.raw, spans))

    def require_no_env_file(self, path: Path) -> None:
        """Refuses a `.env` file without `--secrets`, since its secrets could not be masked."""
        is_one = path.name == ".env" or path.name.startswith(".env.")
        if is_one and not (self.with_secrets or path.name.endswith((".example", ".sample"))):
            raise UsageError("Secrets come only with --secrets.")

    def create(self, path: Path, data: bytes, mode: int = 0o644) -> None:
        """Writes a file atomically, since half of one would pass for the owner's edit."""
        if self.is_plan:
            return
        if Path(os.path.realpath(path)).is_relative_to(self.source.top):
            raise UsageError(f"{path} leads into the Hermes home, which is never changed.")
        path.parent.mkdir(parents=True, exist_ok=True)
        disk.write(path, data, mode=mode & ~_umask(), durable=False)


def _umask() -> int:
    """The process's umask, which can be read only by setting it."""
    os.umask(umask := os.umask(0o077))
    return umask


def slug(text: str) -> str:
    """Makes a name from free text, short enough to take a suffix. It may be empty."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return "-".join(re.findall("[a-z0-9]+", plain))[:50].rstrip("-")


def numbered(name: str) -> Iterator[str]:
    """The name, and then others for when it is taken."""
    yield name
    yield from (f"{name}-{number}" for number in range(2, 100_000))


def typed(path: Path) -> str:
    """A path as the user would type it from here."""
    here = Path.cwd()
    short = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return shlex.quote(f"./{short}" if short.startswith("-") else short)
