"""The composition root: wires the settings and the store to the workflows and activities.

It stands above `client/`, because the tools in `client/schedules/chat_tools/` apply contracts, and
must do it as a person would.
"""

import asyncio
import gc
import inspect
import logging
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

if __name__ == "__main__":
    from perdure.core import utf8_mode

    utf8_mode.enter()
    gc.set_threshold(20_000)  # Collecting what the imports make is a sixth of a start.

from temporalio.client import Client
from temporalio.worker import Worker

from perdure import service
from perdure.activities.batch_step import BatchActivities
from perdure.activities.compensation import CompensationActivities
from perdure.activities.context import WorkerContext
from perdure.activities.delivery import DeliveryActivities
from perdure.activities.interceptor import HEARTBEAT_SECONDS, HeartbeatInterceptor
from perdure.activities.model.compression import CompressionActivities
from perdure.activities.model.step import ModelActivities
from perdure.activities.payload_converter import PayloadConverter
from perdure.activities.run.end import EndActivities
from perdure.activities.run.items import ItemActivities
from perdure.activities.run.outage_time import OutageActivities
from perdure.activities.run.setup import SetupActivities
from perdure.activities.run.start import StartActivities
from perdure.activities.run.verification import VerificationActivities
from perdure.activities.schedule import ScheduleActivities
from perdure.activities.session import SessionActivities
from perdure.activities.tools.calls import ToolActivities
from perdure.client.schedules import chat_tools
from perdure.config import host_name
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.providers.connections import close_connections
from perdure.service import hosts, janitor, lease_holders, memory_use
from perdure.service.preconditions import Preconditions
from perdure.service.supervisor import fingerprints
from perdure.service.temporal.dispatch import Dispatch
from perdure.service.temporal.workflow_cache import WorkflowCache
from perdure.service.uptime import UptimeRecorder
from perdure.store.database import Store
from perdure.telemetry import export, logs
from perdure.tools import shutdown
from perdure.tools.send_file import SendFile
from perdure.workflows import worker_options

log = logging.getLogger("perdure.worker")

ACTIVITIES = (
    ScheduleActivities,
    StartActivities,
    SetupActivities,
    SessionActivities,
    ModelActivities,
    CompressionActivities,
    ToolActivities,
    VerificationActivities,
    CompensationActivities,
    DeliveryActivities,
    EndActivities,
    BatchActivities,
    ItemActivities,
    OutageActivities,
)
_THREADS = 64


def build(
    temporal: Client,
    worker: WorkerContext,
    uptime: UptimeRecorder,
    queue: str,
    *,
    drain: int,
    slots: int,
) -> Worker:
    groups = [group(worker) for group in ACTIVITIES]
    converter = replace(temporal.data_converter, payload_converter_class=PayloadConverter)
    return Worker(
        Client(**temporal.config() | {"data_converter": converter}),
        task_queue=queue,
        identity=lease_holders.new_holder(),  # By this, its successor knows that it has died.
        # By default the SDK hashes every imported module, which takes half a second.
        build_id=fingerprints.code(),
        max_concurrent_activities=slots,
        max_concurrent_local_activities=slots,
        # Two for each running run. One that moved to another worker stays until it ends.
        max_cached_workflows=2 * max(slots, 100),
        activities=[
            method
            for group in groups
            for name, method in inspect.getmembers(group, inspect.iscoroutinefunction)
            if not name.startswith("_")
        ],
        interceptors=[
            HeartbeatInterceptor(worker.settings, worker.store),
            uptime,
            Preconditions(worker),
        ],
        # A cancellation reaches an activity with the answer to its heartbeat.
        max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
        # How long a dead worker's workflows wait for it before another takes them.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        graceful_shutdown_timeout=timedelta(seconds=drain),
        **worker_options.options(),
    )


async def serve(
    settings: Settings, store: Store | None = None, *, drain: int = 10, slots: int = 100
) -> None:
    """Works until SIGTERM or SIGINT, and then lets running activities finish."""
    logs.set_up(settings)
    memory_use.limit_arenas()
    # The SDK logs a traceback for each failed activity. The interceptor logs only those of bugs.
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    # A copy, because masking reads all of it at each step, and `os.environ` is slow to read.
    settings = Settings(environ := dict(settings.environ))
    host = host_name.own(settings)
    store = store or await asyncio.to_thread(Store.open, settings)
    temporal = await service.connect(settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    dispatch = Dispatch(settings, store, temporal)
    await janitor.after_dead_workers(dispatch)
    gc.freeze()  # Full collections would otherwise walk every imported module, in mid-step.
    gc.set_threshold(20_000)

    worker = WorkerContext(settings, store, dispatch, [*chat_tools.make(dispatch), SendFile()])
    uptime = UptimeRecorder(dispatch, host)
    with export.running(settings, store):
        jobs, chat = (
            build(temporal, worker, uptime, queue, drain=drain, slots=slots)
            for queue in (store.task_queue(host), store.chat_queue(host))
        )
        async with (
            uptime.running(),
            jobs,
            chat,
            hosts.sending_heartbeats(dispatch, host),
            service.worker_presence(settings, environ),
        ):
            log.info("The worker is ready, on task queue %s.", jobs.task_queue)
            upkeep = [
                asyncio.create_task(janitor.keep_sweeping(dispatch, uptime, host)),
                asyncio.create_task(memory_use.keep_trimming(worker)),
                *(
                    asyncio.create_task(WorkflowCache(each).keep_sweeping())
                    for each in (jobs, chat)
                ),
            ]
            await stopping.wait()
            for task in upkeep:
                task.cancel()
            log.info("The worker drains, for up to %d s.", drain)
            # Together, or one would take new work while the other drains.
            await asyncio.gather(jobs.shutdown(), chat.shutdown())
    await shutdown.shut_down()
    await close_connections()
    log.info("The worker has stopped.")


if __name__ == "__main__":
    try:
        asyncio.run(serve(Settings()))
    except PerdureError as error:
        sys.exit(str(error))
