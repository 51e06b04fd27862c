from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from standardwebhooks import WebhookVerificationError

from perdure.channels import (
    MaybeDelivered,
    Notification,
    NotificationKind,
    Undelivered,
    ensure_webhook_secret,
    webhook,
)
from perdure.config.settings import Settings


async def test_the_official_library_verifies_it_and_a_repeat_is_the_same_event(post, receiver):
    at = datetime(2030, 1, 2, tzinfo=UTC)
    letter = Notification(
        "r1", "digest", "Hm", 'Größe "😀"\n', NotificationKind.IN_DOUBT, "http://ui/r1", at
    )
    for _ in range(2):
        await post(f"webhook:{receiver.url}/hook", letter)
    first, second = receiver.received
    assert first.verified(ensure_webhook_secret(Settings())) == {
        "type": "perdure.in_doubt",
        "timestamp": "2030-01-02T00:00:00+00:00",
        "data": {
            "run": "r1",
            "contract": "digest",
            "subject": "Hm",
            "text": letter.text,
            "link": "http://ui/r1",
        },
    }
    assert (second.body, second.headers["webhook-id"]) == (first.body, "key1")
    with pytest.raises(WebhookVerificationError):
        first.verified("whsec_" + "A" * 32)


def test_the_secret_is_made_once_however_many_ask_and_is_masked():
    (Settings().folder() / ".env").write_text("OTHER=kept")
    with ThreadPoolExecutor(8) as pool:
        [secret] = set(pool.map(ensure_webhook_secret, [Settings() for _ in range(8)]))
    assert Settings().dotenv() == {"OTHER": "kept", webhook.SECRET: secret}
    assert secret not in Settings().masker().text(secret)


async def test_a_given_secret_is_used_and_a_broken_one_sends_nothing(post, receiver, monkeypatch):
    monkeypatch.setenv(webhook.SECRET, "hunter2")
    with pytest.raises(Undelivered, match="base64"):
        await post(f"webhook:{receiver.url}")
    monkeypatch.setenv(webhook.SECRET, secret := "whsec_" + "Q" * 43)
    await post(f"webhook:{receiver.url}")
    [sent] = receiver.requests
    assert sent.verified(secret)["type"] == "perdure.report"
    assert Settings().dotenv() == {}


@pytest.mark.parametrize(
    ("status", "passing"), [(408, True), (429, True), (400, False), (410, False), (307, False)]
)
async def test_a_refusal_or_a_redirect_is_undelivered(post, receiver, status, passing):
    receiver.fail(status, headers={"Location": "/elsewhere"})
    with pytest.raises(Undelivered, match=f"with {status}") as caught:
        await post(f"webhook:{receiver.url}")
    assert (caught.value.passing, len(receiver.requests)) == (passing, 1)


async def test_a_5xx_a_hang_up_or_a_time_out_may_have_been_delivered(post, receiver, monkeypatch):
    receiver.fail(502)
    receiver.drop()
    receiver.hold()
    for seconds in (30, 30, 2):
        monkeypatch.setattr(webhook, "SECONDS", seconds)
        with pytest.raises(MaybeDelivered) as caught:
            await post(f"webhook:{receiver.url}/t0ken")
        assert "t0ken" not in str(caught.value)


async def test_a_2xx_whose_body_breaks_off_is_delivered(post, receiver):
    receiver.fail(202, headers={"Content-Length": 999})
    assert await post(f"webhook:{receiver.url}") == receiver.url


async def test_a_secret_url_is_used_and_never_told(post, receiver, unheard):
    assert await post("webhook:{secret.U}", U=f"{receiver.url}/t0ken?k=1") == "{secret.U}"
    assert receiver.received[0].path == "/t0ken?k=1"
    with pytest.raises(Undelivered, match="refused") as caught:
        await post("webhook:{secret.U}", U=f"http://{unheard}/t0ken")
    assert caught.value.passing
    assert "t0ken" not in caught.value.message
    with pytest.raises(Undelivered, match="config set U"):
        await post("webhook:{secret.U}")
