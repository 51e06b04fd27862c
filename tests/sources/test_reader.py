import pytest

from perdure.contracts.sources import CommandSource, UrlSource
from perdure.sources import patterns
from perdure.sources.reader import SourceError, label, should_skip


def test_a_label_is_one_short_unrendered_line():
    assert label(UrlSource(url="{secret.FEED}")) == "url: {secret.FEED}"
    long = label(CommandSource(command="git log\n" * 50))
    assert long.startswith("command: git log git log")
    assert len(long) == 80


@pytest.mark.parametrize(
    ("pattern", "text", "skips"),
    [
        (None, "", False),
        (r"^\s*$", "\n", True),
        (r"^\s*$", "one\n\ntwo\n", False),
        ("no news", "There is no news.", True),
        ("{input.v}", "1.2", True),
        ("{input.v}", "1x2", False),
    ],
)
def test_skip_if_is_searched_in_the_text_as_a_whole(pattern, text, skips):
    source = CommandSource(command="x", skip_if=pattern)
    assert should_skip(source, text, {"input": {"v": "1.2"}}) is skips


def test_a_runaway_pattern_is_stopped(monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.05)
    with pytest.raises(SourceError, match="simpler"):
        should_skip(CommandSource(command="x", skip_if="^(a|aa)+$"), "a" * 99 + "b")


async def test_a_host_is_not_read(read):
    assert "may be fetched" in await read(host="localhost")
