import socket
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from perdure.providers import remote
from perdure.providers.base import ErrorClass
from perdure.providers.failures import status_error, stream_error
from perdure.providers.retry_after import retry_after
from tests.support.model_server import KEY, attempts, error, hang_up, overflow, raw, say

RETRY, OVERFLOW, CREDENTIALS, QUOTA, MODEL_GONE, FATAL = ErrorClass


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (error(500), RETRY),
        (error(529), RETRY),
        (error(429), RETRY),
        (error(429, code="insufficient_quota"), QUOTA),
        (error(429, code="enforced_spend_limit_reached"), QUOTA),
        (error(402), QUOTA),
        (error(401), CREDENTIALS),
        (error(403), CREDENTIALS),
        (error(400), FATAL),
        (error(404), FATAL),
        (error(413), OVERFLOW),
        (overflow(), OVERFLOW),
    ],
)
async def test_a_refusal_is_classed_after_exactly_one_request(talk, server, reply, kind):
    server.script(reply)
    failure = await talk.failure()
    assert (failure.kind, failure.maybe_billed, len(server.requests)) == (kind, False, 1)


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        (error(529, "Overloaded"), RETRY),
        (error(400, "Your input exceeds the context window of this model."), OVERFLOW),
        (error(400, "Not allowed.", code="invalid_prompt"), FATAL),
    ],
)
async def test_an_error_in_mid_stream_is_classed_by_what_it_says(talk, server, cause, kind):
    server.script(say("Half of this.").failing(cause))
    failure = await talk.failure()
    assert (failure.kind, failure.maybe_billed) == (kind, True)
    assert cause.message in failure.message


async def test_the_time_to_wait_is_passed_on(talk, server):
    server.script(error(429, retry_after=7))
    assert (await talk.failure()).retry_after == 7


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "1", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "-3"}, 0),
        ({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_in_each_form(headers, seconds):
    assert retry_after(headers) == seconds


def test_retry_after_may_be_a_date():
    tomorrow = format_datetime(datetime.now(UTC) + timedelta(days=1), usegmt=True)
    assert retry_after({"retry-after": tomorrow}) == pytest.approx(86_400, rel=0.01)


@pytest.mark.parametrize(
    "body",
    [
        '{"error": {"code": 400, "type": "exceed_context_size_error", "message": "too big"}}',
        '{"error": {"message": "input length and `max_tokens` exceed context limit: 9 + 3 > 10"}}',
        '{"object": "error", "message": "This model\'s maximum context length is 4096 tokens."}',
        '{"error": "Input length 131393 exceeds the maximum allowed input length of 131040"}',
        '[{"error": {"message": "The input token count (9) exceeds the maximum number"}}]',
        '{"detail": "Prompt too long: 5152 tokens"}',
    ],
)
def test_overflow_is_known_in_other_servers_words(body):
    assert status_error(400, {}, body).kind is OVERFLOW


def test_a_limit_on_tokens_per_minute_is_no_overflow():
    assert status_error(429, {}, "Too many tokens: reduce the length of it").kind is RETRY


def test_a_status_inside_a_stream_counts_like_any_other():
    assert stream_error({"error": {"code": 402, "message": "Add credit."}}).kind is QUOTA


@pytest.mark.parametrize(("status", "billed"), [(200, False), (502, False), (504, True)])
async def test_a_proxys_page_becomes_one_short_line(talk, server, status, billed):
    page = "<html><style>p {}</style>\n<h1>Bad Gateway</h1>" + "<p>more\n</p>" * 200_000
    server.script(raw(page, status=status))
    failure = await talk.failure()
    assert (failure.kind, failure.maybe_billed) == (RETRY, billed)
    assert "Bad Gateway more more" in failure.message
    assert len(failure.message) < 800
    assert not set("<{\n") & set(failure.message)


@pytest.mark.parametrize(
    "reply",
    [
        raw("", "application/json"),
        raw("{}", "application/json"),
        raw('{"choices": [{"mess', "application/json"),
        raw("", "text/event-stream"),
        raw("data: [DONE]\n\n", "text/event-stream"),
        raw("data: {not json\n\n", "text/event-stream"),
        raw("data: [1]\n\n", "text/event-stream"),
    ],
)
async def test_nonsense_with_status_200_is_no_reply(talk, server, reply):
    server.script(reply)
    assert (await talk.failure()).kind is RETRY


async def test_a_refused_connection_costs_nothing_and_shows_no_password(talk):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{unused.getsockname()[1]}"
        talk.env.update(OPENAI_BASE_URL=url, ANTHROPIC_BASE_URL=url)
        failure = await talk.failure()
    assert (failure.kind, failure.maybe_billed) == (RETRY, False)
    assert "_BASE_URL" in failure.message
    assert "hunter2" not in failure.message


async def test_a_refused_key_is_named_and_not_shown(talk, server):
    server.script(error(401, f"Incorrect API key provided: {KEY}"))
    message = (await talk.failure()).message
    assert KEY not in message
    assert message.endswith("_API_KEY.")


async def test_a_kept_connection_closed_at_once_is_replaced_once(talk, server, monkeypatch):
    monkeypatch.setattr(remote, "_STALE_SECONDS", 600)
    server.script(attempts("First.", hang_up(), "Hello.", hang_up()))
    await talk.ask()
    assert (await talk.ask()).message.text == "Hello."
    assert ((await talk.failure()).kind, len(server.requests)) == (RETRY, 5)


async def test_a_new_connection_closed_at_once_may_have_been_billed(talk, server, monkeypatch):
    monkeypatch.setattr(remote, "_STALE_SECONDS", 600)
    server.script(attempts(hang_up(), "Hello."))
    failure = await talk.failure()
    assert (failure.kind, failure.maybe_billed, len(server.requests)) == (RETRY, True, 1)


async def test_a_connection_closed_later_may_have_been_billed(talk, server, monkeypatch):
    monkeypatch.setattr(remote, "_STALE_SECONDS", 0)
    server.script(hang_up())
    failure = await talk.failure()
    assert (failure.kind, failure.maybe_billed, len(server.requests)) == (RETRY, True, 1)
