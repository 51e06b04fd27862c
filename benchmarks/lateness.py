"""From a slot to its first model request, beside bare Schedules. `python -m benchmarks.lateness`"""

import asyncio
import re
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from statistics import median

from temporalio import client

from benchmarks import floor
from benchmarks.rig import contract, rig, wait_until

SINGLE_TICKS = 4


async def bare(address, worker, count, ticks, first_workflow):
    temporal, handles = await client.Client.connect(address), []
    first = int(time.time()) + 3 + count // 10
    every = timedelta(seconds=5 if ticks > 1 else 3600)
    offset = timedelta(seconds=first % every.total_seconds())
    spec = client.ScheduleSpec(
        intervals=[client.ScheduleIntervalSpec(every, offset)],
        start_at=datetime.fromtimestamp(first, UTC),
    )
    for number in range(count):
        name = f"{first_workflow.__name__}-{count}-{number}"
        action = client.ScheduleActionStartWorkflow(
            first_workflow.run, id=name, task_queue=floor.QUEUE
        )
        handles.append(await temporal.create_schedule(name, client.Schedule(action, spec)))
    late = [float(await asyncio.to_thread(worker.stdout.readline)) for _ in range(count * ticks)]
    for handle in handles:
        await handle.delete()
    return late


def perdure(home, model, count, ticks):
    late = []

    def respond(request):
        arrived = time.time()
        slot = re.search(r"slot of \w+ (\S+)\.", request.text)[1]
        late.append(arrived - datetime.fromisoformat(slot).timestamp())
        return "Done."

    model.respond = respond
    at = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=20)
    trigger = {"every": "5s"} if ticks > 1 else {"at": at.isoformat()}
    folder = home.work / f"of-{count}"
    folder.mkdir()
    for number in range(count):
        contract(home, f"{folder.name}/job-{count}-{number}", trigger=trigger, stop={"runs": ticks})
    home.cli("apply", folder, "--unproven")
    wait_until(lambda: len(late) >= count * ticks)
    return late


def main():
    with rig() as (home, model):
        model.script("Done.")
        wait_until((home.path / "service/commands.sock").exists)
        home.cli("run", contract(home))  # so that the worker has imported the provider's SDK
        address = home.json("status")["temporal"]["address"]
        command = [sys.executable, "-m", "benchmarks.floor", address]
        worker = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            print(f"{'schedules':10}{'':10}{'median s':>10}{'latest s':>10}")
            for count, ticks in ((1, SINGLE_TICKS), (50, 1)):
                found = {
                    "bare": asyncio.run(bare(address, worker, count, ticks, floor.Scheduled)),
                    "empty run": asyncio.run(bare(address, worker, count, ticks, floor.EmptySlot)),
                    "perdure": perdure(home, model, count, ticks),
                }
                for name, late in found.items():
                    print(f"{count:<10}{name:10}{median(late):10.2f}{max(late):10.2f}")
        finally:
            worker.kill()


if __name__ == "__main__":
    main()
