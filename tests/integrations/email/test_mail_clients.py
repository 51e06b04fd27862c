"""The habits of particular mail providers and programs."""
# ruff: noqa: RUF001

from base64 import b64encode

import pytest

from perdure.integrations.email.parser import ParsedMail
from perdure.integrations.email.settings import EmailConfig
from tests.integrations.email.test_parser import CONFIG, HTML, PASS, REPLY, SERVERS, read

DELIVERED = "Received: from mx ([10.0.0.2]) by store.internal (LMTPProxy); Mon, 4 May 2026"
ARRIVED = "Received: from out.a.test (out.a.test [93.184.216.34]) by mx.x.test with ESMTPS"
OTHER_CHECKS = ["mx.x.test; x-csa=none; x-ptr=pass", "mx.x.test; bimi=none", "mx.x.test; arc=none"]
FOREIGN_DKIM = "mx.x.test; dkim=pass header.d=relay.test"


def is_proven(*lines, config=CONFIG):
    headers = (each if ": " in each else f"Authentication-Results: {each}" for each in lines)
    return read("Hi", *headers, config=config).is_proven


@pytest.mark.parametrize(
    "lines",
    [
        [DELIVERED, *OTHER_CHECKS, PASS, ARRIVED],
        [ARRIVED, *OTHER_CHECKS, PASS],
        [DELIVERED, FOREIGN_DKIM, PASS, "mx.x.test; spf=none", ARRIVED],
    ],
)
def test_a_servers_results_may_span_several_headers(lines):
    assert is_proven(*lines)


@pytest.mark.parametrize(
    "lines",
    [
        [*OTHER_CHECKS, ARRIVED, PASS],
        [*OTHER_CHECKS, "mx.x.test; dmarc=none", PASS],
        [*OTHER_CHECKS, "other.test; none", PASS, ARRIVED],
        [DELIVERED, PASS, "mx.x.test; dmarc=fail", ARRIVED],
        [DELIVERED, ARRIVED, FOREIGN_DKIM, PASS, ARRIVED],
        ["mx.x.test; spf=none", PASS, ARRIVED],
        [DELIVERED, "mx.x.test; spf=none; dmarc=none", PASS, ARRIVED],
        [ARRIVED, "mx.x.test; auth=pass smtp.auth=eve", PASS, ARRIVED],
        ["Received: from eve (localhost [127.0.0.1]) by mx.x.test", FOREIGN_DKIM, PASS, ARRIVED],
        [ARRIVED.replace("ESMTPS", "LMTP"), FOREIGN_DKIM, PASS, ARRIVED],
    ],
)
def test_a_header_that_the_sender_could_have_added_does_not_count(lines):
    assert not is_proven(*lines)


def test_numbered_servers_are_named_by_their_domain():
    first, second = (PASS.replace("mx.", f"mx-0{number}.") for number in (1, 2))
    every, one = (EmailConfig(**SERVERS, authserv_id=n) for n in ("*.x.test", "mx-01.x.test"))
    assert is_proven(second, config=every)
    assert not is_proven(PASS.replace("mx.x", "mx.notx"), config=every)
    assert not is_proven("mx-02.x.test; dmarc=fail", ARRIVED, first, config=one)


def word(label, data):
    return f"=?{label}?B?{b64encode(data).decode()}?=".encode()


@pytest.mark.parametrize(
    ("written", "label", "subject"),
    [
        (word("gb2312", "朱镕基".encode("gbk")), "utf-8", "朱镕基"),
        (word("ks_c_5601-1987", "똠방각하".encode("cp949")), "utf-8", "똠방각하"),
        (word("ISO-2022-JP", b"\x1b$B-!2q5D\x1b(B"), "utf-8", "①会議"),
        (word("windows-874", "ไทย".encode("cp874")), "utf-8", "ไทย"),
        (word("utf-8", b"\xe6\x9d") + b"\r\n " + word("UTF-8", b"\xb1"), "utf-8", "東"),
        ("Größe ".encode() + b"=?iso-8859-1*de?Q?f=FCr_=80?=!", "utf-8", "Größe für €!"),
        ("会议纪要".encode("gbk"), "GB2312", "会议纪要"),
        ("Счёт".encode("koi8-r"), "koi8-r", "Счёт"),
        ("会議".encode("iso-2022-jp"), "iso-2022-jp", "会議"),
        ("Счёт".encode(), "windows-1251", "Счёт"),
        ("会议".encode(), "gb2312", "会议"),
        (b"=?utf-8?B?x?= =?", "utf-8", "=?utf-8?B?x?= =?"),
    ],
)
def test_a_subject_in_any_encoding(written, label, subject):
    raw = b"Subject: %s\r\nContent-Type: text/plain; charset=%s\r\n\r\n" % (written, label.encode())
    assert ParsedMail(raw).subject == subject


