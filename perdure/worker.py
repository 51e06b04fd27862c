"""The composition root: wires the settings and the store to the workflows and activities."""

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
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import CompositePayloadConverter
from temporalio.worker import Worker

from perdure import service
from perdure.activities.acting import Acting
from perdure.activities.batching import Batching
from perdure.activities.closing import Ending
from perdure.activities.compressing import Compressing
from perdure.activities.conversing import Conversing
from perdure.activities.delivering import Delivering
from perdure.activities.guard import HEARTBEAT_SECONDS, Guard
from perdure.activities.job import Desk
from perdure.activities.opening import Opening
from perdure.activities.setup import Setup
from perdure.activities.thinking import Thinking
from perdure.activities.ticking import Ticking
from perdure.activities.timing import Timing
from perdure.activities.undoing import Undoing
from perdure.activities.verifying import Verifying
from perdure.client.schedule_tool import ScheduleTool
from perdure.core import hosting
from perdure.core.errors import PerdureError
from perdure.core.settings import Settings
from perdure.providers.connections import close_connections
from perdure.service import hosts, janitor
from perdure.service.dispatch import Dispatch
from perdure.service.preconditions import Preconditions
from perdure.service.uptime import UptimeRecorder
from perdure.store.database import Store
from perdure.telemetry import exporting, logs
from perdure.tools import upkeep
from perdure.workflows import catalogue

log = logging.getLogger("perdure.worker")

ACTIVITIES = (
    *(Ticking, Opening, Setup, Conversing, Thinking, Compressing),
    *(Acting, Verifying, Undoing, Delivering, Ending, Batching, Timing),
)
_THREADS = 64


class _Converter(CompositePayloadConverter):
    """The default converter's JSON. Each type is worked out once, and not in every workflow."""

    _shared = PydanticPayloadConverter()

    def __init__(self) -> None:
        super().__init__(*self._shared.converters.values())


def build(
    temporal: Client, desk: Desk, uptime: UptimeRecorder, queue: str, *, drain: int, slots: int
) -> Worker:
    groups = [group(desk) for group in ACTIVITIES]
    converter = replace(temporal.data_converter, payload_converter_class=_Converter)
    return Worker(
        Client(**temporal.config() | {"data_converter": converter}),
        task_queue=queue,
        max_concurrent_activities=slots,
        # Two for each run at work. One that went on at another worker stays until it is pushed out.
        max_cached_workflows=2 * max(slots, 100),
        activities=[
            method
            for group in groups
            for name, method in inspect.getmembers(group, inspect.iscoroutinefunction)
            if not name.startswith("_")
        ],
        interceptors=[Guard(desk.settings, desk.store), uptime, Preconditions(desk)],
        # A cancellation reaches an activity with the answer to its heartbeat.
        max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
        # How long a dead worker's workflows wait for it before another takes them.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        graceful_shutdown_timeout=timedelta(seconds=drain),
        **catalogue.options(),
    )


async def serve(
    settings: Settings, store: Store | None = None, *, drain: int = 10, slots: int = 100
) -> None:
    """Works until SIGTERM or SIGINT, and then lets running activities finish."""
    logs.set_up(settings)
    # The SDK logs a traceback for each failed activity. The guard logs those that are bugs.
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    # A copy, because masking reads all of it at each step, and `os.environ` is slow to read.
    settings = Settings(environ := dict(settings.environ))
    host = hosting.own(settings)
    store = store or await asyncio.to_thread(Store.open, settings)
    temporal = await service.connect(settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    # Before any work, or a dead worker's program could act after a check has found nothing.
    await janitor.reap(settings)
    gc.freeze()  # Full collections would otherwise walk every imported module, in mid-step.
    from perdure.core import utf8_mode

    utf8_mode.enter()
    gc.set_threshold(20_000)

    dispatch = Dispatch(settings, store, temporal)
    desk = Desk(settings, store, dispatch, [ScheduleTool(dispatch)])
    uptime = UptimeRecorder(dispatch, host)
    with exporting.running(settings, store):
        jobs, chat = (
            build(temporal, desk, uptime, queue, drain=drain, slots=slots)
            for queue in (store.task_queue(host), store.chat_queue(host))
        )
        async with (
            uptime.running(),
            jobs,
            chat,
            hosts.attending(dispatch, host),
            service.worker_presence(settings, environ),
        ):
            log.info("The worker is ready, on task queue %s.", jobs.task_queue)
            sweeping = asyncio.create_task(janitor.keep_sweeping(dispatch, uptime, host))
            await stopping.wait()
            sweeping.cancel()
            log.info("The worker drains, for up to %d s.", drain)
            # Together, or one would take new work while the other drains.
            await asyncio.gather(jobs.shutdown(), chat.shutdown())
    await upkeep.shut_down()
    await close_connections()
    log.info("The worker has stopped.")


if __name__ == "__main__":
    try:
        asyncio.run(serve(Settings()))
    except PerdureError as error:
        sys.exit(str(error))
