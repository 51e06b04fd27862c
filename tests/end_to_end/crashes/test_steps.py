"""After a kill, a step gets the values that the run had before it."""

from tests.support.rig import reached
from tests.support.user import titles


async def test_a_kill_between_steps_repeats_none_and_keeps_their_values(rig):
    steps = [
        {"name": "first", "opaque": {"title": "{source.note}"}},
        {"opaque": {"title": "{source.note} after {step.first.id}"}},
        {"finish": {"outcome": "done", "report": "Done."}},
    ]
    job = rig.job(sources={"name": "note", "file": "note"}, steps=steps)
    (job.folder / "note").write_text("Old")
    between = rig.worker.seam(job, "act", "after", "done")
    await job.start()
    await reached(between)
    rig.worker.kill()
    (job.folder / "note").write_text("New")
    rig.start_worker()

    assert (await job.at_rest()).status == "succeeded"
    assert titles(job.tickets.created) == ["Old", "Old after 1"]
