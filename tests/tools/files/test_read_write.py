import codecs
import re
import shutil

import pytest

from perdure.tools.base import OutcomeUnknown, ToolError
from perdure.tools.files.read_write import Patch, ReadFile, WriteFile
from perdure.tools.workspace.changes.items import NOTHING_LEFT
from tests.support.workbench import CONTRACT

SAVED_AS = [
    (b"", "utf-8", "\n"),
    (b"", "utf-8", "\r\n"),
    (b"", "utf-8", "\r"),
    (codecs.BOM_UTF8, "utf-8", "\r\n"),
    (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
    (codecs.BOM_UTF16_BE, "utf-16-be", "\n"),
    (b"", "utf-16-le", "\n"),
    (b"", "cp1252", "\r\n"),
]


async def read(bench, path, **arguments):
    return (await bench.do(ReadFile(), path=path, **arguments)).text


def write(bench, path, content="new"):
    return bench.do(WriteFile(), path=path, content=content)


def patch(bench, path, old, new, **arguments):
    return bench.do(Patch(), path=path, old_string=old, new_string=new, **arguments)


@pytest.mark.parametrize(("mark", "encoding", "newline"), SAVED_AS)
async def test_a_file_keeps_its_encoding_line_ends_and_mode(bench, mark, encoding, newline):
    def saved(text):
        return mark + text.replace("\n", newline).encode(encoding)

    (bench.home / "config.yaml").write_text("encoding: windows-1252")
    path = bench.put("menu", saved("café\ntea 3 €\nend\n"), mode=0o751)
    assert await read(bench, "menu") == "café\ntea 3 €\nend\n"
    await patch(bench, "menu", "café\ntea", "crème\nand\ntea")
    assert path.read_bytes() == saved("crème\nand\ntea 3 €\nend\n")
    await write(bench, "menu", "thé\n")
    assert path.read_bytes() == saved("thé\n")
    assert path.stat().st_mode & 0o777 == 0o751


async def test_a_patch_leaves_mixed_line_ends_and_stray_bytes_as_they_are(bench):
    path = bench.put("a", b"\xc3\xa9\r\n\xff\none\r\n")
    await patch(bench, "a", "one", r"\1 two")
    assert path.read_bytes() == b"\xc3\xa9\r\n\xff\n\\1 two\r\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x", "", "occurs 2 times"),
        ("q", "", "not in"),
        ("x = x", "", "spacing"),
        ("é", "→", "cp1252"),
    ],
)
async def test_a_patch_that_cannot_apply_says_why(bench, old, new, message):
    bench.put("a", "x  =  x # é".encode("cp1252"))
    with pytest.raises(ToolError, match=message):
        await patch(bench, "a", old, new, encoding="windows-1252")


async def test_replace_all_replaces_each_occurrence(bench):
    path = bench.put("a", "x x")
    await patch(bench, "a", "x", "y", replace_all=True)
    assert path.read_text() == "y y"


async def test_following_the_notes_reads_every_character_once(bench):
    content = "short\n" * 3000 + "0123456789" * 7000 + "\n" + ("wide " * 50 + "\n") * 300 + "end"
    bench.put("big", content)
    seen, arguments = "", {}
    while True:
        page = await read(bench, "big", **arguments)
        assert len(page) < 30_000
        note = re.search(r"(\n\[Line \d+ goes on|\[Lines .*)\. Read on with (.*)\.\]$", page)
        seen += page[: note.start()] if note else page
        if not note:
            break
        arguments = dict(pair.split("=") for pair in note[2].split(", "))
    assert seen == content


async def test_a_page_says_where_it_is(bench):
    bench.put("a", "1\n2\n3\n4\n")
    page = await read(bench, "a", offset=2, limit=2)
    assert page == "2\n3\n[Lines 2-3 of 4. Read on with offset=4.]"
    with pytest.raises(ToolError, match="ends at line 4"):
        await read(bench, "a", offset=5)


async def test_folders_and_empty_files_can_be_read(bench):
    bench.put("docs/empty")
    assert await read(bench, ".") == "docs/\n"
    assert await read(bench, "docs/empty") == "[The file is empty.]"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("pipe", "not a regular file"),
        ("picture", "binary"),
        ("huge", "limit"),
        ("pictur", "Did you mean `picture`"),
        ("picture/x", "Not a directory"),
        ("loop", "not a regular file"),
    ],
)
async def test_what_is_not_a_text_file_is_refused_without_hanging(bench, path, message):
    bench.by_hand("mkfifo pipe; truncate -s 1G huge; ln -s loop loop")
    bench.put("picture", b"II*\0" + bytes(range(256)))
    with pytest.raises(ToolError, match=message):
        result = (await bench.do(ReadFile(), path=path)).result
        if result.is_error:
            raise ToolError(result.text)
    with pytest.raises(ToolError, match=message):
        await patch(bench, path, "a", "b")


async def test_a_mask_is_never_written_over_the_real_secret(bench):
    (bench.home / ".env").write_text("DB_PASSWORD=correct-horse\n")
    path = bench.put("app.ini", "password=correct-horse\nport=1\n")
    seen = await read(bench, "app.ini")
    assert seen == "password=[secret:DB_PASSWORD]\nport=1\n"
    with pytest.raises(ToolError, match="Use `patch`"):
        await write(bench, "app.ini", seen.replace("1", "2"))
    with pytest.raises(ToolError, match="stands for a hidden value"):
        await patch(bench, "app.ini", seen, seen.replace("1", "2"))
    done = await patch(bench, "app.ini", "port=1", "port=2")
    assert path.read_text() == "password=correct-horse\nport=2\n"
    assert "horse" not in str(done.call.prepared)
    await done.undo()
    assert path.read_text() == "password=correct-horse\nport=1\n"


