"""Sets everything up, and deals the faults out evenly among the starts of the runs."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from random import Random

import psutil

from benchmarks.soak import faults, jobs, programs
from benchmarks.soak.outside import Model, Tickets
from benchmarks.soak.owner import Owner
from perdure.client import Client
from tests.support.home import Home
from tests.support.receiver import Receiver
from tests.support.waiting import eventually


@dataclass(frozen=True)
class Sample:
    worker: str
    pid: int
    closed: int
    """How many runs had ended."""
    mb: float


class Soak:
    def __init__(self, root, *, seed, runs, fault_count, at_once=40):
        self.root, self.logs, self._at_once = root, root / "logs", at_once
        self.jobs = jobs.plan(runs, Random(seed))
        self.fault_count, self.faults = fault_count, faults.plan(fault_count, Random(seed))
        self.memory = []
        self.trouble = []
        """What went wrong that no check looks for."""

    async def run(self, seconds):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * self._at_once))
        with ExitStack() as stack:
            chaos = await self._set_up(stack)
            self.began = time.time()
            try:
                async with asyncio.timeout(seconds), asyncio.TaskGroup() as group:
                    watching = group.create_task(self._watch())
                    await self._feed(chaos)
                    watching.cancel()
            except* TimeoutError:
                self.trouble.append(f"It was not over after {seconds} s.")
            except* Exception as errors:
                self.trouble.append(repr(errors))
            self.seconds = time.time() - self.began

    def count_open(self):
        return sum(job.run is None for job in self.jobs if job.run_id)

    def count_closed(self):
        return sum(job.run is not None for job in self.jobs)

    async def _set_up(self, stack):
        self.logs.mkdir(parents=True)
        self.model = stack.enter_context(Model(self.jobs))
        self.tickets = stack.enter_context(Tickets())
        self.receiver = stack.enter_context(Receiver())
        database, url = stack.enter_context(programs.database(self.logs))
        server, address = await programs.temporal(self.root, self.logs)
        home = Home(
            self.root,
            **self.model.env(),
            PERDURE_DATABASE_URL=url,
            TEMPORAL_ADDRESS=address,
            PERDURE_AUTOSTART="false",
        )
        self.work = home.work
        self.workers = [programs.worker(f"worker-{n}", home, self.logs) for n in range(3)]
        for program in (server, *self.workers):
            stack.callback(program.close)
        await asyncio.gather(database.start(), server.start())
        await asyncio.gather(*(worker.start() for worker in self.workers))
        contracts = jobs.write_contracts(self.jobs, home.work, self.tickets, self.receiver)
        client = Client(home.settings)
        stack.callback(client.store.close)
        self.owner = Owner(client, contracts, self.tickets)
        by_name = {program.name: program for program in (database, server, *self.workers)}
        return faults.Chaos(by_name, url, self.model, self.tickets, self.count_open)

    async def _feed(self, chaos):
        room, dealt = asyncio.Semaphore(self._at_once), 0
        async with asyncio.TaskGroup() as group:
            for started, job in enumerate(self.jobs, 1):
                await room.acquire()
                task = group.create_task(self.owner.poll_activity(job))
                task.add_done_callback(lambda _: room.release())
                while dealt < len(self.faults) * started // len(self.jobs):
                    await asyncio.sleep(0.5)
                    if not dealt:  # A fault that came before the first run would test nothing.
                        await eventually(self.count_open, programs.PATIENCE)
                    await chaos.begin(self.faults[dealt], group)
                    dealt += 1

    async def _watch(self):
        while True:
            for worker in (worker for worker in self.workers if worker.ready_at):
                if worker.process.poll() is not None:
                    self.trouble.append(f"{worker.name} ended with {worker.process.returncode}.")
                    await worker.start()
                pid = worker.process.pid
                size = psutil.Process(pid).memory_info().rss / 1e6
                self.memory.append(Sample(worker.name, pid, self.count_closed(), size))
            with (self.logs / "progress.log").open("a") as log:
                seconds, dealt = time.time() - self.began, sum(f.open_runs > 0 for f in self.faults)
                print(f"{seconds:.0f} s: {self.count_closed()} runs, {dealt} faults", file=log)
            await asyncio.sleep(2)
