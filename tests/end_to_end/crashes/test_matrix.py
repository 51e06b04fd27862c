"""Every crash window, for every effect class, under a kill and under a freeze and thaw.

One run for each cell is brought to its window on one worker, which is then killed or frozen, and a
second worker finishes them all. Each test reads what the stand-ins saw of one cell.
"""

import asyncio
from dataclasses import dataclass, field

import pytest
import pytest_asyncio

from tests.support.rig import PATIENCE, WRITES, Job, SeamRig, reached, ticket
from tests.support.seam import Seam
from tests.support.waiting import eventually

SEAMS = {
    "reply_received": ("think", "before", "pay_and_record"),
    "reply_recorded": ("think", "after", "pay_and_record"),
    "claim_made": ("act", "after", "admit"),
    "effect_done": ("act", "before", "done"),
    "result_committed": ("act", "after", "done"),
    "undo_claimed": ("undo", "after", "admit"),
    "undo_done": ("undo", "before", "done"),
    "delivery_claimed": ("deliver", "after", "admit"),
    "delivery_done": ("deliver", "before", "done"),
}
# A read has no row in the ledger. These are the same moments in its life.
READ_SEAMS = {
    "claim_made": ("act", "after", "is_granted"),
    "effect_done": ("act", "before", "_record"),
    "result_committed": ("act", "after", "_record"),
}
IN_FLIGHT = ("request_lost", "request_lands_late")
MID_CALL = ("claim_made", *IN_FLIGHT, "effect_done")
MID_UNDO = ("undo_claimed", "undo_done")
MID_DELIVERY = ("delivery_claimed", "delivery_done")
WINDOWS = (*SEAMS, *IN_FLIGHT)
PATHS = {"read": "GET /tickets", "keyed": "POST /tickets"}

UNDECIDABLE = [
    (window, tool)
    for window in ("claim_made", "effect_done")
    for tool in ("key_expired", "check_broken")
]
CELLS = [(window, tool) for window in WINDOWS for tool in ("read", *WRITES)] + UNDECIDABLE
IN_DOUBT = {
    **{(window, "opaque"): "stopped before it recorded" for window in (*MID_CALL, *MID_UNDO)},
    **{cell: "key has expired" for cell in UNDECIDABLE if "key_expired" in cell},
    **{cell: "check cannot answer" for cell in UNDECIDABLE if "check_broken" in cell},
    # A ticket that is still there may mean that the undo was lost, or that it leaves the ticket.
    ("undo_claimed", "checkable"): "check cannot answer",
}


@dataclass
class Cell:
    window: str
    tool: str
    job: Job
    held: object
    asked_before: list = field(default_factory=list)
    reads_before: int = 0
    doubts: list = field(default_factory=list)
    """Those that the second worker was left with, before any thaw or ruling."""
    asked_in_doubt: list = field(default_factory=list)
    run: object = None


def prepare(rig, worker, window, tool):
    replies = [ticket(tool), "Done."]
    if window in MID_UNDO:
        # A read has no undo, so its run has something else to undo.
        replies[1:] = [ticket("keyed")] * (tool == "read") + ["This fails the verifier."]
    # The time-out is short only where the second worker must wait it out.
    waits = (window, tool) in IN_DOUBT or (tool == "checkable" and window in MID_CALL[:2])
    job = rig.job(
        *replies,
        name=f"{window}-{tool}".replace("_", "-"),
        timeout="10s" if waits else "3m",
        budget={"retries": 1 if waits else 10},
    )
    if tool == "check_broken":
        for _ in range(100):
            job.tickets.fail("GET /broken", 503)
    if window in IN_FLIGHT:
        held = job.tickets.hold(PATHS.get(tool, "POST /plain/tickets"))
    else:
        held = worker.seam(job, *(SEAMS | READ_SEAMS if tool == "read" else SEAMS)[window])
    return Cell(window, tool, job, held)


async def bring_to_windows(worker, cells):
    """A few at a time, to spare the heartbeats. Requests in flight go last, as they time out."""

    async def bring(cell):
        await cell.job.start()
        await reached(cell.held)
        worker.shut_out(cell.job)
        cell.asked_before = list(cell.job.asked)
        cell.reads_before = cell.job.count("GET", "/tickets")

    parked = [cell for cell in cells if cell.window not in IN_FLIGHT]
    batches = [parked[n : n + 8] for n in range(0, len(parked), 8)]
    for batch in (*batches, [cell for cell in cells if cell.window in IN_FLIGHT]):
        await asyncio.gather(*map(bring, batch))


async def end_requests_in_flight(cells):
    """A late one lands only after the second worker has resent it, or looked for it in vain."""
    for cell in cells:
        if cell.window == "request_lost":
            cell.held.drop()
    late = [cell for cell in cells if cell.window == "request_lands_late"]

    def all_landed():
        for cell in late:
            if cell.tool == "opaque" or len(cell.job.tickets.requests) > 1:
                cell.held.release()
        return all(cell.held.finished.is_set() for cell in late)

    await eventually(all_landed, PATIENCE)


