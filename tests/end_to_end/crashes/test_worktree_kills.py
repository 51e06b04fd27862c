"""One kill, while runs in worktrees are at different points."""

from tests.support.model_server import call
from tests.support.repository import Repository
from tests.support.rig import reached
from tests.support.waiting import eventually

WORK = call("terminal", command="echo new > app.py")


async def test_runs_in_worktrees_end_as_they_would_have(rig, tmp_path):
    repo, begun = Repository(tmp_path / "repo"), tmp_path / "begun"
    fields = {"worktree": True, "workspace": str(repo.path)}
    hanging = f"touch made; if ! test -e {begun}; then touch {begun}; sleep 300; fi"
    in_setup = rig.job(WORK, "Done.", setup=hanging, **fields)
    committed = rig.job(WORK, "Done.", **fields)
    failed = rig.job(WORK, "No.", **fields)
    undone = rig.job(WORK, "No.", **fields)
    seams = [
        rig.worker.seam(committed, "succeed", "before", "_record_branch"),
        rig.worker.seam(failed, "plan_closing", "before", "_record_branch"),
        rig.worker.seam(undone, "undo", "before", "done"),
    ]
    jobs = [await job.start() for job in (in_setup, committed, failed, undone)]
    for seam in seams:
        await reached(seam)
    await eventually(begun.exists)
    rig.worker.kill()
    rig.start_worker()

    runs = [await job.closed() for job in jobs]
    assert [run.status for run in runs] == ["succeeded", "succeeded", "failed", "failed"]
    assert repo.branches() == sorted(run.branch for run in runs[:2])
    assert [repo.changes(run.branch) for run in runs[:2]] == [["M app.py"]] * 2
    assert not list(rig.home.path.glob("worktrees/*"))
    assert not (repo.path / ".git/worktrees").exists()
