"""What an operator can do to a run from Temporal's side, and what its histories must allow."""

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import (
    DeleteWorkflowExecutionRequest,
    ResetWorkflowExecutionRequest,
)
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError
from temporalio.worker import Replayer

from perdure.activities.payload_converter import DATA_CONVERTER
from perdure.workflows import worker_options
from tests.support.rig import LONG_COMMAND, SANDBOXED, WRITES, is_gone, reached, ticket
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("temporal")

EACH_WRITE = [ticket(tool) for tool in WRITES]


async def reset(rig, workflow, task=0):
    """To one of its workflow tasks: by default the first, so that everything is done again."""
    temporal = await rig.temporal()
    events = (await workflow.fetch_history()).events
    tasks = [e for e in events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED]
    await temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=workflow.id),
            workflow_task_finish_event_id=tasks[task].event_id,
            request_id=f"{workflow.id}/{task}",
            reason="A test resets it.",
        )
    )


async def delete(rig, workflow):
    temporal = await rig.temporal()
    await temporal.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=workflow.id),
        )
    )
    dispatch = await rig.client.dispatch()

    async def is_deleted():
        return await dispatch.status_of(workflow.id) is None

    await eventually(is_deleted, 120)


async def histories(rig, workflow):
    """Of each of its executions, oldest first."""
    temporal, found, run_id = await rig.temporal(), [], None
    while run_id != "":
        history = await temporal.get_workflow_handle(workflow.id, run_id=run_id).fetch_history()
        found.insert(0, history)
        started = history.events[0].workflow_execution_started_event_attributes
        run_id = started.continued_execution_run_id
    return found


async def ending_of(workflow):
    async def ended():
        status = (await workflow.describe()).status
        return status if status is not WorkflowExecutionStatus.RUNNING else None

    return (await eventually(ended)).name


@pytest.mark.parametrize(
    ("suffix", "task"),
    [("", 0), ("", -1), ("/turn", 0)],
    ids=["the run, to before its turn", "the run, into its turn", "the turn"],
)
async def test_a_reset_in_mid_effect_repeats_nothing(rig, suffix, task):
    job = rig.job(*EACH_WRITE, "Done.")
    in_flight = job.tickets.hold("POST /plain/tickets", nth=2, after=True)
    await job.start()
    await reached(in_flight)

    await reset(rig, await rig.workflow(job, suffix), task)
    if task == 0:
        await job.waits_for("an earlier attempt")
    in_flight.release()

    assert (await job.closed()).status == "succeeded"
    assert job.created == list(WRITES)
    assert job.asked == [0, 1, 2, 3]
    assert job.delivered == ["Done.\n"]


@pytest.mark.parametrize("last_words", ["Done.", "This fails the verifier."])
async def test_a_reset_of_a_closed_run_returns_its_outcome_and_does_nothing(rig, last_words):
    job = await rig.job(ticket("opaque"), last_words).start()
    before, workflow = await job.closed(), await rig.workflow(job)
    ending, requests = await ending_of(workflow), list(job.tickets.requests)
    [report] = job.folder.glob("out/*")
    report.unlink()

    for task in (2, 0):  # To the start of its turn, and to its very start.
        await reset(rig, workflow, task)
        assert await ending_of(workflow) == ending

    assert await job.view() == before
    assert (job.tickets.requests, job.asked, job.delivered) == (requests, [0, 1], [])


@pytest.mark.parametrize("suffix", ["", "/turn"], ids=["the run", "the turn"])
async def test_a_terminated_run_is_settled_and_closed_and_can_then_be_undone(rig, suffix):
    job = rig.job(ticket("opaque"), ticket("checkable"), ticket("keyed"), "Done.")
    unrecorded = job.tickets.hold("POST /plain/tickets", nth=2, after=True)
    await job.start()
    await reached(unrecorded)

    await (await rig.workflow(job, suffix)).terminate()
    run = await job.closed()
    unrecorded.release()

    assert (run.status, run.failure.layer) == ("failed", "runtime")
    assert "terminated" in run.reason
    assert [effect.state for effect in run.effects] == ["done", "done"]
    assert (job.created, job.undone) == (["opaque", "checkable"], [])
    assert "terminated" in job.delivered[0]

    await delete(rig, await rig.workflow(job, suffix))
    await rig.client.effects.compensate(job.id)
    assert (job.created, job.undone) == (["opaque", "checkable"], ["checkable", "opaque"])


