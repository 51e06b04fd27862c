"""Runs the soak, prints its figures, and exits with 1 if a promise was broken.

A quarter of the runs fail their verifier, and an eighth run into a budget. Effects and model calls
are counted at the stand-ins and on the disk. `--seed` fixes the jobs and the faults, but not their
timing. `tests/peers/test_soak.py` is a short form, which CI runs.

One worker is only ever frozen, so that its memory can be followed. It drops what it loaded for
closed runs, and the workflows that ended at another worker, and returns free memory.
"""

import argparse
import asyncio
import shutil
import sys
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.soak import checks, figures
from benchmarks.soak.soaking import Soak


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=1800, help="when to give up")
    given = parser.parse_args()

    root = Path(mkdtemp(prefix="perdure-soak-"))
    soak = Soak(root, seed=given.seed, runs=given.runs, fault_count=given.faults)
    print(f"Seed {given.seed}. Logs are in {soak.logs}, and are kept if it fails.", flush=True)
    asyncio.run(soak.run(given.seconds))
    print(*figures.lines(soak), sep="\n")

    found = [f"{check.__name__}: {breach}" for check in checks.ALL for breach in check(soak)]
    if breaches := [*soak.trouble, *figures.shortfalls(soak), *found]:
        (soak.logs / "breaches.log").write_text("\n".join(breaches))
        (soak.logs / "faults.log").write_text("\n".join(map(str, soak.faults)))
        sys.exit("\n".join([f"Breaches: {len(breaches)}", *breaches[:40]]))
    print("Breaches: 0")
    shutil.rmtree(root)


main()
