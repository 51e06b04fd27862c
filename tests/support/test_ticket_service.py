import asyncio

import pytest

from perdure.network import http
from tests.support.ticket_service import TicketService
from tests.support.waiting import eventually


def post(service, path="/tickets"):
    options = {"timeout": 60, "limit": 1000, "follow_redirects": False}
    return http.send("POST", service.url + path, headers={"Idempotency-Key": "k"}, **options)


@pytest.mark.parametrize(
    ("honours_keys", "path", "count"),
    [(True, "/tickets", 1), (True, "/plain/tickets", 2), (False, "/tickets", 2)],
)
async def test_a_repeat_counts_unless_keys_are_honoured(honours_keys, path, count):
    with TicketService(honours_keys=honours_keys) as service:
        service.fail("POST /tickets/*/close", 500, nth=2, after=True)
        for _ in range(2):
            await post(service, path)
        closes = [(await post(service, "/tickets/1/close")).status for _ in range(3)]
    assert (len(service.created), len(service.undone), closes) == (count, 3, [200, 500, 200])


@pytest.mark.parametrize(
    ("after", "ending", "count"), [(False, "release", 1), (False, "drop", 0), (True, "drop", 1)]
)
async def test_a_held_request_outlives_its_sender(after, ending, count):
    with TicketService() as service:
        hold = service.hold("POST /tickets", after=after)
        sender = asyncio.create_task(post(service))
        await eventually(hold.reached.is_set)
        assert len(service.created) == after
        sender.cancel()
        await eventually(hold.abandoned.is_set)
        getattr(hold, ending)()
        await eventually(hold.finished.is_set)
        assert len(service.created) == count
        assert ((await post(service)).status, len(service.created)) == (201, 1)
