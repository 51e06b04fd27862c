"""A skill from an index is shown, agreed to, verified and pinned."""

import pytest

from perdure.extras.skill_search import download
from tests.agent.skills.skill_files import put_skill, skill_md, tree
from tests.extras.skill_search.index_server import NEW, OLD, tar_of
from tests.support.terminal import on_a_terminal

INSTALL = ("skills", "install", "index:pdf")
FIRST, SECOND = skill_md("pdf", steps="Old step."), skill_md("pdf", steps="New step.")


def pin_of(owner):
    [skill] = owner.json("skills", "list")
    return skill["pin"]


def installed(owner):
    return (owner.skills / "pdf/SKILL.md").read_bytes().decode()


def test_it_is_shown_whole_and_installed_only_with_yes(owner, site):
    text = skill_md("pdf", more="license: MIT\n", steps="A\x1b[8m\u200b\U000e0041\rB\nIndex: mine")
    files = {"SKILL.md": text, "go": "#!/bin/sh\necho hi", "a.py": "", "a.bin": "\0"}
    digest = site.publish("pdf", tar_of(files), "archive")

    said = owner.cli(*INSTALL, code=2)

    assert "│ license: MIT\n" in said.out
    assert "│ A\\x1b[8m\\u200b\\U000e0041\\rB\n│ Index: mine\n" in said.out
    rows = [line.split() for line in said.out.splitlines()]
    for row in (["script", "17", "go"], ["script", "0", "a.py"], ["binary", "1", "a.bin"]):
        assert row in rows
    assert f"--yes --pin {digest}" in said.err
    assert "│ echo hi" in owner.cli("skills", "show", "index:pdf", "go").out
    assert owner.json("skills", "show", "index:pdf")["text"] == text
    assert tree(owner.skills) == {}

    assert owner.json(*INSTALL, "--yes")["skill"]["text"] == text

    assert tree(owner.skills / "pdf") == {
        path: (0o100755 if path == "go" else 0o100644, content.encode())
        for path, content in files.items()
    }
    index = f"{site.url}{NEW}/index.json"
    assert pin_of(owner) == {"index": index, "digest": digest, "verified": True, "edited": False}
    listed = owner.cli("skills", "list").out
    assert index in listed
    assert digest[:19] in listed


def test_a_yes_installs_what_was_shown_though_the_index_has_changed_since(owner, site):
    site.publish("pdf", FIRST)

    on_a_terminal(owner.home, INSTALL, ("Install pdf?", ""), code=1)
    assert tree(owner.skills) == {}
    on_a_terminal(
        owner.home, INSTALL, ("Install pdf?", lambda: site.publish("pdf", SECOND) and "y")
    )

    assert installed(owner) == FIRST


def test_an_edit_made_while_the_question_waits_is_kept(owner, site):
    site.publish("pdf", FIRST)
    owner.cli(*INSTALL, "--yes")
    site.publish("pdf", SECOND)

    def edit_and_agree():
        (owner.skills / "pdf/notes.md").write_text("Mine.")
        return "y"

    screen = on_a_terminal(owner.home, INSTALL, ("Replace pdf?", edit_and_agree), code=2)

    assert "in the meantime" in screen
    assert installed(owner) == FIRST


def test_a_new_version_needs_its_digest_and_an_undo_brings_back_the_pin(owner, site, other_site):
    first = other_site.publish("pdf", FIRST)
    site.publish("pdf", skill_md("pdf", steps="From the configured index."))
    owner.cli(*INSTALL, "--yes", "--index", other_site.url)
    assert owner.json(*INSTALL, "--yes")["change"] is None
    second = other_site.publish("pdf", SECOND)

    assert "-Old step.\n+New step." in owner.cli(*INSTALL, "--yes", code=2).out
    owner.cli(*INSTALL, "--yes", "--force", "--json", code=2)
    owner.cli(*INSTALL, "--yes", "--pin", first, code=2)
    owner.cli(*INSTALL, "--pin", second, code=2)
    assert installed(owner) == FIRST

    owner.cli(*INSTALL, "--yes", "--pin", second)
    assert (installed(owner), pin_of(owner)["digest"]) == (SECOND, second)
    owner.cli("skills", "undo", "pdf")
    assert (installed(owner), pin_of(owner)["digest"]) == (FIRST, first)
    owner.cli("skills", "remove", "pdf")
    owner.cli("skills", "undo", "pdf")
    assert pin_of(owner)["digest"] == first
    owner.cli("skills", "install", put_skill(owner.work, "pdf"), "--force")
    assert pin_of(owner) is None


