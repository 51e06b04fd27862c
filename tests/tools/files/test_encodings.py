"""Files and names as Macs, Windows and non-Western systems write them."""

import os
import tracemalloc

import pytest

from perdure.core import charsets
from perdure.tools.base import ToolError, ToolRefused
from perdure.tools.files import text_stream
from perdure.tools.files.read_write import Patch, ReadFile, WriteFile
from perdure.tools.files.search import SearchFiles
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.capture import Capture

TOKYO = "name=東京\r\nsize=1\r\n".encode("shift_jis")
KEY = "sk-ant-" + "a1B2c3D4" * 6
APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X        \0\2\0\0\0\x09\0\0\0\x32" + bytes(4000)


async def read(bench, path, **arguments):
    return (await bench.do(ReadFile(), path=path, **arguments)).text


async def search(bench, pattern, **arguments):
    return (await bench.do(SearchFiles(), pattern=pattern, **arguments)).text


def patch(bench, path, old, new, **arguments):
    return bench.do(Patch(), path=path, old_string=old, new_string=new, **arguments)


async def test_an_ambiguous_file_is_left_alone_until_its_encoding_is_named(bench):
    path = bench.put("a", TOKYO)
    for call in (
        read(bench, "a"),
        read(bench, "a", encoding="utf-8"),
        patch(bench, "a", "size=1", "size=大"),
        patch(bench, "a", "size=1", "size=大", encoding="utf-8"),
        bench.do(WriteFile(), path="a", content="大"),
    ):
        with pytest.raises(ToolError, match=r"a is not UTF-8.*`encoding`, such as shift_jis"):
            await call
    assert path.read_bytes() == TOKYO
    assert await read(bench, "a", encoding="Shift_JIS") == "name=東京\nsize=1\n"
    change = {"path": "a", "old_string": "東京", "new_string": "大阪", "encoding": "sjis"}
    assert "-name=東京\n+name=大阪\n" in await Patch().preview(bench.call(Patch(), **change))
    assert (await bench.do(Patch(), **change)).result.changes == {"a": "name=大阪\nsize=1\n"}
    assert path.read_bytes() == "name=大阪\r\nsize=1\r\n".encode("shift_jis")


async def test_the_setting_names_the_encoding_for_every_tool(bench):
    (bench.home / "config.yaml").write_text("encoding: shift_jis")
    path = bench.put("a", TOKYO)
    assert await search(bench, "東京") == "a:1:name=東京"
    await bench.do(WriteFile(), path="a", content="京都\n")
    assert path.read_bytes() == "京都\r\n".encode("shift_jis")
    assert await read(bench, "a") == "京都\n"
    (output := Capture(1000)).add(TOKYO)
    assert output.text(bench.tool_env.settings) == "name=東京\nsize=1\n"


async def test_a_new_file_is_saved_in_the_encoding_that_is_named(bench):
    await bench.do(WriteFile(), path="a", content="北京", encoding="gbk")
    assert (bench.root / "a").read_bytes() == "北京".encode("gbk")
    with pytest.raises(ToolError, match="has no '北'"):
        await bench.do(WriteFile(), path="b", content="北京", encoding="windows-1251")
    with pytest.raises(ToolError, match="`klingon` is not an encoding"):
        await read(bench, "a", encoding="klingon")


async def test_an_ascii_patch_never_splits_a_character_of_an_unknown_encoding(bench):
    path = bench.put("a", "東京ア=A".encode("shift_jis"))  # The second byte of ア is that of A.
    await patch(bench, "a", "A", "B", replace_all=True)
    assert path.read_bytes() == "東京ア=B".encode("shift_jis")


async def test_a_search_and_a_command_say_what_they_could_not_decode(bench):
    bench.put("a", TOKYO)
    bench.put("._a", APPLE_DOUBLE)
    note = "[Only ASCII was searched in files of an unknown encoding: a. Call again with `encoding`"
    assert (await search(bench, "東京|Mac")).startswith(f"No matches.\n{note}")
    assert (await search(bench, "name")).startswith(f"a:1:name=\\x93\\x8c\\x8b\\x9e\n{note}")
    assert await search(bench, "東京", encoding="shift_jis") == "a:1:name=東京"
    (output := Capture(1000)).add(TOKYO)
    assert "[This output is not UTF-8" in output.text(bench.tool_env.settings)


