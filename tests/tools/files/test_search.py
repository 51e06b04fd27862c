import pytest

from perdure.tools.base import ToolError
from perdure.tools.files.search import SearchFiles


async def search(bench, pattern, **arguments):
    return (await bench.do(SearchFiles(), pattern=pattern, **arguments)).text


async def test_matches_come_with_path_and_line_in_any_encoding(bench):
    bench.put("a", "x\nthé thé\n\nthé")
    bench.put("b/c", "x\r\nthé\r\n".encode("utf-16"))
    assert await search(bench, "thé$") == "a:2:thé thé\na:4:thé\nb/c:2:thé"
    assert await search(bench, "^$", path="a") == "a:3:"
    assert await search(bench, "coffee") == "No matches."


async def test_git_data_ignored_binary_and_private_files_are_skipped(bench):
    bench.change(home=bench.root / "home")
    for name in ("a", "a.log", "build/a", "sub/a", "sub/b", "home/a", "../user/a"):
        bench.put(name, "needle")
    bench.put("binary", b"needle\0\1\2")
    bench.by_hand("""
        git init -q; git init -q sub; echo needle > .git/x; ln -s ../user out; ln -s ../user/a link
        printf 'build/\n*.log\n' > .gitignore; echo b > sub/.gitignore; ln home/a hard
    """)
    assert await search(bench, "needle") == "a:1:needle\nsub/a:1:needle"
    assert await search(bench, "needle", path="build") == "build/a:1:needle"


async def test_a_file_that_could_not_be_searched_is_named(bench):
    bench.by_hand("mkfifo pipe; truncate -s 1G huge")
    assert "2 not searched, such as: huge" in await search(bench, "x")


async def test_a_runaway_pattern_is_stopped(bench):
    bench.put("a", "a" * 200 + "!")
    assert "took too long" in await search(bench, r"^(a|aa)+\1$")


@pytest.mark.parametrize("pattern", ["(", "((a{999}){999}){999}"])
async def test_a_pattern_that_cannot_be_used_says_why(bench, pattern):
    with pytest.raises(ToolError, match="The pattern"):
        await search(bench, pattern)


async def test_many_matches_and_long_lines_are_bounded(bench):
    bench.put("a", ("x" * 5000 + "needle" + "y" * 5000 + "\n") * 300)
    found = await search(bench, "needle")
    assert len(found) < 30_000
    assert "a:1:[from column 4901]" in found
    assert "more matches" in found


async def test_a_search_cannot_spell_out_a_secret(bench):
    (bench.home / ".env").write_text("DB_PASSWORD=correct-horse\n")
    bench.put("a", "password=correct-horse")
    assert await search(bench, "password=c") == "No matches."


async def test_files_of_any_kind_are_found_by_name(bench):
    for name in ("tax/Lease 2026.PDF", "tax/notes.md", "lease.md", ".ssh/lease"):
        bench.put(name, b"\0\1" if name.endswith("PDF") else "needle")
    assert await search(bench, None, name="lease") == "lease.md\ntax/Lease 2026.PDF"
    for glob in ("*.pdf", "**/*.pdf", "tax/l*"):
        assert await search(bench, None, name=glob) == "tax/Lease 2026.PDF"
    assert await search(bench, None, name="tax") == "No file has such a name."
    assert await search(bench, "needle", name="notes", path="tax") == "tax/notes.md:1:needle"
    with pytest.raises(ToolError, match="Give `pattern`, `name` or both"):
        await search(bench, None)
