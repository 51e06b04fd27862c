"""A person's contracts that are written and not yet applied. There is one draft for each name."""

import asyncio
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError
from sqlmodel import Session

from perdure.agent.skills.library import private_folder
from perdure.client.access.authors import require_author
from perdure.client.access.pairing import web_workspace
from perdure.client.base import BaseClient, Resource
from perdure.client.home import readiness
from perdure.client.job_templates.contract_text import document_of, text_of
from perdure.client.job_templates.questions import Answer
from perdure.client.job_templates.template import JobTemplate
from perdure.client.job_templates.timing import timing_from
from perdure.client.jobs import contract_file
from perdure.client.jobs.health import applied_job
from perdure.client.schedules.job_files import file_in_home
from perdure.client.schedules.start_times import with_timing
from perdure.config import host_name
from perdure.core import disk
from perdure.core.errors import EditConflict, NotFound, PerdureError, UsageError
from perdure.core.ids import derived_id
from perdure.core.problems import BadValue
from perdure.core.text import decode_own, tidy
from perdure.core.yaml_writer import dump_yaml, styled
from perdure.store import schedules
from perdure.store.tables import ContractVersionRow

LONGEST_CONTRACT = 60_000
MOST_DRAFTS = 50

_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")
_BLANK = """
# The change that a run must bring about. The model is told this.
outcome: The reader has one good idea for the day.

# When it starts. Also `every: 2h`. With no trigger, it runs only by hand.
trigger: {cron: "0 8 * * *"}

# A run stops at these limits. Also `usd`, for a model whose price is known.
budget: {tokens: 20k, time: 5m}

# A run succeeds only if every check passes.
verifier:
  - judge: Does the report give one specific idea?

# Who reads the report, and what for.
consumer:
  name: {reader}
  decides: Whether to try it.
"""


class JobDraft(BaseModel, frozen=True):
    name: str
    profile: str
    file: Path
    text: str
    base: str = ""
    """The digest of the file from which the edit began. Empty if there was none."""
    may_load: str = ""
    """Identifies the files that the person has agreed to load, in order to check this text."""
    run: str | None = None
    """The latest run of this text."""

    @property
    def revision(self) -> str:
        return derived_id(self.text)


class BadAnswers(UsageError):
    def __init__(self, by_field: dict[str, str]) -> None:
        super().__init__(" ".join(by_field.values()))
        self.by_field = by_field