async def test_a_run_that_temporal_has_forgotten_can_still_be_undone(rig):
    job = await rig.job(*EACH_WRITE, "Done.").start()
    await (workflow := await rig.workflow(job)).result()
    await delete(rig, workflow)

    assert len((await rig.client.effects.compensate(job.id)).undone) == 3
    assert (await rig.client.effects.compensate(job.id)).undone == ()
    assert (job.created, job.undone) == (list(WRITES), list(reversed(WRITES)))


async def test_continue_as_new_repeats_and_loses_nothing_and_a_cold_worker_replays_it(rig):
    titles = [f"number {n}" for n in range(8)]
    replies = [ticket(WRITES[n % 3], title) for n, title in enumerate(titles)]
    job = await rig.job(*replies, "This fails the verifier.").start()
    with pytest.raises(WorkflowFailureError):
        await (await rig.workflow(job)).result()

    assert (job.created, job.undone) == (titles, titles[::-1])
    assert job.asked == list(range(9))
    run, turns, undos = [
        await histories(rig, await rig.workflow(job, suffix)) for suffix in ("", "/turn", "/undo")
    ]
    assert len(turns) > 1
    assert len(undos) > 1
    for history in (*run, *turns, *undos):
        await Replayer(**worker_options.options(), data_converter=DATA_CONVERTER).replay_workflow(
            history
        )


async def test_a_cold_worker_replays_a_run_that_waited_and_was_cancelled(rig):
    job = await rig.job(ticket("keyed"), ticket("opaque"), authority={"ask": "opaque"}).start()
    await job.approval()
    await rig.client.runs.cancel(job.id)
    assert await ending_of(await rig.workflow(job)) == "CANCELED"

    assert job.created == job.undone == ["keyed"]
    for suffix in ("", "/turn", "/undo"):
        [history] = await histories(rig, await rig.workflow(job, suffix))
        await Replayer(**worker_options.options(), data_converter=DATA_CONVERTER).replay_workflow(
            history
        )


async def test_a_forged_wake_grants_nothing(rig):
    job = await rig.job(ticket("opaque"), "Done.", authority={"ask": "opaque"}).start()
    approval, turn = await job.approval(), await rig.workflow(job, "/turn")

    await job.waits_for("to approve")
    await (await rig.workflow(job)).signal("wake")
    await turn.signal("wake")
    await job.waits_for("to approve", times=2)

    assert job.tickets.requests == []
    assert (await job.approval()).id == approval.id


@pytest.mark.parametrize("suffix", ["", "/turn"], ids=["the run", "the turn"])
async def test_a_cancel_in_temporal_stops_a_command_and_undoes_the_run(rig, suffix, request):
    rig.client.settings.env_file.write_text("PERDURE_TRUST_TEMPORAL=true\n")
    request.addfinalizer(rig.client.settings.env_file.unlink)
    job = await rig.job(ticket("opaque"), LONG_COMMAND, authority=SANDBOXED).start()
    command = await job.command_started()

    await (await rig.workflow(job, suffix)).cancel()

    assert (await job.closed()).status == "cancelled"
    assert is_gone(command)
    assert not (job.folder / "work.txt").exists()
    assert job.created == job.undone == ["opaque"]
    assert job.delivered == []


@pytest.mark.parametrize("suffix", ["", "/undo"], ids=["the run", "the compensation"])
async def test_a_cancel_in_temporal_does_not_cut_compensation_short(rig, suffix):
    job = rig.job(*EACH_WRITE, "This fails the verifier.")
    first_undo = job.tickets.hold("POST /tickets/*/close")
    await job.start()
    await reached(first_undo)

    await (workflow := await rig.workflow(job, suffix)).cancel()

    async def has_heard():
        last = (await workflow.fetch_history()).events[-1].event_type
        return last not in (
            EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
            EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED,
        )

    await eventually(has_heard)
    first_undo.release()

    assert (await job.closed()).failure.layer == "verifier"
    assert (job.created, job.undone) == (list(WRITES), list(reversed(WRITES)))
    assert "Effects undone: 3. Not undone: 0." in job.delivered[0]
