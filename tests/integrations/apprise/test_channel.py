import asyncio
import base64
import html
import logging

import psutil
import pytest

from perdure.channels import MaybeDelivered, Notification, NotificationKind, Undelivered
from perdure.integrations.apprise import services
from perdure.integrations.apprise.parts import MOST_PARTS
from perdure.integrations.apprise.sender import deliver
from tests.support.mail_server import MailServer
from tests.support.waiting import eventually

TELEGRAM = "tgram://123456789:abcdefg_hijklmnop/42"
DISCORD = f"discord://{'1' * 18}/{'t' * 64}"
SLACK = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ/#news"
MARKUP = (
    "<b>bold</b> [here](http://x.invalid) *star* <!channel> @everyone <@123> http://x.invalid/a_b"
)


def letter(text="Report"):
    return Notification("4f2a9c1e77", "digest", "Subject", text)


@pytest.fixture
def send(receiver):
    """In this process, where a hosted service's address can be replaced by the receiver's."""

    def send(url, text="Report"):
        service = services.load(url.replace("HOST", receiver.host))
        service.notify_url = service.webhook_url = f"{receiver.url}/api"
        return deliver(letter(text), service)

    return send


@pytest.fixture
def mail():
    with MailServer() as server:
        server.url = f"mailto://{server.host}?from=job@example.com&to=reader@example.com"
        yield server


async def test_a_letter_arrives_with_its_login_which_is_never_told(post, receiver):
    notice = Notification(
        "r1", "digest", "It failed", "Größe 😀", NotificationKind.FAILED, "http://ui/r1"
    )
    target = f"json://me:{{secret.P}}@{receiver.host}/{{secret.T}}"
    assert await post(target, notice, P="p@ss/w:rd#", T="a/b") == f"json://{receiver.host}/…"
    [sent] = receiver.received
    assert (sent.path, sent.json["title"], sent.json["type"]) == ("/a/b", "It failed", "failure")
    assert sent.json["message"] == "Größe 😀\n\nhttp://ui/r1"
    assert base64.b64decode(sent.headers["authorization"].split()[1]) == b"me:p@ss/w:rd#"


def test_a_link_to_this_machine_is_left_out(mail):
    notice = Notification("r1", "digest", "Subject", "Report", link="http://127.0.0.1:8233/r1")
    deliver(notice, services.load(mail.url))
    assert mail.received[0].get_body(("plain",)).get_content().strip() == "Report"


async def test_each_failure_crosses_from_the_sending_process_without_the_url(post, receiver, capfd):
    receiver.fail(429)
    receiver.drop()
    url = f"ntfy://{receiver.host}/t0pic"
    with pytest.raises(Undelivered, match="429") as refused:
        await post("{secret.U}", U=url)
    with pytest.raises(MaybeDelivered, match="did not confirm") as unknown:
        await post("{secret.U}", U=url)
    with pytest.raises(Undelivered, match="cannot use") as wrong:
        await post("{secret.U}", U="tgram://t0pic")
    assert (refused.value.passing, wrong.value.passing) == (True, False)
    assert "t0pic" not in f"{refused.value} {unknown.value} {wrong.value} {capfd.readouterr()}"


async def test_a_cancelled_send_leaves_no_process_to_go_on(post, receiver):
    hold = receiver.hold()
    sending = asyncio.create_task(post(f"json://{receiver.host}"))
    await eventually(hold.reached.is_set)
    children = [c for c in psutil.Process().children() if c.status() != psutil.STATUS_ZOMBIE]
    [sender] = [child for child in children if "apprise.sender" in " ".join(child.cmdline())]
    sending.cancel()
    await asyncio.wait([sending])
    assert not sender.is_running()


@pytest.mark.parametrize("url", ["json://HOST?retry=3&optional=yes", DISCORD, TELEGRAM])
@pytest.mark.parametrize(
    ("status", "passing"), [(408, True), (429, True), (401, False), (302, False)]
)
def test_an_error_answer_is_undelivered_after_one_request(send, receiver, url, status, passing):
    receiver.fail(status, headers={"Location": "/moved", "Retry-After": "0"})
    with pytest.raises(Undelivered, match=str(status)) as caught:
        send(url)
    assert (caught.value.passing, len(receiver.requests)) == (passing, 1)


def test_a_refused_connection_may_pass_and_logs_nothing(send, unheard, caplog):
    caplog.set_level(logging.INFO)
    for url in (f"json://{unheard}/t0ken", f"mailto://{unheard}?from=a@example.com"):
        with pytest.raises(Undelivered) as caught:
            send(url)
        assert caught.value.passing
    assert caplog.text == ""


