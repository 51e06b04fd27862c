"""A report as a mail, through a channel that only sends."""

import json
from contextlib import closing

import pytest
from lxml import html

from perdure.channels.base import Notification, NotificationKind
from perdure.channels.chat import decisions, formatting, services
from perdure.channels.chat.channel import ChatChannel
from perdure.client.home.channels import ChannelSetup
from perdure.config.edit import set_value
from perdure.config.settings import Settings
from perdure.integrations.email.adapter import Email
from perdure.store.database import Store
from tests.support.mail_server import MailServer

REPORT = """## 3 **mails** need [you](https://example.org/a)

- one
  - nested

| Who | Sum |
| --- | --: |
| Ann | 12 |
"""


def page(markdown):
    (message,) = formatting.compose(markdown, "email", Email.abilities)
    return html.document_fromstring(message.markup)


@pytest.fixture
def deliver(tmp_path):
    settings = Settings({"PERDURE_HOME": str(tmp_path), "EMAIL_PASSWORD": "a-password"})
    with MailServer() as server, closing(Store.open(settings)) as store:
        smtp = {"host": "127.0.0.1", "port": server.server_address[1], "tls": "none"}
        set_value(settings, "channels.email", json.dumps({"address": "a@b.test", "smtp": smtp}))
        channel = ChatChannel(services.named("email"), "email:ann@b.test", {}, settings, store)

        async def deliver(**fields):
            link = "http://127.0.0.1:8233/workflows/r1"
            await channel.send(Notification(None, "digest", link=link, **fields), "key")
            return server.received[-1]

        yield deliver


async def test_a_report_is_html_and_text_with_its_first_line_as_subject(deliver):
    mail = await deliver(subject="digest", text=REPORT, buttons=decisions.on_report("r1"))

    text, markup = (mail.get_body((kind,)).get_content() for kind in ("plain", "html"))
    assert mail["Subject"] == "digest: 3 mails need you"
    assert text.startswith("3 mails need you (https://example.org/a)")
    shown = html.document_fromstring(markup)
    assert shown.xpath("//h2/a/@href | //li//li/text() | //td/text()") == [
        *("https://example.org/a", "nested", "Ann", "12")
    ]
    assert not any(each in text + markup for each in ("127.0.0.1", "/accept"))


async def test_a_question_that_no_reply_could_answer_names_the_command(deliver):
    mail = await deliver(
        kind=NotificationKind.APPROVAL,
        subject="digest: pay needs the approval of owner",
        text="To answer: perdure approve a1",
        markdown="Pay?",
        buttons=decisions.on_approval("a1"),
    )

    assert mail["Subject"] == "digest: pay needs the approval of owner"
    assert mail.get_body(("plain",)).get_content().strip() == "To answer: perdure approve a1"


def test_a_models_html_stays_text_and_nothing_is_fetched():
    tags = '<img src="https://example.org/t.gif"><script>x</script>'
    shown = page(
        f"{tags}\n\n![<b>chart</b>](https://example.org/c.png) [run](javascript:x)\n"
        "[![logo](https://example.org/l.png)](https://example.org/)\n\n"
        f'```"><img src=x>\ncode\n```\n\n[{tags}]: https://example.org/note'
    )

    assert not shown.xpath("//img | //script | //b | //*[@src]")
    assert shown.xpath("//a/@href") == ["https://example.org/c.png", "https://example.org/"]
    assert shown.text_content().count(tags) == 2


@pytest.mark.parametrize("markdown", ["| a |\n| - |\n| b | kept |", ">" * 60 + " kept"])
def test_what_the_parser_would_drop_is_kept(markdown):
    assert "kept" in page(markdown).text_content()


def test_a_well_known_address_needs_no_server(tmp_path):
    settings = Settings({"PERDURE_HOME": str(tmp_path)})
    known = ChannelSetup(settings, "email", ["address=ada@Outlook.com", "connection=microsoft"])

    assert (known.missing_keys(), known.secret_names()) == ([], ())
    assert known.config().channels.email.smtp.host == "smtp-mail.outlook.com"
    assert ChannelSetup(settings, "email", ["address=ada@outlook.com.test"]).missing_keys() == [
        "smtp"
    ]
