"""`skill_manage`: each write is checked first, happens once, and is undone exactly."""

import asyncio
import itertools
import shutil

import pytest

from perdure.agent.skills.tools import SkillManage
from perdure.core import disk
from perdure.core.errors import UsageError
from perdure.tools.base import ToolError
from tests.agent.skills.skill_files import put_skill, skill_md, tree, undo

WRITES = [
    {"action": "create", "name": "new", "content": skill_md("new")},
    {"action": "patch", "old_string": "one.\n", "new_string": "two.\n"},
    {"action": "write_file", "file": "a/b/c.md", "content": "C"},
    {"action": "write_file", "file": "scripts/go", "content": "stop"},
    {"action": "remove_file", "file": "scripts/go"},
    {"action": "delete"},
]


@pytest.fixture
def deploy(shelf):
    windows = skill_md("deploy").replace("\n", "\r\n").encode("utf-8-sig")
    folder = put_skill(shelf.own / "ops", "deploy", {"SKILL.md": windows, "scripts/go": b"go"})
    (folder / "scripts/go").chmod(0o750)
    (folder / "empty").mkdir()
    (folder / "link").symlink_to("scripts/go")
    return folder


@pytest.mark.parametrize("write", WRITES, ids=lambda write: write["action"])
async def test_a_write_happens_once_and_is_undone_exactly(shelf, deploy, write):
    tool, before = SkillManage(), tree(shelf.own)
    call = await shelf.prepare(tool, **{"name": "deploy", **write})
    assert await tool.check(call) is None and tree(shelf.own) == before

    first, second = await asyncio.gather(tool.run(call), tool.run(call))
    assert first == second == await tool.check(call) and tree(shelf.own) != before

    for _ in range(2):
        await tool.undo(call, None, "undo")
        assert tree(shelf.own) == before
    history = [(change.action, change.undone) for change in await shelf.skills.history()]
    assert history == [("undo", False), (write["action"], True)]


async def test_a_crash_at_any_point_leaves_a_change_whole_or_absent(shelf, deploy, monkeypatch):
    """Each copy of the home is what a process that died at that point would have left."""
    tool, before, home = SkillManage(), tree(shelf.own), shelf.home
    call = await shelf.prepare(tool, action="delete", name="deploy")
    copies, numbers = [], itertools.count()

    def copy(_):
        copies.append(shutil.copytree(home, shelf.folder / str(next(numbers)), symlinks=True))

    with monkeypatch.context() as patch:
        patch.setattr(disk, "sync_folder", copy)
        await tool.run(call)
    after, outcomes = tree(shelf.own), []

    for left in copies:
        shutil.rmtree(home)
        left.rename(home)
        outcomes.append(await tool.check(call) is not None)
        assert tree(shelf.own) == (after if outcomes[-1] else before)
        await tool.run(call)
        assert tree(shelf.own) == after and len(await shelf.skills.history()) == 1
    assert outcomes == [False] * 7 + [True]


@pytest.mark.parametrize(
    ("write", "said"),
    [
        ({"action": "create", "name": "../up", "content": skill_md("up")}, "skill's name"),
        ({"action": "create", "name": "ops", "content": skill_md("ops")}, "taken"),
        ({"action": "create", "name": "theirs", "content": skill_md("theirs")}, "taken"),
        ({"action": "create", "name": "new", "content": skill_md("other")}, "Make it `new`"),
        ({"action": "create", "name": "new", "content": "Steps."}, "no front matter"),
        ({"action": "create", "name": "new"}, "needs `content`"),
        ({"action": "patch", "old_string": "description", "new_string": "x"}, "no `description`"),
        ({"action": "patch", "old_string": "absent", "new_string": "x"}, "is not in"),
        ({"action": "write_file", "file": "../x", "content": "x"}, "inside its folder"),
        ({"action": "write_file", "file": "out/x", "content": "x"}, "not changed"),
        ({"action": "write_file", "file": "big", "content": "x" * 2**21}, "limit"),
        ({"action": "remove_file", "file": "./skill.md"}, "needs its SKILL.md"),
        ({"action": "delete", "file": "scripts/go"}, "takes no `file`"),
        ({"action": "delete", "name": "theirs"}, "only reads"),
        ({"action": "write_file", "name": "team", "file": "x", "content": "x"}, "only reads"),
    ],
    ids=lambda value: value if isinstance(value, str) else value["action"],
)
async def test_a_bad_write_is_refused_and_changes_nothing(shelf, deploy, write, said):
    put_skill(shelf.root / ".claude/skills", "theirs")
    shelf.external(put_skill(shelf.user, "team"))
    (deploy / "out").symlink_to(shelf.user)
    before = [tree(top) for top in (shelf.own, shelf.root, shelf.user)]

    with pytest.raises(ToolError, match=said):
        await shelf.manage(**write)

    assert [tree(top) for top in (shelf.own, shelf.root, shelf.user)] == before
    assert await shelf.skills.history() == []


@pytest.mark.parametrize("edited", ["SKILL.md", "added.md"])
async def test_an_undo_never_loses_a_later_edit(shelf, edited):
    created = await shelf.manage("create", content=skill_md("deploy"))
    (shelf.own / "deploy" / edited).write_text(skill_md("deploy", steps="By hand."))
    before = tree(shelf.own)

    with pytest.raises(ToolError, match=f"{edited} has changed since"):
        await undo(created)
    with pytest.raises(UsageError, match="has changed since"):
        await shelf.skills.undo("deploy")
    assert tree(shelf.own) == before


async def test_a_write_never_overwrites_an_edit_made_while_it_waited(shelf, deploy):
    tool = SkillManage()
    call = await shelf.prepare(tool, name="deploy", **WRITES[3])
    (deploy / "scripts/go").write_text("By hand.")

    with pytest.raises(ToolError, match="has changed since"):
        await tool.run(call)
    assert (deploy / "scripts/go").read_text() == "By hand."


async def test_undo_by_name_walks_back_and_a_run_finds_its_work_done(shelf):
    created = await shelf.manage("create", content=skill_md("deploy"))
    await shelf.manage(**WRITES[1])

    await shelf.skills.undo("deploy")
    assert "Step one." in await shelf.view("deploy")
    gone = await shelf.skills.undo("deploy")
    await undo(created)
    assert shelf.names() == []

    await shelf.skills.undo(gone.id[:8])
    assert shelf.names() == ["deploy"]


async def test_the_agent_can_mend_a_broken_skill_and_stores_no_secret(shelf):
    put_skill(shelf.own, "deploy", {"SKILL.md": "Old steps."})
    shelf.environ["SITE_TOKEN"] = "hunter2-hunter2"

    assert await shelf.view("deploy", file="SKILL.md") == "Old steps."
    content = skill_md("deploy", steps="Send hunter2-hunter2.")
    await shelf.manage("write_file", file="SKILL.md", content=content)

    assert "Send [secret:SITE_TOKEN]." in await shelf.view("deploy")
    assert "hunter2" not in str(tree(shelf.home))