@pytest.mark.parametrize(
    "path",
    [
        *("job.txt", "check.sh", "CHECK.SH", "soft", "hard", "other.yml"),
        *(".git/config", ".git/hooks/pre-commit", ".GIT/config", "sub/.git/index", "new/.git"),
        *("to-git/config", "bare/hooks/update", "my hooks/pre-push", "shared.conf", "linked.sh"),
        "sub/sub-hooks/pre-commit",
    ],
)
async def test_tomorrows_authority_is_read_only(bench, path):
    bench.put("other.yml", CONTRACT)
    bench.change(protected=(bench.put("job.txt"), bench.put("check.sh")))
    await write(bench, "before-the-config-changes")
    bench.by_hand("""
        ln -s check.sh soft; ln check.sh hard; ln -s .git to-git
        git init -q; git init -q sub; git init -q --bare bare
        git config include.path ../shared.conf; git config -f shared.conf core.hooksPath 'my hooks'
        mkdir 'my hooks'; ln -s ../linked.sh 'my hooks/pre-commit'
        git -C sub config core.hooksPath sub-hooks
    """)
    before = bench.state()
    with pytest.raises(ToolError, match=r"read-only|only a person"):
        await write(bench, path)
    assert bench.state() == before
    await write(bench, ".gitignore")


async def test_a_hooks_path_that_is_set_later_holds_at_once(bench):
    bench.by_hand("git init -q")
    await write(bench, "hooks/pre-commit")
    bench.by_hand("git config --global core.hooksPath hooks")
    with pytest.raises(ToolError, match="read-only"):
        await write(bench, "hooks/pre-commit")


@pytest.mark.parametrize(
    "content",
    [
        CONTRACT,
        '{"outcome": "x", "consumer": {}}',
        "  outcome: x\n  verifier: []",
        '"\\x6futcome": x\nverifier: []',
        "outcome: x\ntrigger: {cron: */5 * * * *}\nconsumer: {}",
    ],
)
async def test_a_new_contract_cannot_be_written(bench, content):
    with pytest.raises(ToolError, match="only a person"):
        await write(bench, "new.yaml", content)


async def test_other_yaml_can_be_written_but_not_patched_into_a_contract(bench):
    await write(bench, "a.yaml", "outcome: x\ntest:\n  consumer: y\n")
    with pytest.raises(ToolError, match="only a person"):
        await patch(bench, "a.yaml", "test:", "verifier:")


async def test_check_tells_whether_a_write_happened(bench):
    path, tool = bench.put("a", "old"), WriteFile()
    call = await bench.prepare(tool, path="a", content="new")
    assert await tool.check(call) is None
    done, found = await tool.run(call), await tool.check(call)
    assert (done.text, done.changes) == (found.text, await tool.changes(call, found.receipt))
    assert found.receipt.items() <= done.receipt.items()
    path.write_text("a person's")
    with pytest.raises(OutcomeUnknown):
        await tool.check(call)


async def test_a_write_is_refused_if_the_file_changed_since_it_was_prepared(bench):
    call = await bench.prepare(WriteFile(), path="a", content="new")
    bench.put("a", "a person's")
    before = bench.state()
    with pytest.raises(ToolError, match="changed meanwhile"):
        await WriteFile().run(call)
    assert bench.state() == before


async def test_undo_restores_everything_and_can_be_repeated(bench):
    bench.put("kept/picture", b"\0\1\xff", mode=0o600)
    before = bench.state()
    effects = [await write(bench, "kept/picture"), await write(bench, "kept/new/deep/a")]
    for done in reversed(effects):
        await done.undo()
        assert await done.undo() == NOTHING_LEFT
    assert bench.state() == before


async def test_undo_keeps_a_new_folder_that_a_person_has_used(bench):
    done = await write(bench, "new/a")
    bench.put("new/theirs")
    await done.undo()
    assert set(bench.state()) == {"new", "new/theirs"}


@pytest.mark.parametrize("edit", ["echo mine > d/a", "rm d/a", "mv d ../moved; ln -s ../moved d"])
async def test_undo_leaves_a_later_edit_alone(bench, edit):
    bench.put("d/a", "old")
    done = await write(bench, "d/a")
    bench.by_hand(edit)
    edited = bench.state()
    with pytest.raises(ToolError, match="Left d/a"):
        await done.undo()
    assert bench.state() == edited


async def test_undo_without_its_backup_says_so(bench):
    path = bench.put("a", "old")
    done = await write(bench, "a")
    shutil.rmtree(bench.home / "undo")
    with pytest.raises(ToolError, match="undo data of this call has been removed"):
        await done.undo()
    assert path.read_text() == "new"


async def test_an_approver_sees_the_real_path_and_a_diff(bench):
    bench.put("docs/a", "one\ntwo\n")
    (bench.root / "link").symlink_to("docs/a")
    call = bench.call(Patch(), path="x/../link", old_string="two", new_string="2")
    assert [facet.arguments["path"] for facet in Patch().facets(call)] == ["docs/a"]
    diff = "--- a/docs/a\n+++ b/docs/a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"
    assert await Patch().preview(call) == diff


async def test_changes_show_the_text_even_if_it_is_the_same_as_before(bench):
    bench.put("a", "same")
    assert await (await write(bench, "a", "same")).changes() == {"a": "same"}
    assert await (await write(bench, "a", "x" * 200_001)).changes() == {"a": None}


async def test_the_preview_of_a_binary_file_differs_with_its_content(bench):
    previews = set()
    for content in (b"\0a", b"\0b"):
        bench.put("image", content)
        call = bench.call(WriteFile(), path="image", content="text")
        previews.add(await WriteFile().preview(call))
    assert len(previews) == 2
