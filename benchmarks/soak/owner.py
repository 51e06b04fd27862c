"""The person who starts each run, answers its approvals and rules on its doubts."""

import asyncio
from dataclasses import dataclass

from temporalio.service import RPCError

from benchmarks.soak.outside import LATENCY
from perdure.client.validation import preflight
from perdure.core.errors import PerdureError
from perdure.core.states import EffectState, RunStatus
from perdure.policy.intent import outgoing_key
from perdure.store import effects, runs
from perdure.store.tables import EffectRow


@dataclass(frozen=True)
class Doubt:
    effect: EffectRow
    happened: bool


class Owner:
    def __init__(self, client, contracts, tickets):
        self.client, self._contracts, self._tickets = client, contracts, tickets
        self.doubts = {}
        """By claim, since an effect that is done again can be cut off again."""
        self.approvals = set()
        self.last_error = {}
        self._to_compensate = set()

    async def poll_activity(self, job):
        """A command that meets an outage is given again."""
        while job.run is None:
            try:
                await self._attend(job)
            except (PerdureError, RPCError) as error:
                self.last_error[job.name] = error
            await asyncio.sleep(0 if job.run else 0.5)

    async def _attend(self, job):
        client = self.client
        if job.run_id is None:
            path = self._contracts[job.contract]
            checked = await asyncio.to_thread(preflight.check, path, client.settings, to_run=True)
            job.run_id = (await client.runs.start(checked, {"job": job.name}, key=job.name)).id
        status = (await client.store.read(runs.get, job.run_id)).status
        if status is RunStatus.RUNNING:
            return
        for approval in (await client.runs.pending(job.run_id))[0]:
            self.approvals.add(approval.id)
            await client.approvals.answer(approval.id, approved=not job.denies)
        doubts = await client.store.read(effects.of_run, job.run_id, EffectState.IN_DOUBT)
        for doubt in doubts:
            # Only then may it compensate by hand, or it would hide an undo that was left out.
            if doubt.role == "undo" or not status.is_open:
                self._to_compensate.add(job.name)
            await self._rule(doubt)
        if doubts or status.is_open:
            return
        if job.name in self._to_compensate and job.ending != "succeeded":
            await client.effects.compensate(job.run_id)
            self._to_compensate.remove(job.name)
        else:
            job.run = await client.runs.get(job.run_id)

    async def _rule(self, doubt):
        await asyncio.sleep(10 * LATENCY)  # A dead worker's request may still be landing.
        happened = self._tickets.got(outgoing_key(self.client.store.uuid, doubt.id))
        self.doubts[doubt.token] = Doubt(doubt, happened)
        await self.client.effects.resolve(doubt.id, happened=happened, as_of=doubt.claimed_at)
