"""A batch through a restore, a pruning and an erasure."""

import json

from tests.support.model_server import Gate, say


def test_a_batch_stops_at_a_restore_and_its_rows_go_when_pruned_or_erased(
    quick_home, owner_of, make_home, model, tmp_path
):
    owner, gate = owner_of(quick_home), Gate()
    (owner.work / "rows.csv").write_text("prompt\nfirst secret\nsecond secret\n")
    model.respond = lambda _: say("Done.").held(gate)
    batch = owner.json("batch", "rows.csv", "--concurrency", 1, "--detach")["id"]
    assert gate.reached.wait(60)
    owner.cli("backup", tmp_path / "backup.zip")
    gate.release()

    copy = make_home()
    assert copy.json("restore", tmp_path / "backup.zip")["stopped_batches"] == [batch]
    assert copy.json("batch", "show", batch, check=False)["status"] == "stopped"

    assert owner.json("batch", "resume", batch)["passed"] == 2
    theirs = owner.json("batch", "rows.csv", name="ann")["id"]
    owner.cli("principals", "erase", "ann", "--yes")
    assert not (quick_home.path / "batches" / theirs).exists()

    assert (quick_home.path / "batches" / batch).exists()
    owner.cli("prune", "--older-than", "0s")
    owner.cli("batch", "show", batch, "--out", "out.jsonl")
    results = map(json.loads, (owner.work / "out.jsonl").read_text().splitlines())
    assert [(each["passed"], each["data"]) for each in results] == [(True, {})] * 2
    assert not (quick_home.path / "batches" / batch).exists()
