"""What these tools share: a client, and the files of the jobs that a conversation made."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

from pydantic import BaseModel
from sqlmodel import Session, col, select

from perdure.client.base import BaseClient
from perdure.client.schedules.apply import ApplyResult, ContractApplier
from perdure.client.schedules.job_files import file_in_home
from perdure.client.schedules.resource import Schedules
from perdure.client.schedules.start_times import STARTS, with_timing
from perdure.client.validation import preflight
from perdure.client.validation.preflight import CheckedContract
from perdure.contracts.loader import InvalidContract
from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.core.text import read_text, write_text
from perdure.core.yaml_writer import dump_yaml
from perdure.policy.provenance.read_history import ReadHistory
from perdure.schedules.slots import Slots
from perdure.service.temporal.dispatch import Dispatch
from perdure.store import schedules
from perdure.store.tables import ContractVersionRow, EffectRow, SessionRow
from perdure.tools.base import Invocation, ToolEnvironment, ToolError
from perdure.tools.typed import Args, TypedTool


class JobTool(TypedTool[Args]):
    name: ClassVar[str]
    description: ClassVar[str]
    arguments: ClassVar[type[BaseModel]]

    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__(self.name, self.description, self.arguments)  # type: ignore[arg-type]
        self.store, self._dispatch = dispatch.store, dispatch

    def client(self, call: Invocation) -> BaseClient:
        return BaseClient.in_worker(self._dispatch, call.tool_env.settings, call.tool_env.principal)

    async def save_and_apply(self, call: Invocation, name: str, text: str) -> ApplyResult:
        file = job_file(call.tool_env, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        await asyncio.to_thread(write_text, file, text)
        with as_tool_error():
            # The person who asked for it has taken the place of a proof run.
            applier = ContractApplier(self.client(call))
            return await applier.apply([file], prune=False, unproven=True)

    def require_unedited(self, call: Invocation, name: str, *texts: str) -> None:
        """Raises ToolError if a person has changed the job's file, which an undo would lose."""
        file = job_file(call.tool_env, name)
        if file.exists() and file.read_bytes() not in [text.encode() for text in texts]:
            raise ToolError(f"{file} has been edited since. See `perdure schedules`.")

    async def remove(self, call: Invocation, name: str, text: str) -> None:
        """Deletes the job and its file, which must still hold `text`."""
        self.require_unedited(call, name, text)
        file = job_file(call.tool_env, name)
        jobs = Schedules(self.client(call))
        if any(each.contract == name and each.file == str(file) for each in await jobs.all()):
            await jobs.delete(name)
        file.unlink(missing_ok=True)


def visible_jobs(db: Session, tool_env: ToolEnvironment) -> dict[str, Slots]:
    """The person's jobs in this profile. A chat that others read sees only those that go to it."""
    applied = schedules.applied(db, tool_env.principal)
    jobs = [Slots(db, each) for each in applied if each.profile == tool_env.settings.profile]
    if chat := db.get_one(SessionRow, tool_env.session_id).shared_in:
        jobs = [
            it
            for it in jobs
            if any(f"{target}/".startswith(f"{chat}/") for target in it.contract.consumer.deliver)
        ]
    return {it.contract.name: it for it in jobs}


def file_of(it: Slots) -> Path:
    return Path(it.db.get_one(ContractVersionRow, it.schedule.version_id).path)


def is_as_drafted(db: Session, tool_env: ToolEnvironment, name: str) -> bool:
    """Whether the job's file is as a conversation wrote it, but for its start."""
    calls = select(EffectRow.prepared).where(
        EffectRow.principal == tool_env.principal, col(EffectRow.tool).in_(["schedule", "remind"])
    )
    drafts = (each.get("text", "") for each in db.exec(calls))
    own = [text for text in drafts if text.startswith(f"name: {name}\n")]
    try:
        current = with_timing(read_text(job_file(tool_env, name)), dict.fromkeys(STARTS))
    except (ToolError, UsageError):
        return False
    return any(with_timing(text, dict.fromkeys(STARTS)) == current for text in own)


def job_file(tool_env: ToolEnvironment, name: str) -> Path:
    return file_in_home(tool_env.settings, tool_env.principal, name)


def workspace_from(tool_env: ToolEnvironment, name: str, workspace: str) -> str:
    """A workspace in the home gets a relative path, since a restore may move it and the file."""
    if Path(workspace).is_relative_to(tool_env.settings.home):
        return os.path.relpath(workspace, job_file(tool_env, name).parent)
    return workspace


@contextmanager
def as_tool_error() -> Iterator[None]:
    try:
        yield
    except InvalidContract as error:
        problems = (f"{problem.cause} {problem.fix or ''}" for problem in error.problems)
        raise ToolError(" ".join(problems).strip()) from None
    except UsageError as error:
        raise ToolError(str(error)) from None


def checked_draft(tool_env: ToolEnvironment, fields: JsonObject) -> CheckedContract:
    """Validates a draft before anyone is asked, so that the model corrects its own mistakes."""
    with TemporaryDirectory() as folder, as_tool_error():
        write_text(file := Path(folder) / f"{fields['name']}.yaml", dump_yaml(fields))
        return preflight.check(file, tool_env.settings, principal=tool_env.principal, to_run=True)


def untrusted_history(db: Session, call: Invocation) -> ReadHistory | None:
    """What the agent has read, if some of that is untrusted."""
    if call.author is None:
        return None
    history = ReadHistory(db, call.tool_env, call.author.transcript_id, call.author.step)
    return history if history.first_untrusted else None
