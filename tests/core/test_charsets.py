import io

import pytest

from perdure.core import charsets
from perdure.core.errors import UsageError
from perdure.core.text import read_text
from perdure.network.http import Response

SHORT = [
    ("shift_jis", "name=東京"),
    ("gbk", "city\n北京\n"),
    ("big5", "name=台北"),
    ("euc-kr", "name=서울"),
    ("windows-1251", "id,name\n1,Иван\n"),
    ("windows-1250", "name=Łódź"),
    ("windows-1254", "İstanbul şehri"),
    ("windows-1257", "0,Gautas pranešimas iš pagalbininko\n"),
    ("windows-1253", "name=ή"),
    ("windows-1251", "name=и"),
    ("windows-1252", "José,Muñoz,3 €\n"),
]
LONG = [
    ("cp932", "会議は明日の午後三時から始まります。資料を読んでおいてください。①\n"),
    ("euc_jp", "会議は明日の午後三時から始まります。資料を読んでおいてください。\n"),
    ("iso2022_jp", "name=東京\n"),
    ("gbk", "我们明天下午三点在北京开会。请大家提前阅读文件。如果有问题可以给我打电话。\n"),
    ("cp1251", "Встреча начнётся завтра в три часа. Пожалуйста, прочитайте документы заранее.\n"),
    ("cp1252", "Müller,café,It\u2019s fine\n"),
]


@pytest.mark.parametrize(("label", "text"), SHORT)
def test_short_text_is_read_only_once_its_encoding_is_named(label, text):
    data = text.encode(label)
    with pytest.raises(charsets.UnknownEncoding, match="is not UTF-8"):
        charsets.decode(data)
    assert charsets.decode(data, label) == charsets.decode(data, None, label) == text


@pytest.mark.parametrize(("codec", "text"), LONG)
def test_text_that_can_be_identified_is_read_however_late_it_comes(codec, text):
    text = "id,name\n" * 40_000 + text
    assert charsets.decode(text.encode(codec)) == text


def test_the_default_yields_to_unicode_and_to_what_is_identified():
    codec, text = LONG[0]
    for data in (text.encode(), text.encode("utf-16"), text.encode(codec)):
        assert charsets.decode(data, None, "windows-1252") == text


def test_ascii_with_control_characters_is_utf8():
    for data in (b"\x1b[31mred\x1b[0m\n", b"a\x1fb\x1e" + b"plain text " * 200):
        assert charsets.identify(io.BytesIO(data), None, "windows-1252") == charsets.Encoding()


def test_utf8_is_read_wherever_a_long_line_has_its_few_accents():
    for gap in range(16_378, 16_386):
        text = "é" + "x" * gap + "é"
        assert charsets.decode(text.encode()) == text


def test_a_name_that_does_not_fit_is_refused():
    with pytest.raises(charsets.UnknownEncoding, match="not shift_jis either"):
        charsets.decode("café".encode("cp1252"), "Shift_JIS")
    with pytest.raises(UsageError, match="`hex` is not an encoding"):
        charsets.decode(b"", "hex")


def test_a_wrong_name_does_not_garble_unicode():
    for label in ("utf-16", "utf-8-sig", "gbk"):
        assert [charsets.decode(text.encode(), label) for text in ("ab", "東")] == ["ab", "東"]


@pytest.mark.parametrize(("label", "text"), [("gbk", "id\n郑伟"), ("utf-16le", "Привет")])
def test_the_name_decides_for_text_that_is_utf8_by_chance(label, text):
    assert charsets.decode(text.encode(label), label) == text


def test_utf8_is_read_under_a_wrong_label():
    assert charsets.decode_labelled("北京欢迎".encode(), "gb2312") == "北京欢迎"
    assert charsets.decode_labelled("Größe, déjà".encode() + b"\xff", "latin1")[:5] == "Größe"


def test_one_bad_byte_does_not_cost_a_page_that_is_labelled_utf8():
    assert charsets.decode_labelled(b"<p>a \x81 b", "utf-8") == "<p>a \ufffd b"


def test_utf8_with_a_stray_byte_is_never_read_as_another_encoding():
    assert charsets.decode("déjà été\n".encode() + b"\xff") == "déjà été\n\ufffd"
    with pytest.raises(charsets.UnknownEncoding):
        charsets.decode("Le café est très bon\n".encode() + "café\n".encode("cp1252"))


@pytest.mark.parametrize(
    ("kind", "codec", "text"),
    [
        ("text/html; charset=Windows-31J", "cp932", "東京①"),
        ("text/plain; charset=x-sjis", "cp932", "東京"),
        ('text/plain; charset="windows-874"', "cp874", "กรุงเทพ"),
        ("application/json; charset=gb2312", "gb18030", "镕去"),
        ("text/plain; charset=gbk", "gbk", "去"),
        ("text/plain; charset=ks_c_5601-1987", "cp949", "똠"),
        ("text/plain; charset=iso-8859-1", "cp1252", "“3 €”"),
        ("text/plain; charset=iso-8859-1", "utf-8", "東京"),
        ("text/xml", "cp1251", '<?xml version="1.0" encoding="windows-1251"?><a>да</a>'),
        ("text/html", "cp874", "<meta charset=tis-620>ไทย"),
        ("application/json", "utf-8", '{"html": "<meta charset=gbk>", "a": "é"}'),
    ],
)
def test_a_label_is_read_as_browsers_read_it(kind, codec, text):
    assert Response(200, {"content-type": kind}, text.encode(codec)).text == text


def test_a_file_of_perdures_own_is_refused_with_the_cause(tmp_path):
    (path := tmp_path / ".env").write_bytes("CITY=東京".encode("shift_jis"))
    with pytest.raises(UsageError, match=r"(?s)not UTF-8.*encoding.*Save it as UTF-8"):
        read_text(path)
