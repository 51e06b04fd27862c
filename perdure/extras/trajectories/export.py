"""Chooses runs or a session, and gives their examples one run at a time."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, replace

from sqlmodel import Session, and_, col, or_, select

from perdure.client.base import Resource
from perdure.client.runs.trials import contract_of
from perdure.core.errors import UsageError
from perdure.core.ids import RunId, short
from perdure.core.masking import Masker
from perdure.core.messages import JsonObject
from perdure.extras.trajectories import examples, formats
from perdure.extras.trajectories.examples import EVERY_STEP, Example, masker_for
from perdure.extras.trajectories.rewards import Reward, reward_of
from perdure.store import batches, runs, sessions, transcript
from perdure.store.paging import Cursor
from perdure.store.tables import RunRow, TranscriptRow, TurnRow

_PAGE = 200


@dataclass(frozen=True)
class ExportLine:
    example: Example
    """The example, with secrets masked."""
    facts: JsonObject
    """Where it is from, and its reward."""


@dataclass(frozen=True)
class ExportResult:
    """What one run or session gave."""

    lines: Sequence[ExportLine] = ()
    left_out: str | None = None
    """Why it gave none."""


class Trajectories(Resource):
    async def of_runs(
        self,
        named: Sequence[str] = (),
        *,
        contract: str | None = None,
        batch: str | None = None,
        min_reward: float | None = None,
        sub_agents: bool = False,
    ) -> AsyncIterator[ExportResult]:
        """The named runs, or else all of the principal's, oldest first. Each filter narrows."""
        if batch and (named or contract):
            raise UsageError("A batch names its own runs.", "Leave out the runs and --contract.")
        async for run_id in self._of_batch(batch) if batch else self._chosen(named, contract):
            yield await self.store.read(self._of_run, run_id, min_reward, sub_agents)

    async def of_session(
        self, prefix: str, *, sub_agents: bool = False
    ) -> AsyncIterator[ExportResult]:
        yield await self.store.read(self._of_session, prefix, sub_agents)

    async def _of_batch(self, prefix: str) -> AsyncIterator[RunId]:
        for run_id in await self.store.read(batches.run_ids, self.principal, prefix):
            yield run_id

    async def _chosen(self, named: Sequence[str], contract: str | None) -> AsyncIterator[RunId]:
        if named:
            found = await self.store.read(lambda db: [self.find_run(db, each) for each in named])
            for run_id in {run.id: None for run in found if contract in (None, run.contract)}:
                yield run_id
            return
        after = None
        while page := await self.store.read(self._page, contract, after):
            for after in page:
                yield RunId(after.id)

    def _page(self, db: Session, contract: str | None, after: Cursor | None) -> list[Cursor]:
        at, run_id = col(RunRow.created_at), col(RunRow.id)
        query = select(at, run_id).where(
            RunRow.principal == self.principal, col(RunRow.session_id).is_(None)
        )
        if contract is not None:
            query = query.where(RunRow.contract == contract)
        if after:
            query = query.where(or_(at > after.at, and_(at == after.at, run_id > after.id)))
        return [Cursor(*row) for row in db.exec(query.order_by(at, run_id).limit(_PAGE))]

    def _of_run(self, db: Session, run_id: RunId, least: float | None, below: bool) -> ExportResult:
        run = runs.get(db, run_id)
        contract = contract_of(db, run)
        if run.outcome is None:
            return ExportResult(left_out="still open")
        if contract.steps:
            return ExportResult(left_out="without a model")
        reward = reward_of(db, run)
        if least is not None and reward.score is None:
            return ExportResult(left_out="without a reward")
        if least is not None and (reward.score or 0) < least:
            return ExportResult(left_out="below the least reward")
        facts = {
            "run": run.id,
            "session": run.session_id,
            "contract": None if run.session_id else run.contract,
            "model": run.model,
            "status": run.outcome,
            "layer": run.failure_layer,
            "dry_run": run.dry_run,
        }
        row = db.get(TranscriptRow, transcript.transcript_of(run))
        masker = masker_for(self.settings, run, contract)
        lines = _lines(db, row, _own_steps(db, run), facts, reward, masker, below) if row else ()
        return _exported(list(lines))

    def _of_session(self, db: Session, prefix: str, below: bool) -> ExportResult:
        session = sessions.find(db, self.principal, self.settings.profile, prefix)
        if session.is_deleted:
            raise UsageError(f"Session {short(session.id)} is being deleted.")
        latest = [runs.get(db, turn.run_id) for turn in sessions.latest_said(db, session.id, 1)]
        facts = {
            "run": None,
            "session": session.id,
            "contract": None,
            "model": latest[0].model if latest else None,
            "status": None,
            "layer": None,
            "dry_run": False,
        }
        row, over = db.get_one(TranscriptRow, session.transcript_id), range(1, session.next_step)
        masker = self.settings.masker()
        return _exported(list(_lines(db, row, over, facts, Reward(), masker, below)))


def _own_steps(db: Session, run: RunRow) -> range:
    if turn := db.get(TurnRow, run.id):
        first = turn.first_step
        return range(first, (turn.last_step or first) + 1) if first else range(1, 1)
    return range(run.from_step or 1, EVERY_STEP.stop)


def _lines(
    db: Session,
    row: TranscriptRow,
    steps: range,
    facts: JsonObject,
    reward: Reward,
    masker: Masker,
    below: bool,
) -> Iterator[ExportLine]:
    for agent in (row, *(examples.sub_agents(db, row, steps) if below else ())):
        # The run may have succeeded in spite of a sub-agent that failed.
        earned = replace(reward, score=None) if agent.failure else reward
        own = examples.examples(db, agent, EVERY_STEP if agent.depth else steps)
        for part, example in enumerate(own, start=1):
            place = {"sub_agent": agent.id if agent.depth else None, "part": part}
            worth = {"reward": earned.score, "verified": earned.verified, "verdict": earned.verdict}
            yield ExportLine(formats.masked(example, masker), facts | place | worth)


def _exported(lines: list[ExportLine]) -> ExportResult:
    return ExportResult(lines, None if lines else "without a reply")
