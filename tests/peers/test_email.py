"""E-mail against real IMAP and SMTP servers. See tests/channels/conformance too."""

import asyncio
import ssl
import time
from contextlib import ExitStack, closing, suppress
from functools import partial

import pytest

from perdure.channels.base import Undelivered
from perdure.channels.chat.base import ChatAddress, RateLimited
from perdure.channels.chat.outbound import OutboundFile, OutboundMessage
from perdure.channels.chat.services import named
from perdure.integrations.email import adapter as email_adapter
from tests.peers import mail
from tests.peers.chat_scenario import Presence
from tests.support.inbound_listener import Ear
from tests.support.model_server import ModelServer

pytestmark = mail.MARKS

ANN = "ann@people.test"
SUBJECT = "Größe der Platte"


@pytest.fixture
def rig():
    with mail.PostOffice() as running:
        yield running


@pytest.fixture
def adapter(rig, tmp_path):
    return named("email").open(rig.install(tmp_path))


def test_from_pairing_to_a_rejected_report(rig, quick_home):
    with ModelServer() as model:
        agent = Presence(quick_home, model, rig)
        agent.pair()
        rig.write(ANN, "Forged.", proven=False)
        rig.write(ANN, "Away until Monday.", Auto_Submitted="auto-replied")
        agent.ask("Good morning.")
        agent.approve_an_effect()
        agent.reject_a_scheduled_report(f"email:{ANN}")

        assert not any("Forged" in each.text or "Away" in each.text for each in model.requests)
        assert {tuple(each.recipients) for each in rig.sent} == {(ANN,)}


async def test_an_answer_goes_to_the_sender_alone_and_stays_in_the_thread(rig, adapter):
    rig.write(ANN, "Before the first start.")
    async with Ear(adapter) as ear:
        others = {"Reply_To": "eve@else.test", "Cc": "bob@people.test"}
        asked = rig.write(f"Ann <{ANN}>", "How full?", subject=SUBJECT, **others)
        first = await ear.next()
        await adapter.send(first.address, OutboundMessage("91%"), "k1")
        again = rig.write(ANN, "Since when?", answering=rig.sent[0])
        second = await ear.next()
        await adapter.send(second.address, OutboundMessage("May"), "k2")

    assert (first.text, second.text) == (f"{SUBJECT}\n\nHow full?", "Since when?")
    assert first.address == second.address
    for answer, question in zip(rig.sent, (asked, again), strict=True):
        assert (answer.recipients, answer["Subject"]) == ([ANN], f"Re: {SUBJECT}")
        assert answer["In-Reply-To"] == question["Message-ID"]
        assert answer["Auto-Submitted"] == "auto-replied"


async def test_new_uids_lose_no_mail_and_bring_back_no_history(rig, adapter):
    def raw(text):
        return f"From: {ANN}\r\nTo: {mail.AGENT}\r\n\r\n{text}\r\n".encode()

    async with Ear(adapter) as first:
        rig.deliver(raw("stored"))
        stored = await first.next()
    with rig.imap() as imap:
        imap.delete(rig.folder)
        imap.create(rig.folder)
    rig.deliver(raw("history"), arrived=time.time() - 3600)
    for text in ("stored", "meanwhile"):
        rig.deliver(raw(text))
    async with Ear(adapter, first.cursor) as second:
        assert [each.text for each in second.heard] == ["stored", "meanwhile"]
    assert second.heard[0].id == stored.id


async def test_a_mail_that_is_too_large_is_not_fetched(rig, adapter, monkeypatch):
    monkeypatch.setattr(email_adapter, "LARGEST_MAIL", 2000)
    async with Ear(adapter) as ear:
        rig.say("ann", "See this.", file=OutboundFile("a.bin", "application/zip", b"0" * 2000))
        [whole] = (await ear.next()).attachments
    with pytest.raises(Undelivered, match="more than 2,000 bytes"):
        await adapter.download(whole, 10**6)


async def test_no_text_adds_a_header_and_a_key_keeps_its_message_id(rig, adapter):
    for subject in (
        "Hi\r\nBcc: eve@else.test",
        "=?utf-8?q?Hi=0D=0ABcc:_eve@else.test?=",
        "é" * 999,
    ):
        message = OutboundMessage(
            ".\nText", subject=subject, file=OutboundFile(subject, subject, b"1")
        )
        await adapter.send(ChatAddress(ANN, "<a@b>\r\nBcc: eve@else.test"), message, "key")
    with pytest.raises(Undelivered, match="not one e-mail address"):
        await adapter.send(ChatAddress(f"{ANN}, eve@else.test"), OutboundMessage("Text"), "key")

    assert [(m.recipients, m["Bcc"], mail.text_of(m)) for m in rig.sent] == 3 * [
        ([ANN], None, ".\nText")
    ]
    assert len({each["Message-ID"] for each in rig.sent}) == 1


async def test_a_long_subject_keeps_its_spaces(rig, adapter):
    subject = " ".join(["Größe"] * 20)
    await adapter.send(ChatAddress(ANN), OutboundMessage("Text", subject=subject), "key")
    assert rig.sent[0]["Subject"] == subject


async def test_a_refusal_says_whether_to_try_again(rig, adapter):
    rig.refusals += ["451 4.3.0 Disk full", "554 5.7.1 Spam", "451 4.7.1 Rate limit exceeded"]
    sends = (adapter.send(ChatAddress(ANN), OutboundMessage("Hi"), "k") for _ in range(3))
    errors = [(await asyncio.gather(send, return_exceptions=True))[0] for send in sends]
    assert [(type(each), each.passing) for each in errors] == [
        (Undelivered, True),
        (Undelivered, False),
        (RateLimited, True),
    ]
    assert not rig.sent


@pytest.fixture(params=["starttls", "implicit"])
async def with_tls(request, rig):
    """The servers' config. Implicit TLS ends in a relay before each."""
    config, context = rig.config_with(request.param), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(rig.certificate)

    async def pour(reader, writer):
        with suppress(OSError), closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(port, reader, writer):
        inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pour(reader, inner_writer), pour(inner_reader, writer))

    with ExitStack() as stack:
        for server in (config["imap"], config["smtp"]) if request.param == "implicit" else ():
            front = partial(relay, server["port"])
            listener = await asyncio.start_server(front, "127.0.0.1", 0, ssl=context)
            stack.callback(listener.close)
            server["port"] = listener.sockets[0].getsockname()[1]
        yield config


async def test_a_certificate_must_be_trusted(rig, with_tls, tmp_path, monkeypatch):
    adapter = named("email").open(rig.install(tmp_path, config=with_tls))
    with pytest.raises(Undelivered, match="IMAP server's certificate is not trusted"):
        await adapter.whoami()
    with pytest.raises(Undelivered, match="SMTP server's certificate is not trusted") as caught:
        await adapter.send(ChatAddress(ANN), OutboundMessage("Hi"), "k")
    assert not caught.value.passing

    monkeypatch.setenv("SSL_CERT_FILE", str(rig.certificate))
    assert await adapter.whoami() == mail.AGENT