@pytest.mark.parametrize(
    ("saved", "typed"),
    [
        ("re\u0301sume\u0301/か\u3099.txt", "résumé/が.txt"),
        ("Screenshot at 9.41.00\u202fAM.txt", "Screenshot at 9.41.00 AM.txt"),
        ("notes/a.txt", ".\\notes\\a.txt"),
    ],
)
async def test_a_file_is_found_by_a_name_that_looks_the_same(bench, saved, typed):
    path = bench.put(saved, "cafe\u0301 at 9\u202fAM")
    before = bench.state().keys()
    assert await search(bench, "café", path=typed) == f"{saved}:1:café at 9\u202fAM"
    await patch(bench, typed, "café at 9 AM", "tea")
    assert await read(bench, typed) == path.read_text() == "tea"
    assert bench.state().keys() == before


async def test_another_spelling_gets_past_no_guard(bench):
    bench.put("old\xa0notes/a")
    bench.change(protect=("old notes/**",))
    for path in ("old notes/a", "old notes\\b", "..\\outside", ".git\\config"):
        with pytest.raises(ToolRefused):
            await bench.do(WriteFile(), path=path, content="x")


async def test_a_name_that_is_not_utf8_is_listed_so_that_it_can_be_read(bench):
    bench.put(os.fsdecode("東京.txt".encode("shift_jis")), "hello")
    name = (await read(bench, ".")).strip()
    assert name == r"\x93\x8c\x8b\x9e.txt"
    assert await read(bench, name) == "hello"
    assert await search(bench, "hello") == f"{name}:1:hello"
    with pytest.raises(ToolError, match=r"is not UTF-8\. Rename it"):
        await patch(bench, name, "hello", "bye")


@pytest.mark.parametrize("line_end", ["\r\n", " "])
async def test_memory_follows_the_page_and_not_the_file(bench, line_end):
    size = bench.put("a", ("x" * 98 + line_end) * 80_000 + "é needle").stat().st_size
    tracemalloc.start()
    try:
        page, found = await read(bench, "a"), await search(bench, "needle")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "Read on with" in page and found.endswith(("é needle", "é needle…"))
    assert peak < size / 2


@pytest.mark.parametrize("shift", [0, 31])
async def test_nothing_is_lost_or_revealed_where_pieces_meet(bench, monkeypatch, shift):
    monkeypatch.setattr(charsets, "CHUNK", 4099)
    lines = [f"{'-' * shift}{n} 東 {KEY}" for n in range(6000)]
    bench.put("a", "\r\n".join(lines))
    masked = [line.replace(KEY, "[secret:anthropic_key]") for line in lines]
    with (bench.root / "a").open("rb") as file:
        pieces = [
            *text_stream.masked(
                bench.tool_env, run_masker(bench.tool_env), file, charsets.Encoding(), None
            )
        ]
    assert len(pieces) > 1 and "".join(pieces) == "\n".join(masked)
    assert await read(bench, "a", offset=5999) == "\n".join(masked[-2:])
    expected = [f"a:{n + 1}:{masked[n]}" for n in range(6000) if n % 100 == 99]
    assert await search(bench, "99 東") == "\n".join(expected)


async def test_a_huge_line_is_read_from_the_column_that_a_search_gives(bench):
    bench.put("a", "one\n" + "x" * 900_000 + "needle" + "y" * 900_000 + "needle\nneedle")
    excerpt = "x" * 100 + "needle" + "y" * 194
    assert await search(bench, "needle") == f"a:2:[from column 899901] {excerpt}…\na:3:needle"
    assert (await read(bench, "a", offset=2, column=899_901)).startswith(excerpt)


async def test_a_patch_keeps_the_bytes_of_characters_that_have_two_codes(bench):
    path = bench.put("nec", b"\xfa\x5b\xfb\xfc\r\nver=1\r\n")
    await patch(bench, "nec", "ver=1", "ver=二", encoding="shift_jis")
    assert path.read_bytes() == b"\xfa\x5b\xfb\xfc\r\n" + "ver=二\r\n".encode("cp932")


@pytest.mark.parametrize("encoding", ["windows-1252", "shift_jis"])
async def test_a_write_that_changes_the_encoding_says_so(bench, encoding):
    (bench.home / "config.yaml").write_text(f"encoding: {encoding}")
    path = bench.put("a", "20 °C".encode(encoding))
    assert "UTF-8" not in (await bench.do(WriteFile(), path="a", content="21 °C")).text
    said = (await bench.do(WriteFile(), path="a", content="22 °C 🌞")).text
    assert "It is now UTF-8. It was" in said and "has no '🌞'" in said
    assert path.read_bytes() == "22 °C 🌞".encode()
    assert "UTF-8" not in (await bench.do(WriteFile(), path="a", content="🌞")).text
