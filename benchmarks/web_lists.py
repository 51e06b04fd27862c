"""The web app's lists with 100,000 runs, beside 100. `python -m benchmarks.web_lists`"""

import shutil
import time
from contextlib import ExitStack, closing
from datetime import timedelta
from statistics import median

from lxml import html
from sqlalchemy import insert, select

from benchmarks.rig import contract, rig
from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.core.ids import random_id
from perdure.store import runs
from perdure.store.database import Store
from perdure.store.paging import Cursor
from perdure.store.tables import AttemptRow, RunRow, SessionRow
from tests.gateway.web.visitor import Visitor
from tests.support.http_server import serving

COUNTS, JOBS, ROUNDS = (100, 100_000), 10, 7
SPAN = timedelta(days=29)
QUIET = {"report": None, "news": [], "in_inbox": False}
KINDS = (
    *[{}] * 5,
    *[{"in_inbox": False, "verdict": "accepted", "verdict_by": "owner"}] * 5,
    *[QUIET | {"status": "skipped", "outcome": "skipped", "contract": "watch"}] * 7,
    QUIET | {"status": "failed", "outcome": "failed", "failure_layer": "tool", "reason": "No."},
    QUIET | {"contract": "chat", "cause": "message"},
)
"""Of 19 runs: 5 unanswered reports, 5 accepted, 7 idle ticks, a failure and a conversation."""


def pages(run_id):
    deep = Cursor(now() - SPAN * 0.9, "0").text
    return (
        "runs",
        f"runs?after={deep}",
        "runs?job=watch",
        "runs?job=job-1",
        "runs?status=failed",
        "runs?status=running",
        "runs?job=job-1&status=cancelled",
        "runs?hours=168",
        "runs?ticks=all",
        f"runs/{run_id}",
        "inbox",
        "inbox/history",
        f"inbox/history?after={deep}",
        "jobs",
        "jobs/watch",
        "chat",
        "review",
        "sam: inbox",
        "sam: inbox/history",
        "sam: runs",
    )


def fill(db, run_id, count):
    """Copies of a real run with a report of 1 KB, and of a real conversation."""
    real = runs.get(db, run_id).model_dump() | {"report": "news " * 200, "cause": "schedule"}
    session, start = db.scalars(select(SessionRow)).one().model_dump(), now()
    rows, sessions = [], []
    for number in range(count):
        at = start - SPAN * number / count
        own = {"id": random_id(), "contract": f"job-{number % JOBS}", "created_at": at}
        row = real | own | {"ended_at": at} | KINDS[number % len(KINDS)]
        if row["cause"] == "message":
            row["session_id"] = random_id()
            sessions.append(session | {"id": row["session_id"], "updated_at": at})
        rows.append(row | {"verdict_at": at if row["verdict"] else None})
    db.connection().execute(insert(RunRow), rows)
    db.connection().execute(insert(SessionRow), sessions)
    # All count for this month, so that the figure for jobs does not depend on today's date.
    call = runs.attempts(db, run_id)[0].model_dump()
    calls = [call | {"id": row["id"], "run_id": row["id"]} for row in rows if row["report"]]
    db.connection().execute(insert(AttemptRow), calls)


def filled_home(home, run_id, count):
    folder = home.work / f"home-{count}"
    folder.mkdir(mode=0o700)
    for file in home.settings.home.glob("store.db*"):
        shutil.copy(file, folder)
    env = home.env | {"PERDURE_HOME": str(folder)}
    with closing(Store.open(Settings(env))) as store:
        store.write_now(fill, run_id, count)
    return env


def measure(visitor, path):
    """The processor time of this process, which is both the server and its visitor."""
    began = time.process_time()
    answer = visitor.get(f"/{path}")
    seconds = time.process_time() - began
    answer.raise_for_status()
    return seconds, len(html.fromstring(answer.text).xpath("//main//*[contains(@class,'rows')]/li"))


def report(sites, page):
    name, _, path = page.rpartition(": ")
    visitors = [Visitor(site, name or "owner") for site in sites]
    rounds = [[measure(each, path) for each in visitors] for _ in range(ROUNDS + 1)][1:]
    few, many = (median(each[side][0] for each in rounds) * 1000 for side in (0, 1))
    rows = "{} and {}".format(*(count for _, count in rounds[0]))
    print(f"{page[:34]:36}{few:7.0f} ms{many:7.0f} ms{many / few:8.2f}{rows:>12}", flush=True)


def main():
    with rig() as (home, model), ExitStack() as servers:
        model.respond = lambda request: "Done."
        run_id = home.json("run", contract(home))["id"]
        home.cli("ask", "Hello.")
        names = ["watch", *(f"job-{number}" for number in range(JOBS))]
        home.cli("apply", "--unproven", *(contract(home, name) for name in names))
        home.cli("down")
        sites = [servers.enter_context(serving(filled_home(home, run_id, n))) for n in COUNTS]
        print(f"{'':36}{'100 runs':>10}{'100,000':>10}{'ratio':>8}{'rows':>12}")
        for page in pages(run_id):
            report(sites, page)


if __name__ == "__main__":
    main()