async def thaw(worker, cells):
    """Lets it do all that it was about to do."""
    seams = [cell.held for cell in cells if isinstance(cell.held, Seam)]
    for seam in seams:
        seam.release()
    worker.thaw()
    await eventually(lambda: all(seam.has("finished") for seam in seams), PATIENCE)


async def rule_with_the_truth(client, cell):
    for doubt in await cell.job.doubts():
        happened = bool(cell.job.undone if doubt.role == "undo" else cell.job.created)
        await client.effects.resolve(doubt.id, happened=happened, as_of=doubt.tried_at)
        if doubt.role == "undo":
            await client.effects.compensate(cell.job.id)


@pytest_asyncio.fixture(
    scope="module",
    loop_scope="module",
    params=[pytest.param(how, marks=pytest.mark.xdist_group(how)) for how in ("kill", "freeze")],
)
async def crash(request, temporal_address, tmp_path_factory):
    with SeamRig(tmp_path_factory.mktemp(request.param), temporal_address) as rig:
        first = rig.start_worker()
        cells = [prepare(rig, first, *cell) for cell in CELLS]
        first.wait_until_ready()
        await bring_to_windows(first, cells)
        getattr(first, request.param)()

        rig.start_worker()
        await end_requests_in_flight(cells)
        for cell in cells:
            await cell.job.at_rest()
            cell.doubts, cell.asked_in_doubt = await cell.job.doubts(), list(cell.job.asked)
        if request.param == "freeze":
            await thaw(first, cells)
        for cell in cells:
            await rule_with_the_truth(rig.client, cell)
        for cell in cells:
            cell.run = await cell.job.closed()
    return Crash(request.param, {(cell.window, cell.tool): cell for cell in cells}, rig.logs())


@dataclass
class Crash:
    how: str
    cells: dict = field(repr=False)
    logs: str = field(repr=False)


def each(cells):
    return pytest.mark.parametrize(("window", "tool"), list(cells))


pytestmark = pytest.mark.timeout(480)


@each(cell for cell in CELLS if cell[0] not in MID_UNDO and cell[1] != "read")
def test_an_effect_happens_exactly_once(crash, window, tool):
    cell = crash.cells[window, tool]
    assert (cell.job.created, cell.job.undone) == ([tool], [])
    assert cell.run.status == "succeeded"
    assert [(effect.state, effect.duplicate) for effect in cell.run.effects] == [("done", None)]


@each(cell for cell in CELLS if cell[0] in MID_UNDO)
def test_an_undo_happens_exactly_once(crash, window, tool):
    cell = crash.cells[window, tool]
    assert cell.job.created == cell.job.undone == ["keyed" if tool == "read" else tool]
    assert (cell.run.status, cell.run.failure.layer) == ("failed", "verifier")
    assert [effect.state for effect in cell.run.effects] == ["compensated"]


@pytest.mark.parametrize("window", WINDOWS)
def test_a_read_runs_again_only_if_its_result_was_not_recorded(crash, window):
    cell = crash.cells[window, "read"]
    was_recorded = window in ("result_committed", *MID_UNDO, *MID_DELIVERY)
    since_the_crash = cell.job.count("GET", "/tickets") - cell.reads_before
    assert (since_the_crash == 0) is was_recorded
    assert cell.run.status == ("failed" if window in MID_UNDO else "succeeded")


@each(CELLS)
def test_a_recorded_reply_is_not_requested_again(crash, window, tool):
    cell = crash.cells[window, tool]
    recorded = set() if window == "reply_received" else set(cell.asked_before)
    since_the_crash = cell.job.asked[len(cell.asked_before) :]
    assert set(since_the_crash) == set(range(len(cell.job.replies))) - recorded


@each(CELLS)
def test_only_what_cannot_be_known_ends_in_doubt(crash, window, tool):
    cell = crash.cells[window, tool]
    if (window, tool) in IN_DOUBT:
        [doubt] = cell.doubts
        assert IN_DOUBT[window, tool] in doubt.reason
        assert cell.asked_in_doubt == cell.asked_before, "The model must not hear of it."
    else:
        assert cell.doubts == []


@each(cell for cell in CELLS if cell[0] in MID_DELIVERY)
def test_a_report_is_delivered_once(crash, window, tool):
    cell = crash.cells[window, tool]
    assert cell.job.delivered == ["Done.\n"]
    assert [sent.state for sent in cell.run.delivery] == ["delivered", "delivered"]


def test_a_thawed_worker_that_did_the_effect_settles_the_doubt_itself(crash):
    [effect] = crash.cells["effect_done", "opaque"].run.effects
    assert effect.ruled_by == {"kill": "owner", "freeze": None}[crash.how]


def test_no_worker_meets_a_bug(crash):
    assert "Traceback" not in crash.logs
