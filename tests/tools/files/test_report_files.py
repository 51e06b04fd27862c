from perdure.tools.files import outgoing, report_files
from tests.support.keys import github_token


def collect(bench, *patterns):
    bench.change(run_id="r1")
    report_files.save(bench.tool_env, patterns, is_own=lambda path: "old" not in path)
    files, notes = report_files.saved(bench.tool_env)
    return {file.name: file.content for file in files}, " ".join(notes)


def test_a_glob_takes_what_the_run_wrote_and_a_later_change_is_not_sent(bench):
    for name in ("out/old.csv", "logo.png"):
        bench.put(name, "old")
    bench.put("out/new.csv", "new")
    expected = {"new.csv": b"new", "logo.png": b"old"}, ""
    assert collect(bench, "out/*.csv", "logo.png") == expected
    bench.put("out/new.csv", "of a later run")
    assert collect(bench, "out/*.csv", "logo.png") == expected


def test_what_is_missing_secret_outside_or_too_large_is_explained(bench, monkeypatch):
    monkeypatch.setattr(outgoing, "LARGEST_SENT", 100)
    bench.put("prod.env", "SHOP_KEY=in-the-project-3d9e\n")
    bench.put("log.txt", f"Used {github_token()}")
    bench.put("big.txt", "x" * 101)
    (bench.root / "link.txt").symlink_to(bench.user / ".gitconfig")
    files, notes = collect(bench, "*", "gone.pdf", "*.csv")
    assert files == {"log.txt": b"Used [secret:github_token]"}
    for words in ("holds credentials", "outside", "limit is 100", "gone.pdf", "*.csv", "masked"):
        assert words in notes
