"""Keeping and refreshing tokens, against a server that ends a grant whose old token is reused."""

import asyncio
import json
import subprocess
import sys
from types import SimpleNamespace
from zipfile import ZipFile

import pytest

from perdure.config import edit
from perdure.connections import encryption, locks, placeholders
from perdure.connections.errors import SignInNeeded, TokenUnavailable, TokenWithheld
from perdure.contracts import token_markers
from perdure.core import masking
from perdure.core.clock import now
from perdure.maintenance import backup, principal_data
from perdure.network import http
from perdure.service import idle_connections
from perdure.store.tables import ScheduleRow
from perdure.store.tables.connections import ConnectionRecordRow
from tests.support.oauth_server import Gate
from tests.support.receiver import Receiver
from tests.support.waiting import eventually


async def age(connection, seconds):
    """Makes the stored tokens that much older."""
    tokens = json.loads(await connection.records.get("tokens"))
    tokens |= {key: tokens[key] - seconds for key in ("issued_at", "expires_at")}
    await connection.records.set("tokens", json.dumps(tokens))


def get(connection, url, scheme="Bearer", method="GET"):
    env = SimpleNamespace(**vars(connection), require_store=lambda: connection.store)
    headers = {"Authorization": f"{scheme} {token_markers.marker(connection.name)}"}
    return placeholders.send(
        env, method, url, headers=headers, timeout=60, limit=9999, follow_redirects=True
    )


async def test_a_record_changes_only_from_the_expected_value_and_expires(client):
    records = client.connections.handle("work").records
    assert await records.compare_and_set("a", None, "one")
    assert not await records.compare_and_set("a", None, "two")
    assert await records.compare_and_set("a", "one", "two", -1)
    assert await records.get("a") is None
    racing = (records.compare_and_set("a", None, str(n)) for n in range(8))
    assert sum(await asyncio.gather(*racing)) == 1


async def test_a_token_is_refreshed_five_minutes_before_it_ends(connect, server):
    work = await connect()
    first = await work.access_token()
    await age(work, 3000)
    assert await work.access_token() == first
    await age(work, 400)
    assert await work.access_token() != first
    assert server.refreshes == 1


async def test_workers_that_need_a_token_at_once_refresh_once(connect, server):
    await age(work := await connect(), 4000)
    # Each thread has an event loop of its own, so only the store keeps them apart.
    workers = (asyncio.to_thread(asyncio.run, work.access_token()) for _ in range(4))
    assert len(set(await asyncio.gather(*workers, work.access_token(), work.access_token()))) == 1
    assert (server.refreshes, server.reuses) == (1, 0)


async def test_cancelling_the_caller_does_not_lose_the_new_refresh_token(connect, server):
    await age(work := await connect(), 4000)
    server.gate = Gate()
    asking = asyncio.create_task(work.access_token())
    await eventually(server.gate.reached.is_set)
    asking.cancel()
    await asyncio.wait([asking])
    server.gate.opened.set()
    assert await work.access_token() in server.access
    assert (server.refreshes, server.reuses) == (1, 0)


async def test_a_holder_that_is_killed_in_mid_refresh_is_taken_over(connect, server):
    await age(work := await connect(), 4000)
    server.gate, server.forgives_lost_answers = Gate(), True
    script = (
        "import asyncio; from perdure.connections import connection as c, locks\n"
        "locks.LOCK_SECONDS, s = 1, c.Settings()\n"
        "asyncio.run(c.Connection(s, c.Store.open(s), 'owner', 'work').access_token())"
    )
    with subprocess.Popen([sys.executable, "-c", script], env=work.settings.environ) as holder:
        try:
            await eventually(server.gate.reached.is_set)
        finally:
            holder.kill()
    assert (await get(work, f"{server.url}/api")).status == 200
    assert server.sign_ins == 1


