"""`/contract`: the model says what the job is, and the client writes the file."""

import asyncio
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError

from perdure.client.schedules import contract_draft
from perdure.client.schedules.contract_draft import ContractDraft
from perdure.client.sessions import chat_contract
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash.base import SlashCommand, SlashReply
from perdure.client.sessions.slash.markup import code
from perdure.client.sessions.turn_views import TurnView
from perdure.client.validation import preflight
from perdure.contracts.loader import InvalidContract
from perdure.core.document import parse_document
from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.core.problems import InvalidFile
from perdure.core.yaml_writer import dump_yaml
from perdure.sessions.inbox import BusyMode
from perdure.tools.base import ToolError

_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,59}")
_FENCED = re.compile(r"^( *)(`{3,}|~{3,})[^\n]*\n(.*?)^\1\2", re.DOTALL | re.MULTILINE)
_FIRST_FIELD = re.compile(rf"^({'|'.join(ContractDraft.model_fields)}):", re.MULTILINE)
_AFTER_YAML = re.compile(r"\n\n(?![\s-]|\w+:)")
_MOST_BRACES = 50
_MARK = "\n\n[Draft a job "
_REQUEST = """that does the work of this conversation again, with nobody watching. Call no tool. \
Reply with one JSON object in a code fence, with these fields:
- name: lower case, digits and hyphens
- outcome: one sentence on what each run must bring about
- instructions: all that a run needs to know, since it sees nothing of this conversation
- tools: a list of those that it needs, out of: {tools}
- hosts: only if it fetches or browses, a list like [example.com, "*.example.org"]
- file: only if each run must write one, its path in the workspace
- cron, every (like 2h) or at (like 2030-01-31 06:30), and timezone: only if a time was asked for
- quiet: true if a run may end with nothing to report]"""


def as_typed(message: str) -> str:
    """A message without the request that this command added to it."""
    return message.partition(_MARK)[0] if message.startswith("/contract") else message


async def _contract(active: ActiveSession, name: str) -> SlashReply:
    name = name.removesuffix(".yaml")
    if name and not _NAME.fullmatch(name):
        cause = "A contract's name has up to 60 lower-case letters, digits and hyphens."
        raise UsageError(cause, "Write it like: /contract daily-digest")
    active.require_session()
    if name and (taken := active.workspace / f"{name}.yaml").exists():
        raise UsageError(f"{taken} exists already.", "Choose another name.")
    tools = [
        tool
        for tool, on in (await active.tools()).items()
        if on and tool not in chat_contract.CHAT_ONLY
    ]
    request = f"/contract {name}".strip() + _MARK + _REQUEST.format(tools=", ".join(tools))
    turn = await active.send(request, busy=BusyMode.QUEUE)
    return SlashReply(later=partial(_save, active.fresh(), turn, name), after=turn.id)


async def _save(active: ActiveSession, turn: TurnView, name: str) -> SlashReply:
    turn = await active.conversations.outcome(turn)
    if turn.status.is_bad:
        return SlashReply("No contract was written.")
    try:
        draft = _draft(turn.reply or "", name)
        turn_settings = await active.conversations.turn_settings(turn)
        fields = contract_draft.contract_from(
            draft, replace(turn_settings, workspace=""), active.client.settings
        )
        file = await asyncio.to_thread(_write, active, fields)
    except ToolError as error:
        cause = f"The model's draft is unusable, so no contract was written. {error}"
        raise UsageError(cause, "Say more about the job, and send /contract again.") from None
    return SlashReply(
        f"The contract is in {code(file)}. Nothing is applied. Read it, and make its "
        f"`verifier` prove the outcome. Then, in that folder:\n\n"
        f"```\nperdure run {file.name}\nperdure apply {file.name}\n```"
    )


def _draft(reply: str, name: str) -> ContractDraft:
    found = (each for each in _values(reply) if isinstance(each, dict) and "outcome" in each)
    if (fields := next(found, None)) is None:
        raise ToolError("Its reply holds no JSON or YAML with an `outcome`.")
    if isinstance(trigger := fields.get("trigger"), dict):
        fields |= trigger
    known = {
        k: v for k, v in fields.items() if k in ContractDraft.model_fields and v not in (None, "")
    }
    if isinstance(steps := known.get("instructions"), list):
        known["instructions"] = "\n".join(map(str, steps))
    if isinstance(tools := known.get("tools"), str):
        known["tools"] = tools.replace(",", " ").split()
    words = re.findall(r"[a-z0-9]+", str(known.get("name", "")).lower())
    known["name"] = name or "-".join(words)[:60] or "job"
    try:
        return ContractDraft.model_validate(known)
    except ValidationError as error:
        problems = (f"`{each['loc'][0]}`: {each['msg']}." for each in error.errors())
        raise ToolError(" ".join(islice(problems, 5))) from None


def _values(reply: str) -> Iterator[Any]:
    """Each thing in the reply that reads as JSON or YAML, the likeliest first."""
    blocks = [fenced[3] for fenced in _FENCED.finditer(reply)]
    if bare := _FIRST_FIELD.search(reply):
        blocks.append(_AFTER_YAML.split(reply[bare.start() :])[0])
    for brace in islice(re.finditer(r"\{", reply), _MOST_BRACES):
        with suppress(ValueError, RecursionError):
            yield json.JSONDecoder(strict=False).raw_decode(reply, brace.start())[0]
    for block in blocks:
        with suppress(InvalidFile):
            yield parse_document(block, Path("reply")).data()


def _write(active: ActiveSession, fields: JsonObject) -> Path:
    """Under the first name that is free. The contract takes its name from the file."""
    name, client = fields.pop("name"), active.client
    text = dump_yaml(fields)
    with TemporaryDirectory() as folder:
        (trial := Path(folder, f"{name}.yaml")).write_text(text, encoding="utf-8")
        try:
            preflight.check(trial, client.settings, principal=client.principal, to_run=False)
        except InvalidContract as error:
            raise ToolError(" ".join(problem.cause for problem in error.problems)) from None
    file, numbers = active.workspace / trial.name, count(2)
    while True:
        try:
            with file.open("x", encoding="utf-8") as new:
                new.write(text)
            return file
        except FileExistsError:
            file = file.with_stem(f"{name}-{next(numbers)}")
        except OSError as error:
            cause = f"{file} cannot be written: {error.strerror}."
            raise UsageError(cause, "Check the workspace's permissions.") from None


COMMAND = SlashCommand(
    "contract", "[NAME]", "Draft a contract from this talk", _contract, sends_message=True
)
