"""Runs and effects in a real store, with no workflow, and a tool that counts what it does."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import sqlalchemy as sa
from sqlmodel import SQLModel

from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.ids import OWNER, derived_id, random_id
from perdure.core.messages import ToolSpec
from perdure.core.states import EffectRole, RunStatus
from perdure.effects import approvals, compensation, gate, ledger, lifecycle
from perdure.effects.executor import Executor
from perdure.policy import grants
from perdure.policy.authority import decide_authority
from perdure.policy.intent import Intent
from perdure.store import effects, events, runs
from perdure.store.database import Store
from perdure.store.tables import ApprovalRow, ContractVersionRow, EffectRow, RunRow
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    Tool,
    ToolEnvironment,
    ToolTraits,
    UndoKind,
)
from tests.support.waiting import wait_for

DAY = timedelta(days=1)


def contract(**fields):
    return Contract.model_validate(
        {
            "name": "job",
            "outcome": "It is sent.",
            "authority": {"alone": ["send"]},
            "budget": {"model_calls": 50},
            "verifier": [{"file": "sent.md"}],
            "consumer": {"name": "reader", "decides": "What comes next."},
            **fields,
        }
    )


class Send(Tool):
    """`sent` is the outside world. Each try first raises the next of `troubles`, if any is left."""

    spec = ToolSpec(name="send", description="", parameters={})

    def __init__(self, effect_class=EffectClass.OPAQUE, *, once=False, troubles=(), **traits):
        self.traits = ToolTraits(effect_class, UndoKind.DECLARED, **traits)
        self.once, self.troubles, self.sent = once, list(troubles), []

    def parse(self, arguments):
        return arguments

    def once_per(self, call):
        return call.arguments["to"] if self.once else None

    async def run(self, call):
        if self.troubles:
            raise self.troubles.pop(0)
        if self.traits.effect_class is not EffectClass.KEYED or call.key not in self.sent:
            self.sent.append(call.key)
        return InvocationResult("Sent.", {"key": call.key})

    async def check(self, call):
        if self.traits.effect_class is not EffectClass.CHECKABLE:
            return await super().check(call)
        return InvocationResult("Found.", {"key": call.key}) if call.key in self.sent else None

    async def undo(self, call, receipt, key):
        self.sent.remove(call.key)
        return InvocationResult("Taken back.")


class Books:
    def __init__(self, store, settings, workspace):
        self.store, self.tool_env = store, ToolEnvironment(settings, workspace)
        self.read, self.write = store.read_now, store.write_now

    def start(self, *, principal=OWNER, dry_run=False, run_id=None, **fields):
        """A new run, whose contract has these fields and is granted `send`."""
        terms = contract(**fields)
        version = ContractVersionRow(
            id=derived_id(terms), path="", workspace="", body=terms.dump(), pins={}
        )
        run = RunRow(
            id=run_id or random_id(),
            principal=principal,
            contract=terms.name,
            version_id=version.id,
            dry_run=dry_run,
        )

        def create(db):
            grants.grant_new_tools(db, principal, terms.name, ["send"])
            runs.create(db, run, version)

        self.write(create)
        return Job(self, run.id, terms)

    def effect(self, like):
        """The row, as it is now, of an intent or an effect."""
        return self.read(effects.get, like.id)

    def approval(self, effect):
        return self.read(lambda db: db.get_one(ApprovalRow, effect.approval_id))

    def admit(self, intent, token=None):
        return self.write(gate.admit, intent, token or random_id(), {}, None)

    def done(self, effect, text="Sent.", **fields):
        return self.write(ledger.done, effect, InvocationResult(text, {"said": text}, **fields), {})

    def doubt(self, effect):
        return self.write(ledger.doubt, effect, "It was cut off.", DAY)

    def rule(self, effect, *, happened):
        return self.write(ledger.rule, OWNER, effect.id, happened=happened)

    def answer(self, effect, *, by=OWNER, approved=True, reason=None):
        return self.write(
            approvals.answer, by, effect.approval_id, approved=approved, reason=reason
        )

    def grant(self, contract="job", *, principal=OWNER, **options):
        return self.write(grants.record, principal, contract, "send", **options)

    def backdate(self, row, field, by=timedelta(seconds=1)):
        """Moves a stored moment into the past, so that no test has to wait for it."""
        self.write(lambda db: setattr(db.get_one(type(row), row.id), field, now() - by))

    async def advance(self, intent):
        return await Executor(self.store, intent).advance(self.effect(intent))

    def rows(self):
        """Everything in the store."""

        def dump(db):
            tables = SQLModel.metadata.sorted_tables
            return {t.name: sorted(map(repr, db.connection().execute(t.select()))) for t in tables}

        return self.read(dump)

    def twice(self, change, *args, **options):
        """Makes a change, and sees that making it again alters nothing."""
        before = self.rows()
        result = self.write(change, *args, **options)
        after = self.rows()
        assert after != before
        self.write(change, *args, **options)
        assert self.rows() == after
        return result

    def overlap(self, first, second):
        """Runs the job `second` while the change `first` is made but not yet committed."""
        with ThreadPoolExecutor(1) as thread, self._is_waiting() as is_waiting:

            def hold(db):
                first(db)
                db.flush()
                waiter = thread.submit(second)
                wait_for(lambda: waiter.done() or is_waiting())
                return waiter

            # As another process would, or `second` would wait in this one's own line.
            return Store(self.store.engine).write_now(hold).result()

    @contextmanager
    def _is_waiting(self):
        engine = self.store.engine
        if engine.dialect.name == "postgresql":
            blocked = sa.text("SELECT count(*) FROM pg_locks WHERE NOT granted")
            yield lambda: self.read(lambda db: db.scalar(blocked))
            return
        begun = []

        def note(*_):
            begun.append(True)

        sa.event.listen(engine, "checkout", note)
        try:
            yield lambda: len(begun) > 1
        finally:
            sa.event.remove(engine, "checkout", note)


class Job:
    def __init__(self, books, run_id, terms):
        self.books, self.id, self.contract = books, run_id, terms

    @property
    def run(self):
        return self.books.read(runs.get, self.id)

    def intent(self, tool=None, *, effect_id=None, **arguments):
        tool, effect_id = tool or Send(), effect_id or random_id()
        call = Invocation(self.books.tool_env, arguments or {"to": "ops"}, key=effect_id)
        decision = decide_authority(self.contract.authority, tool, tool.facets(call), confined=True)
        return Intent(effect_id, self.id, self.contract, tool, call, decision=decision)

    def ask_for(self, tool=None, **arguments):
        """A new intent, and the effect as the gate left it."""
        intent = self.intent(tool, **arguments)
        return intent, self.books.admit(intent)

    def undo(self, intent, request=""):
        effect = self.books.read(lambda db: db.get_one(EffectRow, intent.id))
        undo_id, _ = self.books.read(compensation.undo_of, intent.id, request)
        reversal = compensation.UndoTool(intent.tool, intent.call, effect.receipt)
        call = replace(intent.call, arguments={}, key=undo_id)
        return Intent(
            undo_id, self.id, self.contract, reversal, call, EffectRole.UNDO, undoes=intent.id
        )

    def seal(self, outcome=RunStatus.CANCELLED):
        return self.books.write(lifecycle.seal, self.id, outcome, reason="It was stopped.")

    def notes(self):
        return [event.data["text"] for event in self.books.read(events.after, self.id, 0)]


def race(*jobs):
    """Runs each in a thread, all from the same instant. An exception is returned as a result."""
    line = threading.Barrier(len(jobs))

    def run(job):
        line.wait()
        try:
            return job()
        except Exception as error:
            return error

    with ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(run, jobs))
