"""The list of runs and a run's live page, in real Chromium."""

import json
import re

from playwright.sync_api import expect

from perdure.core.ids import random_id
from perdure.store import runs
from perdure.store.tables import RunRow
from tests.gateway.web.test_runs import IDLE, add_steps
from tests.peers.web.person import PATIENCE
from tests.support.conversations import is_sub_agent
from tests.support.model_replies import Gate
from tests.support.model_server import call, say

TOP = "element => Math.round(element.getBoundingClientRect().top)"


def test_a_run_is_followed_to_its_end_without_losing_the_place(user, me, sam):
    gate = Gate()
    replies = [
        call("delegate_task", tasks=[{"goal": "Find this week's prices."}]).saying("I will ask."),
        call("read_file", path="missing.md"),
        call("write_file", path="prices.md", content=f"# Prices\n\nTea: 3\n{'long' * 60}\n"),
        say("Tea costs **3** now. " + "That is all. " * 60).held(gate),
    ]
    user.model.respond = lambda asked: "Tea: 3" if is_sub_agent(asked) else replies[asked.step]
    (user.work / "prices.md").write_text("# Prices\n\nTea: 2\n")
    run_id = user.start(
        name="weekly-prices",
        sources={"file": "prices.md"},
        tools=["delegate_task", "read_file", "write_file"],
        authority={"alone": ["write_file"]},
        budget={"model_calls": 6, "tokens": 200_000, "time": "20m"},
    )
    me.go(f"runs/{run_id}")
    me.see("Step 3")
    assert gate.reached.wait(60)
    expect(me.page.locator("#step-3 .badge")).to_have_text("Done", timeout=PATIENCE)
    summary = me.page.locator("#step-2 summary")
    summary.press("Enter")
    me.check("run-live")
    summary.evaluate("element => element.scrollIntoView()")
    top = summary.evaluate(TOP)

    gate.release()
    me.see("Run again")
    expect(summary).to_be_focused()
    expect(me.page.locator("#step-2 pre")).to_be_visible()
    assert abs(summary.evaluate(TOP) - top) <= 1
    shown = me.page.locator("main").text_content().split()
    me.page.reload()
    assert without_times(shown) == without_times(me.page.locator("main").text_content().split())
    me.check("run-ended")

    me.press("link", "See the diff")
    me.see("-Tea: 2")
    me.check("run-diff")
    me.go(f"runs/{run_id}")
    me.press("link", "Find this week's prices.")
    me.see("Sub-agent")
    me.check("run-sub-agent")
    assert sam.go(f"runs/{run_id}").status == 404
    sam.go("runs")
    sam.see("No runs yet")
    sam.check("runs-empty")


def without_times(words):
    return re.sub(r"just now|\d+ minutes? ago", "", " ".join(words))


def test_a_long_run_makes_room_for_new_steps_and_is_cancelled_with_no_script(
    user, served, me, visit
):
    user.model.script(say("Never.").held(gate := Gate()))
    run_id, write = user.start(), served.client.store.write_now
    assert gate.reached.wait(60)
    write(add_steps, run_id, range(2, 3))
    me.go(f"runs/{run_id}")
    write(add_steps, run_id, range(3, 121), "long " * 500)
    me.see("steps 1 to 50 of 120")
    me.page.locator("#step-50").scroll_into_view_if_needed()
    me.see("Step 60")
    expect(me.page.locator("#step-50")).to_be_in_viewport()
    me.go(f"runs/{run_id}")
    me.press("button", "Cancel…")
    me.check("run-long")
    me.go(f"runs/{run_id}/steps/3")
    me.check("run-step")

    plain = visit(user.name, script=False)
    plain.go(f"runs/{run_id}")
    plain.press("link", "Reload")
    plain.page.get_by_label("Go to step").fill("7")
    plain.press("button", "Go", exact=True)
    plain.see("steps 7 to 56 of 120")
    plain.press("button", "Cancel…")
    plain.press("button", "Cancel the run")
    plain.see("Cancelled.")
    assert user.json("runs", "wait", run_id, code=None)["status"] == "cancelled"


def test_items_are_under_their_parent_and_the_list_is_filtered(user, served, me):
    (user.work / "todo.json").write_text(json.dumps([{"id": "bad-" + "long" * 20}, {"id": "tea"}]))
    finish = {"finish": {"outcome": "done", "report": "{item.id}"}}
    orders = user.start(
        name="orders",
        sources={"name": "todo", "file": "todo.json"},
        for_each={"source": "todo", "key": "id"},
        steps=[finish],
        verifier={"report": {"matches": "^(?!bad)"}},
    )
    user.wait(orders, code=1)
    user.model.script("Three new invoices came in, and none is overdue.")
    user.wait(invoices := user.start(name="invoices"))
    tick = served.client.store.read_now(runs.get, invoices).model_dump() | IDLE
    tick |= {"id": random_id(), "contract": "disk-watch", "in_inbox": False}
    served.client.store.write_now(lambda db: db.add(RunRow(**tick)))

    me.go("runs")
    me.see("Three new invoices")
    me.see("disk-watch: 1 idle tick")
    me.check("runs")
    me.page.get_by_label("Status").select_option("failed")
    me.press("button", "Filter")
    expect(me.page.locator(".runs > li")).to_have_count(1)
    me.press("link", "tea Succeeded")
    me.press("link", "All items of run")
    me.see("Each has a budget of its own")
    me.check("run-items")
