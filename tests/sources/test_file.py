import os
import time

import pytest

from perdure.config.settings import Settings
from perdure.sources.base import LARGEST, SourceError


@pytest.fixture
def put(tool_env):
    def put(name, content="text\n", age=0):
        path = tool_env.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(path, (time.time() - age,) * 2)
        return path

    return put


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_a_file_is_read_however_it_was_saved(read, put, encoding):
    put("a.txt", "café\r\nau lait".encode(encoding))
    assert await read(file="a.txt") == "café\nau lait"


async def test_a_glob_gives_sorted_files_under_headings_and_no_hidden_ones(read, put):
    for name in ("n/b.md", "n/deep/c.md", "n/a.md", "n/.draft.md", "n/.git/x.md", "n/d.txt"):
        put(name, name[-4])
    expected = "==> n/a.md <==\na\n\n==> n/b.md <==\nb\n\n==> n/deep/c.md <==\nc\n"
    assert await read(file="n/**/*.md") == expected


async def test_the_author_may_name_files_outside_the_workspace(read, put, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    put("../logs/a.log", "outside")
    for name in ("~/logs/a.log", "~/logs/*.log", f"{tmp_path}/logs/*", "../logs/*.log"):
        assert "outside" in await read(file=name)


async def test_a_name_with_brackets_is_literal_if_it_exists(read, put):
    put("q1.md", "by pattern")
    assert "by pattern" in await read(file="q[1].md")
    put("q[1].md", "by name")
    assert await read(file="q[1].md") == "by name"


async def test_a_file_named_like_the_glob_does_not_hide_the_others(read, put):
    put("*.md")
    put("a.md", "wanted")
    assert "wanted" in await read(file="*.md")


async def test_what_is_not_text_is_an_error_alone_and_noted_in_a_glob(read, refusal, put, tool_env):
    put("d/ok")
    put("d/folder/x")
    put("d/picture", b"\x89PNG\r\n\x1a\n\0\0\0")
    put("d/video", b"\0" * (LARGEST + 1))
    os.mkfifo(tool_env.workspace / "d/pipe")
    reasons = {"folder": "a folder", "pipe": "a pipe", "picture": "not a text", "video": "not a t"}
    together = await read(file="d/*")
    for name, reason in reasons.items():
        assert f"d/{name} is {reason}" in (await refusal(file=f"d/{name}")).message
        assert f"[Passed over: d/{name} is {reason}" in together
    assert "Nothing that d/p* matches" in (await refusal(file="d/p*")).message


@pytest.mark.parametrize(("name", "why"), [("no.md", "does not exist"), ("*.md", "No file match")])
async def test_nothing_there_is_a_lasting_error(refusal, name, why):
    error = await refusal(file=name)
    assert why in error.message
    assert not error.passing


async def test_a_glob_follows_symlinks_only_within_the_workspace(read, put, tool_env):
    put("notes/a.md")
    (tool_env.workspace / "notes/in.md").symlink_to(put("inner.txt", "inner"))
    (tool_env.workspace / "notes/out.md").symlink_to(put("../else/private.md", "confidential"))
    (tool_env.workspace / "notes/door").symlink_to(tool_env.workspace.parent / "else")
    (tool_env.workspace / "notes/loop").symlink_to(tool_env.workspace / "notes")
    for pattern in ("notes/**/*.md", "notes/*/*.md", f"{tool_env.workspace.parent}/work*/notes/i*"):
        text = await read(file=pattern)
        assert "inner" in text
        assert "confidential" not in text
    assert "out.md leaves the workspace" in await read(file="notes/*.md")


async def test_perdures_home_is_never_opened(refusal, tool_env):
    env = tool_env.settings.home / ".env"
    (tool_env.workspace / "soft").symlink_to(env)
    (tool_env.workspace / "hard").hardlink_to(env)
    for name in (str(env), "../home/.e*", "soft", "hard", "*"):
        assert "Perdure's own data" in (await refusal(file=name)).message


async def test_a_scratch_workspace_in_the_home_can_be_read(read, put, tool_env, tmp_path):
    tool_env.settings.home = Settings({"PERDURE_HOME": str(tmp_path)}).home
    put("a.md", "fine")
    assert await read(file="a.md") == "fine"


@pytest.mark.parametrize("value", ["../top.md", "x/../../top.md", "/top.md", "link", "a\0", "*"])
async def test_an_input_cannot_leave_the_authors_folder(read, refusal, put, tool_env, value):
    put("docs/sub/a.md", "allowed")
    (tool_env.workspace / "docs/link").symlink_to(put("top.md"))
    assert await read(file="docs/{input.p}", inputs={"p": "sub/a.md"}) == "allowed"
    assert not (await refusal(file="docs/{input.p}", inputs={"p": value})).passing
    assert not (await refusal(file="docs/{input.p}*", inputs={"p": value})).passing


async def test_an_input_is_neither_a_home_folder_nor_a_root(refusal, put, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    outside = put("../a.md")
    assert "not exist" in (await refusal(file="{input.p}", inputs={"p": "~/a.md"})).message
    assert "leaves" in (await refusal(file="{input.p}" + str(outside), inputs={"p": ""})).message


async def test_old_files_count_as_unreadable(read, refusal, put):
    put("old.md", "stale", age=3 * 86400)
    assert "`max_age` is 1d" in (await refusal(file="old.md", max_age="1d")).message
    assert "`max_age` is 1d" in (await refusal(file="*.md", max_age="1d")).message
    put("new.md", "fresh")
    text = await read(file="*.md", max_age="1d")
    assert "fresh" in text
    assert "stale" not in text


async def test_limits_are_errors_and_not_cuts(read, refusal, put):
    put("big/a", "x" * LARGEST)
    assert len(await read(file="big/a")) == LARGEST
    put("big/b")
    put("huge", "x" * (LARGEST + 1))
    for name in ("big/*", "huge", "hug*"):
        assert "10 MB" in (await refusal(file=name)).message
    for number in range(1001):
        put(f"many/{number}")
    assert "1,000 files" in (await refusal(file="many/*")).message


async def test_a_file_of_an_unknown_encoding_is_neither_garbled_nor_passed_over(
    read, put, tool_env
):
    put("n/a.txt", "北京".encode("gbk"))
    put("n/b.txt", "b")
    for file in ("n/a.txt", "n/*"):
        with pytest.raises(SourceError, match=r"n/a.txt is not UTF-8.*config set encoding"):
            await read(file=file)
    (tool_env.settings.folder() / "config.yaml").write_text("encoding: gbk")
    assert await read(file="n/a.txt") == "北京"


@pytest.mark.parametrize("file", ["été/ç 1.md", "été/ç *", "*/? 1.md", "été\\*.md", "été\\ç 1.md"])
async def test_a_name_from_a_mac_is_found_as_it_is_typed(read, put, file):
    put("e\u0301te\u0301/c\u0327\u202f1.md", "found")
    assert "found" in await read(file=file)
