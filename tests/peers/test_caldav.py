"""The `calendar` source against Radicale."""

from datetime import UTC, datetime
from urllib.parse import quote

import httpx2
import pytest

from perdure.integrations.calendar import source
from tests.integrations.calendar.calendars import APPLE, GOOGLE
from tests.peers import radicale
from tests.sources.conftest import read, refusal, reread, tool_env

__all__ = ["read", "refusal", "reread", "tool_env"]

pytestmark = pytest.mark.peers


async def test_from_the_server_the_person_or_one_calendar(tmp_path, monkeypatch, reread, refusal):
    monkeypatch.setattr(source, "now", lambda: datetime(2026, 3, 30, 12, tzinfo=UTC))
    user, password = quote(radicale.USER), "open-sesame-42"
    with radicale.serving(tmp_path, password) as host:
        for name, text in (("work", GOOGLE), ("privé", APPLE)):
            login = radicale.USER, password
            url = f"http://{host}/{user}/{name}/"
            httpx2.put(url, content=text, auth=login, trust_env=False).raise_for_status()

        async def titles(path):
            address = f"http://{user}:{{secret.SITE_PASS}}@{host}/{path}"
            return sorted((await reread(calendar=address, days=6, select="[].title")).data)

        work = ["Moved stand-up", "Stand-up", "Stand-up"]
        assert await titles(f"{user}/work/") == work
        assert await titles("") == ["Birthday", "Floating", work[0], "Night train", *work[1:]]
        assert "Check the login" in (await refusal(calendar=f"http://{user}:no@{host}/")).message