async def test_a_live_holder_keeps_the_lock_however_long_it_takes(client, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_SECONDS", 0.5)
    records, renewals = client.connections.handle("work").records, set()

    def expiry(db):
        return db.get(ConnectionRecordRow, ("owner", "work", "lock")).expires_at

    async def work():
        await eventually(lambda: renewals.add(client.store.read_now(expiry)) or len(renewals) > 1)

    await locks.exclusively(records, work)
    assert await records.get("lock") is None


async def test_a_lost_answer_is_asked_for_again_at_once(connect, server):
    await age(work := await connect(), 4000)
    server.gate, server.forgives_lost_answers = Gate(drops=True), True
    server.gate.opened.set()
    assert await work.access_token() in server.access


@pytest.mark.parametrize("status", [503, 429, 403])
async def test_a_failing_token_endpoint_is_no_lapse(connect, server, client, status):
    work = await connect()
    first, server.token_failures = await work.access_token(), [status] * 2
    await age(work, 3400)
    assert await work.access_token() == first
    await age(work, 400)
    with pytest.raises(TokenUnavailable, match=f"answered {status}"):
        await work.access_token()
    assert (await client.connections.get("work")).state == "connected"
    assert await work.access_token() != first


async def test_a_401_is_sent_once_more_with_a_new_token_and_a_refusal_lapses(
    connect, server, client
):
    work = await connect()
    server.end_access_tokens()
    assert (await get(work, f"{server.url}/api")).status == 200
    assert [status for *_, status in server.calls] == [401, 200]
    server.revoke_all()
    with pytest.raises(SignInNeeded, match="invalid_grant"):
        await get(work, f"{server.url}/api")
    assert (await client.connections.get("work")).state == "needs_sign_in"


async def without_refresh_token(connection):
    tokens = json.loads(await connection.records.get("tokens")) | {"refresh_token": None}
    await connection.records.set("tokens", json.dumps(tokens))
    return connection


async def test_one_jobs_401_does_not_stop_the_others_whose_token_works(connect, server):
    work = await without_refresh_token(await connect())
    with pytest.raises(SignInNeeded, match="got a 401"):
        await get(work, f"{server.url}/api", "Baerer")
    assert (await get(work, f"{server.url}/api")).status == 200
    server.revoke_all()
    with pytest.raises(SignInNeeded):
        await get(work, f"{server.url}/api")


async def test_a_401_after_a_redirect_elsewhere_is_no_lapse(connect, server, client):
    work = await without_refresh_token(await connect())
    with Receiver() as moved:
        moved.fail(303, headers={"Location": f"{server.url}/api"})
        assert (await get(work, moved.url, method="POST")).status == 401
    assert (await client.connections.get("work")).state == "connected"


async def test_a_token_is_never_sent_unencrypted(connect):
    with pytest.raises(TokenWithheld, match="unencrypted"):
        await placeholders.token_of(await connect(), "http://api.example.com/a", 10)


async def test_a_token_goes_only_to_its_hosts(connect, server):
    work = await connect(hosts=("api.example.com",))
    with pytest.raises(http.NotSent, match=r"goes only to api\.example\.com") as refusal:
        await get(work, f"{server.url}/api")
    assert not refusal.value.passing and not server.calls


async def test_a_connection_is_one_principals(connect, client):
    await connect()
    other = client.acting_as("mallory").connections
    assert await other.all() == []
    with pytest.raises(SignInNeeded):
        await other.handle("work").access_token()

    def copy(db):
        row = db.get(ConnectionRecordRow, ("owner", "work", "tokens"))
        db.add(ConnectionRecordRow(**row.model_dump() | {"principal": "mallory"}))

    await client.store.write(copy)
    assert await other.handle("work").records.get("tokens") is None


async def test_a_new_process_masks_tokens_that_were_replaced(connect, server, monkeypatch):
    await age(work := await connect(), 4000)
    await work.access_token()
    monkeypatch.setattr(masking, "_tokens", {})
    monkeypatch.setattr(masking, "_token_names", {})
    masker = work.settings.masker()
    await work.store.read(work.records.mask_recent)
    assert {masker.text(token) for token in server.issued} == {"[secret:connection_work]"}
    assert masker.split_stream(f"a {server.issued[0][:20]}")[0] == "a "


async def test_a_backup_holds_no_token_and_no_key_and_an_erasure_leaves_nothing(
    connect, server, client, tmp_path
):
    await connect()
    key = client.settings.get(encryption.VARIABLE)
    backup.write(client.settings, client.store, tmp_path / "backup.zip", secrets=False)
    with ZipFile(tmp_path / "backup.zip") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"connection_records" in content
    assert not any(secret.encode() in content for secret in (key, *server.issued))
    with ZipFile(tmp_path / "export.zip", "w") as archive:
        assert (await client.store.read(principal_data.export, "owner", archive))["connections"]
    await client.store.write(principal_data.erase, "owner")
    assert await client.store.read(principal_data.count, "owner") == {}


@pytest.mark.parametrize(("paused", "refreshes"), [(None, 1), ("It was restored.", 0)])
async def test_an_idle_connection_is_refreshed_daily_for_a_job(
    connect, server, books, paused, refreshes
):
    work = await connect()
    version = books.start().run.version_id
    job = ScheduleRow(
        principal="owner", contract="job", version_id=version, anchor=now(), paused=paused
    )
    await work.store.write(lambda db: db.add(job))
    for _ in range(2):
        await age(work, 3600)
        await idle_connections.refresh(work.settings, work.store)
    assert server.refreshes == refreshes


async def test_a_home_without_the_key_says_so_and_lapses_nothing(connect, client):
    work = await connect()
    key = client.settings.get(encryption.VARIABLE)
    edit.unset_value(client.settings, encryption.VARIABLE)
    with pytest.raises(TokenWithheld, match=f"Copy {encryption.VARIABLE}"):
        await work.access_token()
    assert encryption.VARIABLE in (await client.connections.get("work")).problem
    edit.set_variable(client.settings, encryption.VARIABLE, key)
    assert await work.access_token()
