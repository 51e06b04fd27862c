"""Exports a run as a file for the scripted model, which replays its replies at no cost."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from sqlmodel import Session

from perdure.activities.run.fork import ends_round
from perdure.client.base import Resource
from perdure.client.runs.trials import contract_of
from perdure.contracts.model import Contract, JudgeCheck
from perdure.contracts.templates import render
from perdure.core.errors import UsageError
from perdure.core.ids import TranscriptId, short
from perdure.core.messages import JsonObject, Message, ToolResult
from perdure.core.text import LARGEST_FILE
from perdure.core.yaml_writer import dump_yaml
from perdure.extras.trajectories import examples
from perdure.extras.trajectories.examples import masker_for
from perdure.providers.base import StopReason
from perdure.store import runs, transcript
from perdure.store.tables import CheckResultRow, ContractVersionRow, RunRow, TranscriptRow
from perdure.store.transcript import PROMPT, REPLY, TranscriptEntry

_CLUE = 60


class Scripts(Resource):
    async def of_run(self, prefix: str) -> str:
        return await self.store.read(self._of_run, prefix)

    def _of_run(self, db: Session, prefix: str) -> str:
        run = self.find_run(db, prefix)
        name, contract = f"Run {short(run.id)}", contract_of(db, run)
        if run.session_id:
            raise UsageError(f"{name} is a turn of a conversation.", "Name a contract's run.")
        if run.outcome is None:
            raise UsageError(f"{name} is still open.", f"Wait: perdure runs wait {short(run.id)}")
        script = _script(db, run, contract)
        if not script:
            raise UsageError(f"{name} has no reply of a model.", "Name a run that called one.")
        masker = masker_for(self.settings, run, contract)
        text = masker.text(_heading(db, run)) + dump_yaml({"recorded": True, **masker.data(script)})
        if len(text.encode()) > LARGEST_FILE:
            raise UsageError(f"{name} has more replies than the 1 MB that a script may hold.")
        return text


def _script(db: Session, run: RunRow, contract: Contract) -> JsonObject:
    row = db.get(TranscriptRow, transcript.transcript_of(run))
    if row is None:
        return {}
    agents = [
        {"task": transcript.message(db, each.id, 1, PROMPT).text, "replies": _replies(db, each.id)}
        for each in examples.sub_agents(db, row)
    ]
    sections = {
        "replies": [] if contract.steps else _replies(db, row.id),
        "agents": agents,
        "judge": list(_verdicts(db, run, contract, transcript.since(db, row.id, 0))),
    }
    return {key: section for key, section in sections.items() if section}


def _replies(db: Session, of: TranscriptId) -> list[JsonObject]:
    whole = transcript.since(db, of, 0)
    results = (part for said in whole for part in said.message.parts)
    failed = {part.call_id for part in results if isinstance(part, ToolResult) and part.is_error}
    return [_reply(said, failed) for said in whole if said.slot == REPLY]


def _reply(said: TranscriptEntry, failed: set[str]) -> JsonObject:
    message, has_stopped = said.message, said.mark not in (None, StopReason.DONE)
    reply: JsonObject = {"say": message.text} if message.text or not message.calls else {}
    # Arguments that were no JSON are not kept. With none, the tool might run after all.
    calls = [
        {
            f"{call.name} (garbled)"
            if call.problem and not has_stopped
            else call.name: call.arguments
        }
        for call in message.calls
    ]
    fails = [number for number, call in enumerate(message.calls, start=1) if call.id in failed]
    more = {"call": calls, "fails": fails, "stop": has_stopped and said.mark}
    return reply | {key: value for key, value in more.items() if value}


def _verdicts(
    db: Session, run: RunRow, contract: Contract, said: list[TranscriptEntry]
) -> Iterator[JsonObject]:
    """The judge's replies, latest round first, since it also sees the calls of earlier rounds."""
    findings, rounds = runs.findings(db, run.id), _rounds(said)
    sources = [snapshot.text for snapshot in runs.snapshots(db, run.id)]
    for position, check in enumerate(contract.verifier):
        decided = [f for f in findings if f.position == position and f.passed is not None]
        if isinstance(check, JudgeCheck) and decided:
            question = render(check.judge, {"input": run.inputs, "run": run.id})
            asked = max(question.split(run.id), key=len).strip()[: 4 * _CLUE]
            for finding in reversed(decided):
                clue = [] if finding is decided[0] else _clue(rounds[: finding.round + 1], sources)
                yield {"when": [asked, *clue], "say": _judge_reply(finding)}


def _judge_reply(finding: CheckResultRow) -> str:
    reason = finding.evidence.partition("\n")[2]
    return f"{'PASS' if finding.passed else 'FAIL'}\n{reason}".strip()


def _rounds(said: Sequence[TranscriptEntry]) -> list[list[Message]]:
    """The replies before each repair, and after the last."""
    rounds: list[list[Message]] = [[]]
    for _, entries in groupby(said, lambda each: each.step):
        step = list(entries)
        rounds[-1] += [each.message for each in step if each.slot == REPLY]
        if ends_round(step):
            rounds.append([])
    return rounds


def _clue(rounds: list[list[Message]], sources: list[str]) -> list[str]:
    """Text that the judge sees in the last of these rounds, and in none before."""
    *earlier, latest = rounds
    ending = latest[-1].text.strip()[-_CLUE:]
    if ending and not any(each[-1].text.strip().endswith(ending) for each in earlier):
        return [f"{ending}\n</report"]
    seen = "\n".join([*sources, *(_written(message) for each in earlier for message in each)])
    # Quotes and backslashes are spelt in one way in a file, and in another in a call.
    written = "\n".join(_written(message) for message in latest if message.calls)
    pieces = (piece.strip()[:_CLUE] for piece in re.split(r'\\.|["\n]', written))
    return sorted((piece for piece in pieces if piece not in seen), key=len)[-1:]


def _written(message: Message) -> str:
    calls = [json.dumps(call.arguments, ensure_ascii=False) for call in message.calls]
    return "\n".join(calls or [message.text])


def _heading(db: Session, run: RunRow) -> str:
    file = Path(db.get_one(ContractVersionRow, run.version_id).path).name
    lines = [
        f"The replies of run {short(run.id)} of {run.contract}, which ended as {run.outcome}.",
        f"Play them with: perdure run {file} --model scripted/THIS_FILE",
        *([f"Its inputs were {json.dumps(run.inputs)}"] if run.inputs else []),
    ]
    return "".join(f"# {' '.join(line.split())}\n" for line in lines)
