import random

from perdure.core.yaml_writer import dump_yaml
from perdure.providers.script_file import read_script
from tests.support.conversations import is_sub_agent
from tests.support.model_server import call, calls, raw_call, say


def test_a_recorded_run_replays_for_nothing_until_the_contract_breaks(user, model):
    steps = [
        say("Let me").stopped("length"),
        calls(call("read_file", path="gone.txt"), raw_call("read_file", "{")),
        call("delegate_task", tasks=[{"goal": "Left."}, {"goal": "Right.", "context": "Mind."}]),
        call("write_file", path="out.txt", content="draft"),
        "Done.",
        call("write_file", path="out.txt", content="final\n{last_result}\n"),
        "Done.",
    ]

    def respond(request):
        if request.is_judge:
            return "**PASS**: Fine." if "final" in request.text else "FAIL\nOnly a draft."
        if is_sub_agent(request):
            return "Went right." if "Right." in request.text else "Went left."
        return steps[request.step]

    model.respond = respond
    job = {
        "tools": ["read_file", "write_file", "delegate_task"],
        "verifier": [{"file": "out.txt"}, {"judge": "Is it finished?"}],
    }
    real = user.run(**job)
    user.cli("runs", "export", real["id"], "--script", "--out", "replies.yaml")
    (user.work / "out.txt").unlink()
    bought = len(model.requests)

    played = user.run("--model", "scripted/replies.yaml", **job)

    assert played["checks"] == real["checks"] and len(real["checks"]) == 4
    assert (user.work / "out.txt").read_text() == "final\n{last_result}\n"
    assert played["usage"]["model_calls"] == bought == len(model.requests)
    said = user.json("runs", "show", played["id"], "--transcript")
    [gathered] = [p["text"] for m in said for p in m["parts"] if "Task 2." in p.get("text", "")]
    assert gathered.index("Went left.") < gathered.index("Went right.")

    job |= {"tools": ["read_file", "delegate_task"], "verifier": {"report": {"matches": "Done"}}}
    broken = user.run("--model", "scripted/replies.yaml", **job, code=1)
    assert "`write_file` worked in the recorded run" in broken["failure"]["message"]


def test_a_run_with_no_model_has_no_script(user):
    run = user.run(steps=[{"write_file": {"path": "a.txt", "content": "a"}}])

    assert "no reply of a model" in user.cli("runs", "export", run["id"], "--script", code=2).err
    assert "fixed steps" in user.cli("runs", "fork", run["id"], "--from-step", 1, code=2).err


def test_any_text_and_value_comes_back_from_the_file_unchanged(tmp_path):
    pick = random.Random(9)
    pieces = [*" \n\n\t\r#:-\"'\\{é\x1b\x85\u2028\ufeff😀", "no", "1.10", "null", "<<:", "a", "---"]
    texts = ["".join(pick.choices(pieces, k=pick.randrange(6))) for _ in range(400)]
    values = [None, True, 0, -1.5, 1e-9, 1e22, 10**20, [], {}, "2026-01-01", "0x1F", "1e3"]
    replies = [{"say": text, "call": [{"t": {text: [text]}}]} for text in texts]
    replies.append({"say": "", "call": [{"t": {"all": values}}]})
    (tmp_path / "s.yaml").write_text(dump_yaml({"replies": replies}))

    read = read_script(tmp_path / "s.yaml").replies

    assert [{"say": each.say, "call": list(each.call)} for each in read] == replies
