"""The `mail` source against a real IMAP server."""

import json
import time

import pytest
from imapclient import IMAPClient

from perdure.config.edit import set_value
from perdure.sources.base import SourceError
from tests.peers import mail
from tests.sources.conftest import reread, tool_env

__all__ = ["reread", "tool_env"]

pytestmark = mail.MARKS

ANN = "Ann Müller <ann@people.test>"
HOUR = 3600


@pytest.fixture
def rig(tool_env):
    with mail.PostOffice() as running:
        account = {"address": mail.AGENT, "imap": running.config["imap"]}
        set_value(tool_env.settings, "mail.home", json.dumps(account))
        set_value(tool_env.settings, "MAIL_HOME_PASSWORD", mail.PASSWORD)
        yield running


@pytest.fixture
def imap(rig):
    with IMAPClient("127.0.0.1", rig.imap_port, ssl=False) as client:
        client.login(mail.AGENT, mail.PASSWORD)
        yield client


@pytest.fixture
def inbox(rig, reread):
    async def inbox(after=None, **fields):
        return await reread(after, **{"mail": rig.folder} | fields)

    return inbox


def raw(subject):
    return f"From: ann@people.test\r\nSubject: {subject}\r\n\r\nHello.\r\n".encode()


def subjects(content):
    return [item["subject"] for item in content.data]


async def test_a_mail_is_data_and_text_and_stays_unread(rig, imap, inbox):
    file = mail.OutboundFile("Übersicht.pdf", "application/pdf", b"%PDF")
    date = "Fri, 01 May 2026 10:00:00 +0200"
    sent = rig.write(ANN, "Hello.\n## Not a mail", subject="Größe", file=file, Date=date)

    found = await inbox()

    (item,) = found.data
    assert item | {"id": "", "date": ""} == {
        "id": "",
        "date": "",
        "from": "ann@people.test",
        "from_name": "Ann Müller",
        "to": [mail.AGENT],
        "subject": "Größe",
        "message_id": sent["Message-ID"],
        "text": "Hello.\n## Not a mail",
        "attachments": ["Übersicht.pdf"],
    }
    assert found.text.startswith("## Größe\nFrom: Ann Müller <ann@people.test>\n")
    assert found.text.endswith("Attachments: Übersicht.pdf\n> Hello.\n> ## Not a mail")
    assert (await inbox(select="[].from")).data == ["ann@people.test"]
    imap.select_folder(rig.folder, readonly=True)
    assert len(imap.search("UNSEEN")) == 1


async def test_a_failed_or_limited_run_loses_nothing(rig, inbox):
    empty = await inbox()
    for subject in "abc":
        rig.deliver(raw(subject))

    failed, first = await inbox(empty, limit=2), await inbox(empty, limit=2)
    rig.deliver(raw("d"))
    second = await inbox(first, limit=2)
    last = await inbox(second)

    assert [*map(subjects, (failed, first, second))] == [["a", "b"], ["a", "b"], ["c", "d"]]
    assert first.text.endswith("[Newer mails left for later runs: 1.]")
    assert (last.text, last.data, last.fingerprint) == ("", [], None)


async def test_the_first_run_gets_only_the_newest_of_the_last_day(rig, inbox):
    for subject, hours in (("old", 30), ("a", 3), ("b", 2), ("c", 1)):
        rig.deliver(raw(subject), time.time() - hours * HOUR)

    first = await inbox(limit=2)

    assert subjects(await inbox()) == ["a", "b", "c"]
    assert (subjects(first), subjects(await inbox(first))) == (["b", "c"], [])


async def test_new_uids_repeat_nothing_and_lose_nothing(rig, imap, inbox):
    mails = [("old", time.time() - 30 * HOUR), ("read", time.time() - HOUR)]
    for subject, arrived in mails:
        rig.deliver(raw(subject), arrived)
    first = await inbox()
    imap.delete_folder(rig.folder)
    imap.create_folder(rig.folder)
    for subject, arrived in [("a", time.time()), *mails, ("b", time.time())]:
        rig.deliver(raw(subject), arrived)

    second = await inbox(first, limit=1)
    third = await inbox(second)

    assert first.memory["validity"] != second.memory["validity"]
    assert [*map(subjects, (first, second, third))] == [["read"], ["a"], ["b"]]


async def test_folders_and_searches_need_not_be_ascii(rig, imap, inbox):
    imap.create_folder(folder := f"Büro 受信 {rig.folder}")
    for subject, flags in (("Grüße 1", ()), ("Grüße 2", [b"\\Seen"]), ("Other", ())):
        imap.append(folder, b"Content-Type: text/plain; charset=utf-8\r\n" + raw(subject), flags)

    assert subjects(await inbox(mail=folder, unread=True)) == ["Grüße 1", "Other"]
    assert subjects(await inbox(mail=folder, search={"text": "Grüße"})) == ["Grüße 1", "Grüße 2"]
    with pytest.raises(SourceError, match=r"There is no folder `Nowhere`\. Set `mail` to one of"):
        await inbox(mail="Nowhere")


async def test_a_wrong_password_names_its_variable(tool_env, inbox):
    set_value(tool_env.settings, "MAIL_HOME_PASSWORD", "wrong-password")

    with pytest.raises(SourceError, match="config set MAIL_HOME_PASSWORD") as caught:
        await inbox()

    assert not caught.value.passing
