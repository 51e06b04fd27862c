import gzip
import logging
import socket

import pytest

from perdure.network import http
from tests.support.declared_tools import refusing_url
from tests.support.ticket_service import TicketService


@pytest.fixture
def service():
    with TicketService() as service:
        yield service


def send(url, method="GET", **options):
    usual = {"headers": {}, "timeout": 60, "limit": 1000, "follow_redirects": True}
    return http.send(method, url, **usual | options)


async def test_any_status_is_returned_after_one_request(service):
    service.fail("GET /tickets", 503, body=b"busy", headers={"Retry-After": "1"})
    answer = await send(f"{service.url}/tickets")
    assert (answer.status, answer.text, answer.headers["retry-after"]) == (503, "busy", "1")
    assert len(service.requests) == 1


@pytest.mark.parametrize(("size", "truncated"), [(1000, False), (20_000_000, True)])
async def test_the_limit_counts_bytes_after_decompression(service, size, truncated):
    packed = gzip.compress(b"a" * size, 1)
    service.fail("GET *", 200, body=packed, headers={"Content-Encoding": "gzip"})
    answer = await send(service.url)
    assert (answer.body, answer.truncated) == (b"a" * 1000, truncated)


@pytest.mark.parametrize(
    ("body", "charset"),
    [
        ("café".encode("latin-1"), "ISO-8859-1"),
        ("café".encode("utf-8-sig"), "latin-1"),
        ("café".encode("utf-16"), "utf-8"),
        ("café".encode(), "no-such"),
        ("café".encode(), "hex"),
    ],
)
def test_text_is_decoded_as_it_was_written(body, charset):
    assert (
        http.Response(200, {"content-type": f"text/html; charset={charset}"}, body).text == "café"
    )


async def test_a_refused_connection_sent_nothing_and_shows_no_credentials():
    with refusing_url() as url, pytest.raises(http.NotSent, match=r"/hook: .*refused") as raised:
        await send(url.replace("//", "//ann:hunter2@") + "/hook?token=hunter2")
    assert raised.value.passing
    assert "hunter2" not in str(raised.value)


async def test_a_time_out_in_the_tls_handshake_sent_nothing():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(http.NotSent) as raised:
        await send(f"https://127.0.0.1:{silent.getsockname()[1]}/", timeout=0.3)
    assert raised.value.passing


@pytest.mark.parametrize("url", ["", "tickets", "file:///x", "http://", "http://127.0.0.1:99999/"])
async def test_a_bad_url_is_not_worth_another_try(url):
    with pytest.raises(http.NotSent, match="not valid") as raised:
        await send(url)
    assert not raised.value.passing


async def test_a_header_cannot_hold_a_second_header(service):
    with pytest.raises(http.NotSent, match="X-Note") as raised:
        await send(service.url, headers={"X-Note": "hunter2\r\nX-Admin: 1"})
    assert "hunter2" not in str(raised.value)
    assert service.requests == []


async def test_a_dropped_connection_may_have_been_received(service):
    service.drop("POST /tickets", after=True)
    with pytest.raises(http.NoAnswer) as raised:
        await send(f"{service.url}/tickets", "POST", content=b"{}")
    assert raised.value.partial is None
    assert len(service.requests) == 1


async def test_half_a_body_is_never_taken_for_the_whole(service):
    service.fail("GET *", 200, body=b"half", headers={"Content-Length": "99"})
    with pytest.raises(http.NoAnswer, match="broke off") as raised:
        await send(service.url)
    assert (raised.value.partial.status, raised.value.partial.body) == (200, b"half")


async def test_headers_follow_a_redirect_only_within_the_origin(service):
    with TicketService() as other:
        service.fail("GET /a", 302, headers={"Location": "/b"})
        service.fail("GET /b", 302, headers={"Location": f"{other.url}/tickets"})
        answer = await send(f"{service.url}/a", headers={"X-Api-Key": "hunter2"})
    assert (answer.status, answer.url) == (200, f"{other.url}/tickets")
    assert [seen.headers["X-Api-Key"] for seen in service.requests] == ["hunter2"] * 2
    assert other.requests[0].headers["X-Api-Key"] is None


async def test_a_body_does_not_follow_a_redirect_to_another_origin(service):
    with TicketService() as other:
        service.fail("POST *", 307, headers={"Location": other.url})
        assert (await send(service.url, "POST", content=b"private")).status == 307
    assert other.requests == []


async def test_a_redirect_loop_ends(service):
    for _ in range(http.MOST_REDIRECTS + 1):
        service.fail("GET *", 302, headers={"Location": "/again"})
    with pytest.raises(http.NoAnswer, match="redirects more than"):
        await send(service.url)


async def test_a_query_stays_out_of_the_log(service, caplog):
    caplog.set_level(logging.INFO)
    await send(f"{service.url}/tickets?token=hunter2")
    assert "hunter2" not in caplog.text