def test_a_refusal_inside_a_200_is_undelivered(send, receiver):
    receiver.accept(b'{"ok": false, "error": "channel_not_found"}')
    with pytest.raises(Undelivered, match="refused"):
        send(SLACK)


@pytest.mark.parametrize("url", ["json://HOST?retry=3", DISCORD, TELEGRAM, SLACK])
@pytest.mark.parametrize("status", [500, 502, 503, 504])
def test_after_a_server_error_it_may_have_been_delivered(send, receiver, url, status):
    receiver.fail(status)
    with pytest.raises(MaybeDelivered, match=str(status)):
        send(url)
    assert len(receiver.requests) == 1


def test_after_a_time_out_it_may_have_been_delivered(send, receiver):
    receiver.hold()
    with pytest.raises(MaybeDelivered):
        send("json://HOST?rto=0.2")


def test_a_failure_after_one_part_or_one_reader_is_in_doubt_and_ends_the_send(send, receiver):
    for url, text in [(TELEGRAM, "word " * 3000), (f"{TELEGRAM}/43/44", "Report")]:
        receiver.requests.clear()
        receiver.accept()
        receiver.fail(429)
        with pytest.raises(MaybeDelivered, match="arrived"):
            send(url, text)
        assert len(receiver.requests) == 2


@pytest.mark.parametrize("text", ["<&.!_*" * 700, "😀" * 4096], ids=["punctuation", "emoji"])
@pytest.mark.parametrize(
    ("url", "field", "encoding", "most_bytes", "unescape"),
    [
        (TELEGRAM, "text", "utf-16-le", 8192, html.unescape),
        (DISCORD, "content", "utf-16-le", 4000, lambda text: text.replace("\\", "")),
    ],
    ids=["telegram", "discord"],
)
def test_a_long_report_is_split_after_escaping_in_the_services_units(
    send, receiver, text, url, field, encoding, most_bytes, unescape
):
    assert send(url, text) == len(receiver.received) > 1
    sent = [post.json[field] for post in receiver.received]
    assert all(len(part.encode(encoding)) <= most_bytes for part in sent)
    assert "".join(c for part in sent for c in unescape(part) if c in set(text)) == text


def test_ntfy_is_split_by_bytes_at_line_ends_and_numbered(send, receiver):
    lines = [f"{number} 東京の天気" for number in range(250)]
    count = send("ntfy://HOST/topic", "\n".join(lines))
    sent = [post.json for post in receiver.received]
    assert [line for part in sent for line in part["message"].splitlines()] == lines
    assert all(len(part["message"].encode()) <= 4096 for part in sent)
    assert sent[1]["title"] == f"Subject (2/{count})"


def test_a_flood_is_cut_and_says_where_the_rest_is(send, receiver):
    assert send(TELEGRAM, "word " * 20_000) == MOST_PARTS
    last = receiver.received[-1].json["text"].replace("\xa0", " ")
    assert last.endswith("[Cut. See: perdure runs show 4f2a9c1e]")
    assert len(last) <= 4096


@pytest.mark.parametrize(
    ("url", "live"),
    [
        (TELEGRAM, ["<b>", "<!"]),
        (SLACK, ["<!channel>", "<@123>", '"mrkdwn": true']),
        (DISCORD, ["[here](", " *star*", "<@123"]),
        ("mmost://HOST/t0ken", ["[here](", " *star*"]),
        ("json://HOST?format=html", ["<b>"]),
    ],
    ids=["telegram", "slack", "discord", "mattermost", "html"],
)
def test_a_models_markup_stays_text(send, receiver, url, live):
    send(url, MARKUP)
    sent = receiver.received[0].body.decode()
    assert "bold" in sent
    assert "http://x.invalid/a_b" in sent
    assert [markup for markup in [*live, "@everyone"] if markup in sent] == []


def test_mail_arrives_as_plain_text(send, mail):
    send(mail.url, "<b>Größe</b>")
    [message] = mail.received
    assert (message["Subject"], message.get_content_type()) == ("Subject", "text/plain")
    assert message.get_content().strip() == "<b>Größe</b>"


@pytest.mark.parametrize(
    ("command", "code", "passing"), [("RCPT", 550, False), ("DATA", 451, True), (".", 554, False)]
)
def test_refused_mail_is_undelivered(send, mail, command, code, passing):
    mail.codes[command] = code
    with pytest.raises(Undelivered, match=str(code)) as caught:
        send(mail.url)
    assert caught.value.passing is passing


def test_mail_that_is_not_confirmed_may_have_been_delivered(send, mail):
    mail.codes["."] = None
    with pytest.raises(MaybeDelivered):
        send(mail.url)
    assert len(mail.received) == 1