class Drafts(Resource):
    """Raises NotAnAuthor when it is made for someone who may not write contracts."""

    def __init__(self, client: BaseClient) -> None:
        super().__init__(client)
        require_author(self.settings, self.principal)
        self._folder = private_folder(self.settings, self.principal) / "job-drafts"

    def names(self) -> list[str]:
        return sorted(file.stem for file in self._folder.glob("*.json"))

    def find(self, name: str) -> JobDraft | None:
        with suppress(FileNotFoundError, ValidationError):
            return JobDraft.model_validate_json(self._file(name).read_bytes())
        return None

    def keep(self, draft: JobDraft) -> JobDraft:
        if len({*self.names(), draft.name}) > MOST_DRAFTS:
            raise UsageError(f"You can have {MOST_DRAFTS} drafts.", "Apply or discard one first.")
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            disk.write(self._file(draft.name), draft.model_dump_json().encode())
        except OSError as error:
            raise PerdureError(f"The draft cannot be saved: {error.strerror}.") from None
        return draft

    def discard(self, name: str) -> None:
        self._file(name).unlink(missing_ok=True)

    async def open(self, name: str) -> JobDraft:
        """The draft of this name, or else the job's file as it is now. Raises NotFound."""
        return self.find(name) or _as_on_disk(await self.store.read(self._of_job, name))

    async def revised(self, name: str, text: str, base: str) -> JobDraft:
        """The draft with another text, to `save`. Raises NotFound."""
        old = self.find(name) or await self.store.read(self._of_job, name)
        earlier = {} if text == old.text else {"may_load": "", "run": None}
        return old.model_copy(update={"text": text, "base": base, **earlier})

    def save(self, draft: JobDraft, *, seen: str) -> None:
        """Raises EditConflict if it would replace a draft whose revision is not `seen`."""
        if len(draft.text) > LONGEST_CONTRACT or "\0" in draft.text:
            cause = f"A contract may have {LONGEST_CONTRACT:,} characters here, and no NUL."
            raise UsageError(cause, "Keep bulky data in other files.")
        text, kept = tidy(draft.text), self.find(draft.name)
        if kept and kept.revision != seen and kept.text != text:
            cause = "This draft was changed elsewhere since you began, so your text is not saved."
            raise EditConflict(cause, "Saving again removes the lines marked with a minus.")
        self.keep(draft.model_copy(update={"text": text}))

    async def free_name(self, stem: str) -> str:
        """One that inherits the state, the approvals and the file of no other job."""
        name, number = stem, 1
        while self.find(name) or await self._is_used(name):
            name = f"{stem[:58]}-{(number := number + 1)}"
        return name

    async def create(
        self, template: JobTemplate | None, name: str, typed: Mapping[str, str], when: str, to: str
    ) -> JobDraft:
        """A draft from a template's answers, or a short example. Raises BadAnswers."""
        errors, file = {}, file_in_home(self.settings, self.principal, name)
        if not _NAME.fullmatch(name):
            errors["name"] = "A name has up to 64 lower-case letters, digits and hyphens."
        try:
            text = await asyncio.to_thread(self._text, template, typed, when, to)
        except BadAnswers as bad:
            raise BadAnswers(errors | bad.by_field) from None
        if not errors:
            if (known := self.find(name)) and known.text == text:
                return known
            if known or await self._is_used(name):
                errors["name"] = f"That name is taken. `{await self.free_name(name)}` is free."
        if errors:
            raise BadAnswers(errors)
        return self.keep(JobDraft(name=name, profile=self.settings.profile, file=file, text=text))

    def _text(
        self, template: JobTemplate | None, typed: Mapping[str, str], when: str, to: str
    ) -> str:
        # It is the folder of the person's chats too. Relative, since a restore may move the home.
        home = self.settings.folder("workspaces").parent
        own = home / web_workspace(self.principal, self.settings.profile)
        own.mkdir(mode=0o700, exist_ok=True)
        workspace = os.path.relpath(own, file_in_home(self.settings, self.principal, "-").parent)
        if template is None:
            named = _BLANK.replace("name: {reader}\n", dump_yaml({"name": str(self.principal)}))
            return dump_yaml({"workspace": workspace}) + named
        answers: dict[str, Answer] = {}
        errors, timing = {}, None
        for key, question in template.header.questions.items():
            try:
                answers[key] = question.read(typed.get(key, ""), own)
            except BadValue as error:
                errors[f"input.{key}"] = str(error)
        try:
            cron = next((each.get("cron") for each in template.entries("trigger")), None)
            timing = timing_from(when, cron) if when.strip() else None
        except UsageError as error:
            errors["when"] = f"{error.cause} {error.fix or ''}"
        if errors:
            raise BadAnswers(errors)
        model = readiness.default_model(self.settings) if template.uses_model else None
        document = document_of(
            template, answers, self.principal, priced=model is None or model.priced
        )
        if to.strip():
            document.setdefault("consumer", {})["deliver"] = styled(to.split())
        first = {} if "workspace" in document else {"workspace": workspace}
        document.pop("name", None)  # Its file names it.
        text = text_of(template, answers, document, **first)
        return with_timing(text, timing) if timing else text

    async def _is_used(self, name: str) -> bool:
        has_file = os.path.lexists(file_in_home(self.settings, self.principal, name))
        return has_file or await self.store.read(schedules.is_used, self.principal, name)

    def _of_job(self, db: Session, name: str) -> JobDraft:
        if (job := applied_job(db, self.principal, name)) is None:
            raise NotFound(f"There is no job or draft `{name[:80]}`.")
        version = db.get_one(ContractVersionRow, job.version_id)
        if version.host != host_name.own(self.settings):
            raise UsageError(f"Its file is on the host {version.host}.", "Edit it there.")
        return JobDraft(name=name, profile=job.profile, file=Path(version.path), text="")

    def _file(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise NotFound("That is no job's name.")
        return self._folder / f"{name}.json"


def _as_on_disk(draft: JobDraft) -> JobDraft:
    if (data := contract_file.stored(file := draft.file)) is None:
        raise UsageError(f"Its file {file} is gone.", "Put it back, or apply it where it is now.")
    if len(text := decode_own(data, str(file))) > LONGEST_CONTRACT:
        cause = f"{file} has over {LONGEST_CONTRACT:,} characters."
        raise UsageError(cause, "Change it with an editor, and run `perdure apply`.")
    return draft.model_copy(update={"text": text, "base": contract_file.digest(data)})
