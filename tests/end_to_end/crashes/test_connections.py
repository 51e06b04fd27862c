from benchmarks.connections import trial
from tests.support.oauth_server import OAuthServer


def test_a_scheduled_job_stays_connected_through_a_kill_and_waits_out_a_revocation(
    quick_home, receiver
):
    with OAuthServer(lifetime=6, forgives_lost_answers=True) as server:
        assert trial(quick_home, server, receiver, seconds=0.1, kill_every=0.5)["kills"] == 1
