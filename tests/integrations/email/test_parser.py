"""Mail as people's programs send it, and as a forger would."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from perdure.channels.chat import formatting
from perdure.channels.chat.outbound import OutboundFile
from perdure.integrations.email.adapter import Email, _body
from perdure.integrations.email.parser import ParsedMail
from perdure.integrations.email.settings import EmailConfig

SERVERS = {"address": "agent@x.test", "imap": "imap.x.test", "smtp": "smtp.x.test:587"}
CONFIG = EmailConfig(**SERVERS, authserv_id="mx.x.test")
REPLY = "In-Reply-To: <1@x.test>"
HTML = "Content-Type: text/html; charset=utf-8"
PASS = "mx.x.test; dmarc=pass header.from=a.test"


def read(body, *headers, sender="Ann <ann@a.test>", to="agent@x.test", config=CONFIG):
    head = "\n".join([*headers, f"From: {sender}", f"To: {to}", "", ""]).encode()
    raw = head + (body if isinstance(body, bytes) else body.encode())
    return ParsedMail(raw.replace(b"\n", b"\r\n")).incoming(config, "1:1")


def stamped(*results, **options):
    return read("Hi", *(f"Authentication-Results: {each}" for each in results), **options)


@pytest.mark.parametrize(
    "results",
    [
        [PASS],
        ['MX.x.test 1;\n\tdkim=pass (2048-bit key; good) header.i=@a.test header.b="a;b"'],
        ["mx.x.test; dkim=fail header.d=b.test; spf=pass smtp.mailfrom=bounce@A.test; dmarc=none"],
        ["filter.x.test; none", PASS, "mx.x.test; dmarc=fail"],
    ],
)
def test_an_aligned_pass_of_the_trusted_server_proves_the_sender(results):
    heard = stamped(*results)
    assert heard.is_proven and heard.is_direct


@pytest.mark.parametrize(
    "results",
    [
        [],
        [""],
        ["mx.x.test; none", PASS],
        ["mx.x.test.evil.test; dmarc=pass header.from=a.test"],
        ["(mx.x.test) evil.test; dmarc=pass header.from=a.test"],
        ["mx.x.test; dkim=pass header.d=evil.test header.i=@a.test"],
        ["mx.x.test; dkim=pass header.d=nota.test; spf=pass smtp.mailfrom=a.test@evil.test"],
        ["mx.x.test; spf=pass smtp.helo=a.test; spf=softfail smtp.mailfrom=a.test"],
        ["mx.x.test; spf=pass smtp.mailfrom=a.test; dmarc=fail header.from=a.test"],
        ["mx.x.test; arc=pass (i=1; dmarc=pass header.from=a.test )"],
        ['mx.x.test; spf=none smtp.mailfrom="; dmarc=pass header.from=a.test "@evil.test'],
        ['mx.x.test; spf=none (of "); dmarc=pass header.from=a.test ("@evil.test)'],
        ["mx.x.test; spf=none x==?utf-8?q?=3B_dmarc=3Dpass_header.from=3Da.test?="],
    ],
)
def test_nothing_else_does(results):
    heard = stamped(*results)
    assert not heard.is_proven and not heard.is_direct


def test_without_a_trusted_server_nobody_is_proven():
    assert not stamped(PASS, config=EmailConfig(**SERVERS)).is_proven


def test_a_second_sender_or_recipient_line_spoils_the_proof():
    assert read("Hi", "From: eve@evil.test") is None
    assert stamped(PASS, sender="ann@a.test, eve@a.test") is None
    assert not read("Hi", f"Authentication-Results: {PASS}", "To: agent@x.test").is_proven
    assert stamped(PASS, sender='"ann@a.test" <eve@evil.test>').sender == "eve@evil.test"


@pytest.mark.parametrize("header", ["Message-ID: <1@a.test>", REPLY, HTML])
def test_a_copy_with_a_line_above_the_signed_one_is_not_proven(header):
    stamp = f"Authentication-Results: {PASS}"
    assert read("Hi", stamp, header).is_proven
    assert not read("Hi", stamp, header.replace("1", "2"), header).is_proven


def test_a_forgery_cannot_use_up_the_id_of_a_real_mail():
    own = "Message-ID: <1@a.test>"
    assert read("Hi", own).id != read("Hi", own, f"Authentication-Results: {PASS}").id


@pytest.mark.parametrize(
    "header",
    [
        "Auto-Submitted: auto-replied; owner=ann",
        "Precedence: Bulk",
        "List-Id: <news.a.test>",
        "Return-Path: <>",
        "X-Autoreply: yes",
        "Content-Type: multipart/report; boundary=b",
    ],
)
def test_robots_are_known_by_their_headers(header):
    assert read("Hi", header).is_automatic


def test_only_a_person_who_writes_to_the_agent_is_answered():
    assert not read("Hi", "Auto-Submitted: no", to="Bob <b@a.test>, Agent+x@x.test").is_automatic
    assert read("Hi", "Cc: agent@x.test", to="bob@a.test").is_automatic
    for sender in ("MAILER-DAEMON@a.test", "no-reply@a.test", "agent@x.test"):
        assert read("Hi", sender=sender).is_automatic


@pytest.mark.parametrize(
    "body",
    [
        "Yes.\n\nOn Mon, 4 May 2026 at 09:00, Agent <\nagent@x.test> wrote:\n\n> /deny 1\n>\n",
        "Am 04.05.26 um 09:00 schrieb Agent:\n> Darf ich?\n\nYes.\n-- \nAnn\n",
        "Yes.\n\nSent from my iPhone\n\n> On 4 May 2026, Agent wrote:\n> May I?",
        "Yes.\n\n____________\nFrom: A\nSent: Monday\nTo: Ann\nSubject: S\n\nHm",
        "Yes.\n-----Original Message-----\nMay I?",
    ],
)
def test_a_reply_loses_its_quote_and_signature(body):
    assert read(body, REPLY, "Subject: Re: S").text == "Yes."


@pytest.mark.parametrize(
    "body",
    [
        '<div>Yes.</div><div class="gmail_quote">On … wrote:<blockquote>May I?</blockquote></div>',
        '<style>p {}</style><p>Yes.&nbsp;</p><blockquote type="cite">May I?</blockquote>',
        "<p>Yes.</p><hr><div><b>From:</b> A<br>Sent: M<br><b>To:</b> B<br>Subject: S</div>Hm",
    ],
)
def test_so_does_one_in_html(body):
    assert read(body, REPLY, HTML).text == "Yes."


def test_quotes_that_carry_meaning_stay():
    between = "> Tea?\nNo.\n> Coffee?\nYes."
    assert read(between, REPLY).text == between
    assert read("Explain:\n> To be").text == "Explain:\n> To be"
    forwarded = "See this.\n-- \nAnn\n-----Original Message-----\nThe invoice"
    assert read(forwarded, REPLY, "Subject: FW: S").text.endswith("The invoice")


@pytest.mark.parametrize(
    ("text", "named", "used"),
    [
        ("“Größe” €", "iso-8859-1", "cp1252"),
        ("Größe", "us-ascii", "utf-8"),
        ("Die Größe ist schön für uns.", "unknown-8bit", "cp1252"),
        ("Die Größe ist schön für uns.", "utf-8", "cp1252"),
        ("日本語", "iso-2022-jp", "iso-2022-jp"),
        ("镕", "gb2312", "gbk"),
    ],
)
def test_text_is_read_whatever_its_character_set_is_called(text, named, used):
    assert read(text.encode(used), f"Content-Type: text/plain; charset={named}").text == text


def test_flowed_lines_are_joined_and_the_subject_leads_unless_a_command_does():
    flowed = "Content-Type: text/plain; format=flowed"
    assert read("One \nline", flowed, "Subject: =?utf-8?q?Gr=C3=B6=C3=9Fe?=").text == (
        "Größe\n\nOne line"
    )
    assert read("/help", "Subject: Größe").text == "/help"


def test_files_are_found_and_logos_are_not():
    parts = [
        "Content-Type: multipart/alternative; boundary=in\n\n--in\n\n \n"
        f"--in\n{HTML}\n\n<p>See this.</p>\n--in--",
        "Content-Type: image/png\nContent-ID: <logo>\n\nPNG",
        "Content-Type: application/octet-stream\n"
        "Content-Disposition: attachment; filename*=utf-8''..%2Fgr%C3%B6%C3%9Fe.pdf\n\nPDF",
        'Content-Type: text/plain; name="Maß.txt"\n\nText',
        "Content-Type: message/rfc822\n\nSubject: Inner\n\nText",
    ]
    body = "".join(f"--out\n{part}\n" for part in parts) + "--out--"
    heard = read(body, "Content-Type: multipart/mixed; boundary=out")
    assert heard.text == "See this."
    assert [(each.name, each.media_type) for each in heard.attachments] == [
        ("größe.pdf", "application/pdf"),
        ("Maß.txt", "text/plain"),
        ("file.eml", "message/rfc822"),
    ]


def test_tls_follows_the_port_and_is_off_only_on_this_machine():
    assert (CONFIG.imap.security, CONFIG.smtp.security) == ("implicit", "starttls")
    assert EmailConfig(**SERVERS | {"imap": {"host": "::1", "tls": "none"}}).imap.tls == "none"
    with pytest.raises(ValidationError, match="Without TLS"):
        EmailConfig(**SERVERS | {"imap": {"host": "imap.x.test", "tls": "none"}})


@pytest.mark.parametrize(("answered", "count"), [("1", 1), ("a" * 32, 0)])
def test_a_quote_is_kept_unless_it_is_of_the_bots_own_mail(answered, count):
    body = "True?\n\nOn 1 May 2026, bob@b.test wrote:\n> Rent is due.\n"
    heard = read(body, f"In-Reply-To: <{answered}@x.test>")
    assert heard.text == "True?"
    assert [each.text.endswith("wrote:\nRent is due.") for each in heard.quotes] == [True] * count


def test_a_text_and_its_files_make_one_mail_within_one_limit():
    abilities = replace(Email.abilities, largest_file=5)
    files = [OutboundFile(f"{name}.txt", "text/plain", b"\xe9a") for name in "abc"]
    [message] = formatting.compose("Here.", "email", abilities, files=files[:2])
    mail = ParsedMail(_body(message).as_bytes())
    assert [*mail.files()] == [(each.name, each.media_type, each.content) for each in files[:2]]
    assert "for all files together" in [*formatting.refusals(files, "email", abilities)][2]
