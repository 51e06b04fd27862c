"""`skills search` reads both forms of an index, and names one that it cannot read."""

import pytest

from perdure.config.settings import Settings
from perdure.extras.skill_search import index
from perdure.extras.skill_search.download import is_allowed
from tests.agent.skills.skill_files import skill_md
from tests.extras.skill_search.index_server import NEW, OLD
from tests.support.ports import reserved_port


def names(result):
    return [skill["name"] for skill in result["skills"]]


def test_every_word_must_match_and_a_match_in_the_name_comes_first(owner, site):
    site.publish("forms", description="Fills in PDF forms.")
    digest = site.publish("pdf", description="Reads forms.")
    site.publish("tea", description="Fills a pot.")

    found = owner.json("skills", "search", "PDF")

    assert names(found) == ["pdf", "forms"]
    assert found["skills"][0]["digest"] == digest
    assert names(owner.json("skills", "search", "pdf", "fills")) == ["forms"]
    assert "No skill matches" in owner.cli("skills", "search", "coffee").out
    assert set(site.seen) == {f"{NEW}/index.json"}


@pytest.mark.parametrize("path", ["", f"{OLD}/", f"{OLD}/index.json"])
def test_the_option_replaces_the_setting_and_finds_the_older_form(owner, site, other_site, path):
    other_site.publish_older("old", {"SKILL.md": skill_md("old")})
    other_site.pages[f"{NEW}/index.json"] = b"<!doctype html><p>Our front page"

    assert names(owner.json("skills", "search", "--index", other_site.url + path)) == ["old"]
    assert not site.seen


@pytest.mark.parametrize(
    ("page", "why"),
    [
        (503, "answered 503"),
        (b"{", "not JSON"),
        (b"[]", "no list"),
        (b'{"$schema": "https://example.com/9", "skills": []}', "$schema"),
        (b'{"skills": [{"name": "../x"}]}', "None of its entries"),
        (b" " * 501, "over the limit"),
    ],
)
def test_a_broken_index_is_named_and_is_not_no_results(owner, site, monkeypatch, page, why):
    monkeypatch.setattr(index, "LARGEST_INDEX", 500)
    site.publish_older("old", {"SKILL.md": skill_md("old")})
    site.pages[f"{NEW}/index.json"] = page

    said = owner.cli("skills", "search", "old", code=1)

    assert said.out == ""
    assert f"{site.url} was not searched" in said.err
    assert why in said.err


def test_an_index_that_is_down_leaves_the_others_results_but_stops_an_install(owner, site):
    site.publish("pdf")
    down = f"http://127.0.0.1:{reserved_port()}"
    both = ("--index", site.url, "--index", down)

    found = owner.json("skills", "search", "pdf", *both)

    assert (names(found), [each["index"] for each in found["failed"]]) == (["pdf"], [down])
    assert down in owner.cli("skills", "install", "pdf", "--yes", *both, code=1).err


def test_invalid_entries_are_counted_and_a_description_hides_nothing(owner, site):
    site.publish("pdf", description="Reads\x1b[2J\u200b.")
    site.publish("no-digest", digest=None, files=["SKILL.md"])

    said = owner.cli("skills", "search")

    assert r"Reads\x1b[2J\u200b." in said.out
    assert "no-digest" not in said.out
    assert "left out: 1" in said.err


def test_plain_http_is_only_for_an_index_on_loopback():
    assert is_allowed("https://cdn.example/a", "https://site.example")
    assert is_allowed("http://localhost:1/a", "http://127.0.0.1:1")
    assert not is_allowed("http://site.example", "http://site.example")
    assert not is_allowed("http://127.0.0.1:1/a", "https://site.example")


def test_a_url_with_a_password_is_refused_and_not_repeated(owner, site):
    url = site.url.replace("//", "//me:hunter2@")

    said = owner.cli("skills", "search", "--index", url, code=2)

    assert "cannot be an index" in said.err
    assert "hunter2" not in said.err


def test_an_empty_setting_does_not_bring_back_the_default_indexes(owner):
    (owner.home.path / "config.yaml").write_text("skills: {indexes: []}")

    assert Settings(owner.env).config().skills.indexes == ()
    assert "--index URL" in owner.cli("skills", "search", code=2).err


def test_half_a_character_in_an_index_stops_nothing(owner, site, other_site):
    site.publish("pdf")
    site.publish("odd", b"A", description="\ud800", url="\ud800")
    other_site.pages[f"{NEW}/index.json"] = rb'{"$schema": "\ud800", "skills": []}'
    both = ("--index", site.url, "--index", other_site.url)

    assert "pdf" in names(owner.json("skills", "search", *both))
    assert "pdf" in owner.cli("skills", "search", *both).out
