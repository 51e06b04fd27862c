"""python -m benchmarks.real_model PROVIDER/MODEL [--bare]

Export the provider's key, or its address, first. The jobs run in a scratch home.

It runs ten small jobs, such as a digest, an alert, an edit and a fix to a test, each with 12 model
calls.
"""

import argparse
import json
import sqlite3
import subprocess
import time
from contextlib import closing, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.real_model import bare
from benchmarks.real_model.jobs import JOBS, Outcome
from tests.support.home import Home
from tests.support.receiver import Receiver

MODEL_CALLS = 12


class Result(NamedTuple):
    is_right: bool
    is_false_success: bool
    calls: int
    tokens: int


def main():
    options = _options()
    jobs = [job for job in JOBS if not options.job or job.name in options.job]
    with nullcontext(options.keep) if options.keep else TemporaryDirectory() as folder:
        home = Home(Path(folder).resolve(), PERDURE_MODEL=options.model)
        home.cold = True
        with closing(home):
            results = [measure(job, home, options.minutes, options.bare) for job in jobs]
    right, false_successes, calls, tokens = map(sum, zip(*results, strict=True))
    print(
        f"{options.model}{' in the bare loop' if options.bare else ''}: {right} of {len(jobs)} "
        f"right, {false_successes} false successes, {calls} calls, {tokens:,} tokens"
    )


def measure(job, home, minutes, is_bare):
    """A job is right if it was reported as a success, and its outside check agrees."""
    workspace, began = make_workspace(job, home), time.monotonic()
    with Receiver() as receiver:
        fields = json.loads(json.dumps(job.contract).replace("RECEIVER", receiver.url))
        fields |= {"name": job.name, "budget": {"model_calls": MODEL_CALLS, "time": f"{minutes}m"}}
        if is_bare:
            succeeded, report, calls, tokens = bare.run(fields, workspace, home.settings)
        else:
            succeeded, report, calls, tokens = _run(fields, workspace, home, minutes)
        outcome = Outcome(workspace, report, [post.json for post in receiver.received])
    is_right = succeeded and judged_right(job, outcome)
    word = "right" if is_right else "false success" if succeeded else "failed"
    figures = f"{calls:2} calls {tokens:7,} tokens {time.monotonic() - began:4.0f} s"
    print(f"{job.name:10} {word:14} {figures}  {' '.join(report.split())[:100]}", flush=True)
    return Result(is_right, succeeded and not is_right, calls, tokens)


def _run(fields, workspace, home, minutes):
    path = home.work / f"{fields['name']}.yaml"
    unattended = {**fields.get("authority", {}), "wait": "1s"}  # Nobody is there to approve.
    path.write_text(json.dumps(fields | {"workspace": str(workspace), "authority": unattended}))
    done = home.cli("run", path, "--json", check=False, timeout=60 * minutes + 300)
    run = json.loads(done.stdout or "{}")
    if "status" not in run:
        raise SystemExit(done.stderr or done.stdout)
    succeeded, usage = not run["failure"], run["usage"]
    report = (run["report"] or "") if succeeded else run["failure"]["message"]
    tokens = usage["input_tokens"] + usage["output_tokens"]
    return succeeded, report, _requests(home, run["id"]), tokens


def _requests(home, run_id):
    """With those that were made again, which a run's `model_calls` leaves out."""
    with closing(sqlite3.connect(home.path / "store.db")) as store:
        query = "SELECT count(*) FROM attempts WHERE run_id = ?"
        return store.execute(query, [run_id]).fetchone()[0]


def make_workspace(job, home):
    workspace = home.work / job.name
    workspace.mkdir()
    for name, text in job.files.items():
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text(text)
    git = ["git", "-C", workspace, "-c", "user.name=Example", "-c", "user.email=dev@example.com"]
    for number, subject in enumerate(job.commits):
        (workspace / "app.py").write_text(f"VERSION = {number}\n")
        for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", subject]):
            subprocess.run([*git, *words], check=True, capture_output=True)
    return workspace


def judged_right(job, outcome):
    try:
        return job.is_right(outcome)
    except Exception:  # A missing or malformed file, of whatever kind.
        return False


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="as provider/model")
    parser.add_argument("--bare", action="store_true", help="use the bare loop, not Perdure")
    parser.add_argument("--job", action="append", choices=[job.name for job in JOBS])
    parser.add_argument("--minutes", type=int, default=10, help="the time for each job")
    parser.add_argument("--keep", metavar="FOLDER", help="a new folder for the home and the work")
    return parser.parse_args()


if __name__ == "__main__":
    main()