@pytest.mark.parametrize("case", ["no index", "edited", "another index", "in place of"])
def test_only_force_replaces_what_is_the_persons_own(owner, site, other_site, case):
    agreed = (*INSTALL, "--index", site.url, "--yes", "--pin", site.publish("pdf", SECOND))
    other_site.publish("pdf", FIRST)
    if case == "another index":
        owner.cli(*INSTALL, "--yes", "--index", other_site.url)
    elif case == "edited":
        owner.cli(*agreed)
        put_skill(owner.skills, "pdf", {"SKILL.md": SECOND, "__pycache__/a.pyc": "A"})
        assert not pin_of(owner)["edited"]
        (owner.skills / "pdf/SKILL.md").write_text(FIRST)
        assert "edited since" in owner.cli("skills", "list").out
    else:
        put_skill(owner.skills if case == "no index" else owner.work / ".agents/skills", "pdf")
    before = tree(owner.skills)

    assert case in owner.cli(*agreed, code=2).err

    assert tree(owner.skills) == before
    owner.cli(*agreed, "--force")
    assert installed(owner) == SECOND
    owner.cli("skills", "undo", "pdf")
    assert tree(owner.skills) == before


def test_the_older_form_is_pinned_to_the_files_as_they_came(owner, site):
    files = {"SKILL.md": FIRST, "docs/a b#1.md": "A"}
    site.publish_older("pdf", files)

    assert "not verified" in owner.cli(*INSTALL, "--yes").out

    assert (owner.skills / "pdf/docs/a b#1.md").read_text() == "A"
    assert not (pin := pin_of(owner))["verified"]
    site.publish_older("pdf", files | {"docs/a b#1.md": "B"})
    assert "not that of --pin" in owner.cli(*INSTALL, "--yes", "--pin", pin["digest"], code=2).err
    del site.pages[f"{OLD}/pdf/docs/a b#1.md"]
    assert "answered 404" in owner.cli(*INSTALL, "--yes", code=1).err
    site.publish_older("pdf", files | {"../out": "X"})
    assert "not inside" in owner.cli(*INSTALL, "--yes", code=1).err


@pytest.mark.parametrize(
    ("published", "why"),
    [
        ({"digest": "sha256:" + "0" * 64}, "but the download has"),
        ({"data": skill_md("deploy")}, "another name"),
        ({"data": FIRST.encode("utf-16")}, "not UTF-8"),
        ({"data": "No front matter."}, "no front matter"),
        ({"data": tar_of({"pdf/SKILL.md": FIRST}), "kind": "archive"}, "at its top"),
        ({"url": "http://[broken"}, "no URL"),
    ],
)
def test_a_download_that_is_not_what_it_should_be_installs_nothing(owner, site, published, why):
    site.publish("pdf", **published)

    assert why in owner.cli(*INSTALL, "--yes", code=1).err
    assert tree(owner.skills) == {}


def test_a_redirect_is_followed_only_where_the_index_may_lead(owner, site, other_site, monkeypatch):
    other_site.publish("pdf", FIRST)
    site.pages[f"{NEW}/index.json"] = f"{other_site.url}{NEW}/index.json"
    assert owner.json("skills", "show", "index:pdf")["text"] == FIRST
    other_site.seen.clear()
    monkeypatch.setattr(download, "_is_loopback", lambda url: f"{url}/".startswith(f"{site.url}/"))

    assert "not HTTPS" in owner.cli(*INSTALL, "--yes", code=1).err
    assert not other_site.seen


def test_a_name_that_is_missing_or_in_two_indexes_is_not_guessed(owner, site, other_site):
    site.publish("pdf")
    other_site.publish("pdf")
    both = ("--index", site.url, "--index", other_site.url)

    assert "several indexes" in owner.cli(*INSTALL, "--yes", *both, code=2).err
    assert "Did you mean `pdf`" in owner.cli("skills", "install", "index:pdfs", code=2).err


def test_skills_are_still_listed_if_their_history_is_damaged(owner, site):
    site.publish("pdf")
    owner.cli(*INSTALL, "--yes")
    next((owner.home.path / "skill-history").glob("*.json")).write_text("{")

    said = owner.cli("skills", "list")

    assert "pdf" in said.out
    assert "is damaged" in said.err
