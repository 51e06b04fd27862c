"""Commands on a store of 100,000 runs, beside one of 100. `python -m benchmarks.many_runs`"""

import time
from datetime import timedelta
from statistics import median

from sqlalchemy import insert

from benchmarks.rig import contract, rig
from perdure.core.clock import now
from perdure.core.ids import random_id
from perdure.store import runs
from perdure.store.database import Store
from perdure.store.tables import RunRow

COMMANDS = (("runs", "list"), ("inbox",), ("review",))
CONTRACTS = 20


def fill(db, model_run, count):
    """Copies of a real run with a report of 1 KB, over the last 29 days."""
    row = runs.get(db, model_run).model_dump() | {"report": "news " * 200, "opened_at": None}
    rows = [
        row
        | {
            "id": random_id(),
            "contract": f"job-{number % CONTRACTS}",
            "created_at": now() - timedelta(days=29) * number / count,
        }
        for number in range(count)
    ]
    db.connection().execute(insert(RunRow), rows)


def seconds(home, command):
    def once():
        began = time.perf_counter()
        home.cli(*command)
        return time.perf_counter() - began

    return median(once() for _ in range(3))


def main():
    with rig() as (home, model):
        model.script("Done.")
        run_id, store = home.json("run", contract(home))["id"], Store.open(home.settings)
        found = []
        for count in (100, 100_000):
            store.write_now(fill, run_id, count)
            found.append([seconds(home, command) for command in COMMANDS])
    print(f"{'':12}{'100 runs':>10}{'100,000':>10}{'ratio':>10}")
    for command, few, many in zip(COMMANDS, *found, strict=True):
        print(f"{' '.join(command):12}{few:9.2f}s{many:9.2f}s{many / few:10.2f}")


if __name__ == "__main__":
    main()
