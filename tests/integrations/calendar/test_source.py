from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from perdure.config.edit import set_value
from perdure.connections import sign_in
from perdure.connections.connection import Connection
from perdure.connections.kinds import OAuthSettings
from perdure.connections.oauth import OAuthTokens
from perdure.contracts.sources import CalendarSource
from perdure.integrations.calendar import source
from perdure.sources import reader
from perdure.store.database import Store
from tests.integrations.calendar.calendars import APPLE, GOOGLE, calendar
from tests.sources.conftest import read, refusal, reread, site, tool_env

__all__ = ["read", "refusal", "reread", "site", "tool_env"]


@pytest.fixture(autouse=True)
def sunday_in_utc_and_monday_in_berlin(tool_env, monkeypatch):
    set_value(tool_env.settings, "timezone", "Europe/Berlin")
    monkeypatch.setattr(source, "now", lambda: datetime(2026, 3, 29, 23, tzinfo=UTC))


async def test_today_is_that_of_the_persons_zone(tool_env, read):
    (tool_env.workspace / "a.ics").write_text(APPLE)
    (tool_env.workspace / "b.ics").write_text(GOOGLE)

    text = await read(calendar="*.ics")

    assert [line for line in text.splitlines() if line.startswith("When")] == [
        "When: Sun 2026-03-29 22:00 to Mon 2026-03-30 06:00",
        "When: Mon 2026-03-30, all day",
        "When: Mon 2026-03-30 07:00 to 07:30",
        "When: Mon 2026-03-30 15:00 to 15:15",
    ]


async def test_an_address_takes_secrets_and_may_fold_a_line_within_a_character(site, reread):
    url = site.page(GOOGLE.encode().replace(b"\xc3\xbc", b"\xc3\r\n \xbc"))

    found = await reread(
        calendar="{input.url}",
        inputs={"url": url},
        headers={"X-Key": "{secret.SITE_PASS}"},
        start=4,
        days=2,
        select="[].[title, organizer]",
    )

    assert found.data == [["Stand-up", "Ann Müller"], ["Moved stand-up", ""]]
    assert site.requests[0][1]["X-Key"] == "open-sesame-42"


async def test_a_header_takes_a_connections_token(tool_env, site):
    with closing(Store.open(tool_env.settings)) as store:
        own = replace(tool_env, store=store)
        connection, oauth = Connection.of(own, "work"), OAuthSettings()
        tokens = OAuthTokens(oauth=oauth, access_token="a-long-token", issued_at=0)
        await connection.records.set("tokens", tokens.model_dump_json())
        await sign_in.record(connection, "oauth", oauth)
        headers = {"Authorization": "Bearer {connection.work}"}
        stated = CalendarSource(calendar=site.page(APPLE.encode()), headers=headers)

        await reader.read(stated, own, "r1", reader.SourceHistory())

    assert site.requests[0][1]["Authorization"] == "Bearer a-long-token"


async def test_webcal_is_https_under_the_rules_of_a_url(site, refusal):
    address = site.page(b"").replace("http", "webcal")

    assert "Could not connect" in (await refusal(calendar=address)).message
    assert "private" in (await refusal(calendar=site.page(b""), public_only=True)).message
    assert not site.requests


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        (b"<html>Sign in</html>", 200, "neither an iCalendar file nor a CalDAV server"),
        (b"", 401, "Check the login"),
        (b"", 404, "answered with 404"),
        (GOOGLE[:300].encode(), 200, "too broken"),
    ],
    ids=["page", "login", "gone", "cut off"],
)
async def test_what_is_no_calendar_is_not_an_empty_day(site, refusal, body, status, said):
    assert said in (await refusal(calendar=site.page(body, status))).message


async def test_an_endless_rule_ends_with_the_time_limit(tool_env, refusal):
    every = ",".join(map(str, range(60)))
    rule = f"RRULE:FREQ=HOURLY;BYMINUTE={every};BYSECOND={every}"
    (tool_env.workspace / "a.ics").write_text(calendar(f"DTSTART:19700101T000000Z\n{rule}"))

    assert "not read in 1s" in (await refusal(calendar="a.ics", timeout="1s")).message
