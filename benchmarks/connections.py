"""A job every five seconds on ten-second tokens, through kills, and then a revoked grant.

`python -m benchmarks.connections [--seconds 600] [--kill-every 20] [--strict]`

The server rotates refresh tokens, and ends the grant if one is used twice. Unless it is `--strict`,
it forgives that while the newer token is unused: no client can save an answer that a kill cuts off.
"""

import argparse
import os
import random
import re
import signal
import time
from collections import Counter

from benchmarks.rig import contract, rig
from tests.support.oauth_server import CLIENT, OAuthServer, agree, visit
from tests.support.receiver import Receiver
from tests.support.waiting import wait_for

TOKEN_SECONDS = 10
_PATIENCE = 120
_SECONDS_LAPSED = 20
"""Long enough for further slots to come, none of which may send a link."""


def trial(home, server, receiver, seconds, kill_every):
    """Returns the figures, and raises AssertionError if a promise is broken."""

    def links():
        return [found for post in receiver.received for found in _links_in(post, server)]

    def runs(*options):
        return home.json("runs", "list", "--limit", 1000, *options)

    _apply_job(home, server, receiver)
    wait_for(lambda: server.calls, _PATIENCE)
    end, kills = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        time.sleep(random.uniform(0.5, 1.5) * kill_every)
        os.kill(killed := wait_for(home.worker_pid, _PATIENCE), signal.SIGKILL)
        wait_for(lambda killed=killed: home.worker_pid() not in (None, killed), _PATIENCE)
        kills += 1
    calls = len(server.calls)
    wait_for(lambda: links() or (len(server.calls) > calls and server.refreshes), _PATIENCE)
    assert not links() and server.sign_ins == 1, "The connection lapsed."

    server.revoke_all()
    revoked = time.monotonic()
    [link] = wait_for(links, _PATIENCE)
    told = time.monotonic() - revoked
    [parked] = runs("--status", "waiting")
    time.sleep(min(seconds, _SECONDS_LAPSED))
    assert visit(agree(link))[0] == 200
    signed_in = time.monotonic()
    wait_for(lambda: home.json("runs", "show", parked["id"])["status"] == "succeeded", _PATIENCE)
    finished = time.monotonic() - signed_in
    home.cli("schedules", "delete", "bench")
    statuses = Counter(run["status"] for run in runs())
    assert links() == [link] and server.sign_ins == 2 and not statuses["failed"], statuses
    stored = b"".join(file.read_bytes() for file in home.path.rglob("*") if file.is_file())
    assert not any(token.encode() in stored for token in server.issued), "A token is in the home."
    return {
        "runs": dict(statuses),
        "kills": kills,
        "refreshes": server.refreshes,
        "refresh tokens used twice": server.reuses,
        "seconds from the revocation to the link": round(told, 1),
        "seconds from the sign-in to the run's end": round(finished, 1),
    }


def _apply_job(home, server, receiver):
    begun = home.json("connect", "api", "--issuer", server.url, "--client-id", CLIENT, "--no-wait")
    home.cli("connect", "api", agree(begun["link"]))
    headers = {"Authorization": "Bearer {connection.api}"}
    note = {"do": {"post": f"{server.url}/notes", "headers": headers}, "idempotent": True}
    job = contract(
        home,
        trigger={"every": "5s"},
        sources=[{"url": f"{server.url}/inbox", "headers": headers}],
        actions={"note": note},
        steps=[{"tool": "note"}],
        tools=["note"],
        authority={"alone": ["note"]},
        verifier={"effect": "note"},
        consumer={"name": "owner", "decides": "Nothing.", "deliver": f"webhook:{receiver.url}"},
    )
    home.cli("apply", job, "--unproven")


def _links_in(post, server):
    return re.findall(rf"{server.url}/authorize[^\s\\\"]+", post.body.decode())[:1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--kill-every", type=float, default=20, help="seconds, on average")
    parser.add_argument("--strict", action="store_true")
    options = parser.parse_args()
    with (
        OAuthServer(TOKEN_SECONDS, forgives_lost_answers=not options.strict) as server,
        Receiver() as receiver,
        rig() as (home, _),
    ):
        figures = trial(home, server, receiver, options.seconds, options.kill_every)
    for name, figure in figures.items():
        print(f"{name}: {figure}")


if __name__ == "__main__":
    main()
