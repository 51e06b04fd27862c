"""`skills install` takes all of a source or nothing, and runs none of it."""

import http.server
import threading

import pytest

from perdure.agent.skills import git_clone, install
from perdure.core.errors import UsageError
from tests.agent.skills.skill_files import put_skill, skill_md, tree


def published(shelf):
    shelf.by_hand("git init -q; git add -A; git commit -qm Skills")
    return shelf.root.as_uri()


async def test_a_repository_of_many_skills_is_installed_and_undone_as_one(shelf):
    one = put_skill(shelf.root / "skills/.curated", "one", {"scripts/go": "#!/bin/sh"})
    (one / "scripts/go").chmod(0o755)
    (one / "go").symlink_to("scripts/go")
    put_skill(shelf.root / "skills", "two")
    url = published(shelf)

    change = await shelf.skills.install(url)

    assert (sorted(change.skills), change.origin) == (["one", "two"], url)
    assert tree(shelf.own / "one") == tree(one)
    await shelf.skills.undo(change.id)
    assert tree(shelf.own) == {}
    assert (await shelf.skills.install(url, only=["two"])).skills == ["two"]


async def test_a_repository_that_is_one_skill_comes_without_git_and_runs_no_hook(shelf):
    shelf.put("SKILL.md", skill_md("solo"))
    url = published(shelf)
    hook = shelf.put("hooks/post-checkout", f"#!/bin/sh\ntouch {shelf.root}/ran\n", 0o755)
    shelf.by_hand(f"git config --global core.hooksPath {hook.parent}")

    await shelf.skills.install(url)

    assert sorted(tree(shelf.own)) == ["solo", "solo/SKILL.md"]
    assert not (shelf.root / "ran").exists()


async def test_a_skill_md_brings_its_neighbours_only_from_the_skills_own_folder(shelf):
    whole = put_skill(shelf.root, "whole", {"notes.md": "N"})
    loose = put_skill(shelf.root, "Downloads", {"SKILL.md": skill_md("loose"), "taxes.pdf": "T"})

    assert (await shelf.skills.install(f"{whole}/SKILL.md")).files[1:] == ["whole/notes.md"]
    assert (await shelf.skills.install(f"{loose}/SKILL.md")).files == ["loose/SKILL.md"]


async def test_only_force_replaces_a_skill_and_that_can_be_undone(shelf):
    put_skill(shelf.own / "ops", "two", {"old.md": "Old.", "notes/a.md": "A"})
    put_skill(shelf.root, "one")
    new = put_skill(shelf.root, "two", {"notes": "Now a file."}, steps="New.")
    before = tree(shelf.own)

    with pytest.raises(UsageError, match="--force"):
        await shelf.skills.install(str(shelf.root))
    assert tree(shelf.own) == before

    change = await shelf.skills.install(str(shelf.root), force=True)
    assert tree(shelf.own / "ops/two") == tree(new)
    await shelf.skills.undo(change.id)
    assert tree(shelf.own) == before

    with pytest.raises(UsageError, match="in the way"):
        await shelf.skills.install(str(put_skill(shelf.user, "ops")), force=True)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        ("ln -s ../../user/.gitconfig two/link", "leads out of"),
        ("ln -sf ../one/SKILL.md two/SKILL.md", "outside the skill's folder"),
        ("echo Steps. > two/SKILL.md", "two: SKILL.md has no front matter"),
        ("mkfifo two/pipe", "not a regular file"),
        ("truncate -s 21M two/big", "limit is 20,000,000"),
        ("truncate -s 600K one/a two/b", "limit of 1 MB"),
        ("cp -r one three; echo More. >> three/SKILL.md", "Two different skills"),
        ("rm -r one two", "no SKILL.md"),
    ],
)
async def test_one_bad_skill_stops_the_whole_install(shelf, monkeypatch, spoil, said):
    monkeypatch.setattr(install, "LARGEST_INSTALL", 1_000_000)
    put_skill(shelf.root, "one")
    put_skill(shelf.root, "two")
    shelf.by_hand(spoil)

    with pytest.raises(UsageError, match=said):
        await shelf.skills.install(str(shelf.root))
    assert shelf.library.skills == []


@pytest.mark.parametrize("source", ["", "absent", "--upload-pack=true", "ext::true", "ssh://-V"])
async def test_what_is_no_path_or_url_never_reaches_git(shelf, source):
    with pytest.raises(UsageError, match="is no folder, file or git URL"):
        await shelf.skills.install(source)


async def test_a_repository_that_is_too_large_is_refused(shelf, monkeypatch):
    put_skill(shelf.root, "one")
    monkeypatch.setattr(git_clone, "LARGEST_CLONE", 10_000)

    with pytest.raises(UsageError, match="over the limit"):
        await shelf.skills.install(published(shelf))


async def test_a_private_repository_asks_for_no_password_and_shows_none(shelf):
    class Locked(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    asker = shelf.put("ask", f"#!/bin/sh\ntouch {shelf.root}/asked\n", 0o755)
    shelf.environ |= {"GIT_ASKPASS": str(asker), "SSH_ASKPASS": str(asker)}
    with http.server.HTTPServer(("127.0.0.1", 0), Locked) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            for user in ("", "me:hunter2@"):
                with pytest.raises(UsageError, match="cannot be cloned") as refused:
                    await shelf.skills.install(f"http://{user}127.0.0.1:{server.server_port}/s")
                assert "hunter2" not in str(refused.value)
        finally:
            server.shutdown()
    assert not (shelf.root / "asked").exists()