@pytest.mark.parametrize(
    ("parameter", "name"),
    [
        (b"filename*0*=gb2312''%D6%EC%E9; filename*1*=F.txt", "朱镕.txt"),
        (b'filename="%s"' % word("ks_c_5601-1987", "똠.txt".encode("cp949")), "똠.txt"),
        (b"filename*=utf-8''Gro%CC%88%C3%9Fe.txt", "Größe.txt"),
    ],
)
def test_a_files_name_in_any_encoding(parameter, name):
    [(found, _, _)] = ParsedMail(
        b"Content-Disposition: attachment; %s\r\n\r\nx" % parameter
    ).files()
    assert found == name


@pytest.mark.parametrize(
    ("kind", "body", "text"),
    [
        ("text/plain; charset=ks_c_5601-1987", "똠방각하".encode("cp949"), "똠방각하"),
        ("text/plain; charset=Windows-31J", "①東京".encode("cp932"), "①東京"),
        ("text/html", '<meta charset="windows-1251"><p>Счёт'.encode("cp1251"), "Счёт"),
        ("text/plain; charset=utf-8; Format=Flowed; DelSp=Yes", "東 \n京".encode(), "東京"),
    ],
)
def test_a_text_in_any_encoding(kind, body, text):
    assert read(body, f"Content-Type: {kind}").text == text


@pytest.mark.parametrize(
    "rest",
    [
        "2026年5月4日(月) 9:00 Agent <agent@x.test>:\n\n> May I?",
        "пн, 4 мая 2026 г. в 09:00, The Agent <\nagent@x.test>:\n\n> May I?",
        "Em seg., 4 de mai. de 2026 às 09:00, Agent <agent@x.test>\nescreveu:\n\n> May I?",
        "\u202bבתאריך 4 במאי 2026 ב-9:00 מאת Agent <agent@x.test>:\u202c\n\n> May I?",
        "    On Monday, May 4, 2026 at 09:00:00 AM PDT, Agent <agent@x.test> wrote:  \n \n May I?",
        "------------------&nbsp;原始邮件&nbsp;------------------\n发件人: &lt;a@x.test&gt;\n\nHm",
        "보낸 사람: Agent\n보낸 날짜: 월요일\n받는 사람: Ann\n제목: S\n\nMay I?",
        "________________\nSaatja: A <a@x.test>\nSaadetud: täna\nAdressaat: Ann\n\nMay I?",
        "Sent with Proton Mail secure email.\n\nOn Monday, A <a@x.test> wrote:\n\n> May I?",
        "Get Outlook for iOS<https://example.com/app>",
        "iPhoneから送信\n\n> 2026/05/04 9:00、Agent <agent@x.test>のメール:\n> \n> May I?",
        "发自我的iPhone",
    ],
)
def test_a_reply_in_any_language_loses_its_quote(rest):
    assert read(f"Yes.\n\n{rest}", REPLY).text == "Yes."


@pytest.mark.parametrize(
    "rest",
    [
        '<hr><div id="divRplyFwdMsg"><b>Saatja:</b> A</div><div>May I?</div>',
        '<div>Am 04.05.2026 um 09:00 schrieb A &lt;a@x.test&gt;:</div><blockquote type="cite">Hm',
        '<div class="protonmail_signature_block">Ann</div><div class="protonmail_quote">Hm</div>',
    ],
)
def test_so_does_one_in_html(rest):
    assert read(f"<div>Yes.</div>{rest}", REPLY, HTML).text == "Yes."


@pytest.mark.parametrize(
    "text",
    ["Ja.\nVon meinem Konto bitte", "Yes, in 2027.\nAsk <bob@a.test> this:\nWhen?", "a\n--\nb: c"],
)
def test_a_persons_own_lines_stay(text):
    assert read(text, REPLY).text == text


def test_a_forward_in_another_language_keeps_what_is_forwarded():
    body = "看看\n---- 原始邮件 ----\n发票"
    assert read(body, REPLY, "Subject: 转发：发票").text.endswith(body)
