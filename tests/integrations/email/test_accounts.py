import json
from datetime import UTC, datetime

import pytest

from perdure.config.edit import set_value
from perdure.config.settings import Settings
from perdure.contracts.sources import MailSource
from perdure.core.errors import UsageError
from perdure.integrations.email.accounts import find
from perdure.integrations.email.items import LARGEST_MAIL, item_of

ARRIVED = datetime(2026, 5, 1, 12, tzinfo=UTC)


@pytest.fixture
def settings(tmp_path):
    settings = Settings({"PERDURE_HOME": str(tmp_path)})
    for name, principal in (("home", "owner"), ("work", "owner"), ("sams", "sam")):
        account = {"address": f"{name}@b.test", "imap": "imap.b.test", "principal": principal}
        set_value(settings, f"mail.{name}", json.dumps(account))
        set_value(settings, f"MAIL_{name.upper()}_PASSWORD", "a-password")
    return settings


def test_an_account_is_found_by_name_or_address_or_as_the_only_one(settings):
    asked = (("work", "owner"), ("Home@b.test", "owner"), (None, "sam"))

    found = [find(MailSource(mail="INBOX", account=name), settings, who)[0] for name, who in asked]

    assert found == ["work", "home", "sams"]


@pytest.mark.parametrize(
    ("account", "principal", "said"),
    [(None, "owner", "several"), ("sams", "owner", "no mail account"), ("home", "eve", "connect")],
)
def test_nobody_gets_anothers_account(settings, account, principal, said):
    with pytest.raises(UsageError, match=said):
        find(MailSource(mail="INBOX", account=account), settings, principal)


def test_a_profile_cannot_send_the_password_elsewhere(settings):
    profile = settings.for_profile("other")
    profile.profile_folder.mkdir(parents=True)
    profile.config_file.write_text("mail: {sams: {address: a@b.test, imap: other.test}}")

    assert find(MailSource(mail="INBOX"), profile, "sam")[1].imap.host == "imap.b.test"


@pytest.mark.parametrize(
    "raw",
    [
        b"\r\n",
        b"From: " + b"(" * 5000 + b"\r\nDate: 31 Feb 99999 25:00 +9999\r\n\r\n\xff\0",
        b"From: \xc3\xbc@b.test\r\nTo: undisclosed-recipients:;\r\nSubject: =?x?B?*?=\r\n\r\n",
        b"".join(
            b"Content-Type: multipart/mixed; boundary=%d\r\n\r\n--%d\r\n" % (n, n)
            for n in range(1200)
        ),
    ],
    ids=["empty", "comments", "8-bit", "nested"],
)
def test_a_broken_mail_is_still_an_item(raw):
    item = item_of(raw, len(raw), ARRIVED, None)

    assert item["date"] == "2026-05-01T12:00:00+00:00"
    assert b"\\u0000" not in json.dumps(item, ensure_ascii=False).encode()


def test_a_newsletter_loses_its_padding_and_a_huge_mail_its_body():
    raw = b"Content-Type: text/html\r\n\r\n<p>Sale" + b"&zwnj;&nbsp;" * 3000 + b"<p>Ends today"

    assert item_of(raw, len(raw), ARRIVED, None)["text"] == "Sale\n\nEnds today"
    assert "too large" in item_of(raw, LARGEST_MAIL + 1, ARRIVED, None)["text"]
