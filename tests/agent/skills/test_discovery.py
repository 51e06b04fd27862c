"""Which skills a principal sees, and what the model is told of them."""

import json
from dataclasses import replace
from functools import partial

import pytest

from perdure.agent.skills import document, prompt_section
from perdure.agent.skills.tools import SkillManage, SkillsList, SkillView
from perdure.contracts.model import Contract
from perdure.tools.base import ToolError
from tests.agent.skills.skill_files import put_skill, skill_md, tree
from tests.support.user import REQUIRED

PLAIN = skill_md("café", "Use when: it rains")


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("cp1252"),
        ("\n\n" + PLAIN.replace("---", "--- ")).encode(),
        skill_md("Café", '"Use when: it rains"  # or snows').encode(),
        skill_md("café", ">-\n  Use when:\n  it rains").encode(),
        skill_md("café", "\n\tUse when: it\n\trains").encode(),
        skill_md("café", "Use when: it rains", more="hint: [a] [b\nmeta:\n  name: x\n").encode(),
    ],
    ids=range(9),
)
def test_front_matter_is_read_as_people_write_it(data):
    assert document.parse(data) == document.SkillDocument("café", "Use when: it rains", "Step one.")


def test_a_broken_skill_is_listed_with_its_cause_and_hides_no_other(shelf):
    causes = {
        "no front matter": "# Just text\n",
        "no `description`": "---\nname: x\n---\nSteps.",
        "not a text file": b"\x89PNG\0\0\0",
        "over the limit": skill_md("x", steps="x" * document.LARGEST),
    }
    for number, content in enumerate(causes.values()):
        put_skill(shelf.own, f"bad-{number}", {"SKILL.md": content})
    put_skill(shelf.own / "ops", "good")
    (shelf.own / "loop").symlink_to(shelf.own)
    shelf.external(shelf.folder / "absent")

    assert shelf.names() == ["good"]
    problems = [skill.problem for skill in shelf.library.skills if skill.problem]
    for cause, problem in zip([*causes, "`skills.folders`"], problems, strict=True):
        assert cause in problem


def test_the_profile_comes_before_the_project_and_that_before_external_folders(shelf):
    places = [shelf.own, shelf.root / ".agents/skills", shelf.root / ".claude/skills"]
    places.append(shelf.user / "team")
    shelf.external("~/team")
    for rank, folder in enumerate(places):
        for name in "abcd"[: rank + 1]:
            put_skill(folder, name)

    assert [skill.folder.parent for skill in shelf.library.usable()] == places
    assert sum("has this name too" in (s.problem or "") for s in shelf.library.skills) == 6


async def test_no_principal_or_profile_sees_anothers_skills_even_through_links(shelf):
    owner = shelf.tool_env
    await shelf.manage("create", "owners", content=skill_md("owners"))
    owners = shelf.own
    shelf.change(principal="../ann")
    await shelf.manage("create", "anns", content=skill_md("anns"))
    shelf.external(shelf.folder, owners, shelf.own)
    (shelf.root / ".agents").mkdir()
    (shelf.root / ".agents/skills").symlink_to(owners)

    assert shelf.names() == ["anns"]
    assert [change.skills for change in await shelf.skills.history()] == [["anns"]]
    with pytest.raises(ToolError):
        await shelf.view("owners", file="SKILL.md")
    shelf.tool_env = owner
    assert shelf.names() == ["owners"]
    shelf.tool_env = replace(owner, settings=owner.settings.for_profile("work"))
    assert shelf.names() == []


def test_a_link_may_lead_anywhere_from_the_profile_but_not_out_of_a_project(shelf):
    put_skill(shelf.root / ".agents/skills", "inner")
    (linked := shelf.root / ".claude/skills").mkdir(parents=True)
    (linked / "inner").symlink_to("../../.agents/skills/inner")
    (linked / "outer").symlink_to(put_skill(shelf.user, "outer"))
    shelf.own.mkdir(parents=True)
    (shelf.own / "dotfiles").symlink_to(put_skill(shelf.user, "dotfiles"))

    assert shelf.names() == ["dotfiles", "inner"]
    assert [skill.name for skill in shelf.library.skills if skill.problem] == ["outer"]


async def test_a_skill_is_loaded_with_its_folder_and_only_its_own_files(shelf):
    folder = put_skill(shelf.own, "disk", {"references/limits.md": "Warn at 80."})
    (shelf.home / "private").write_text("Private.")
    (folder / "link").symlink_to(shelf.home / "private")

    loaded = await shelf.view("disk")
    assert str(folder) in loaded and "references/limits.md" in loaded and "Step one." in loaded
    assert await shelf.view("disk", file="references/limits.md") == "Warn at 80."
    for file in ("link", "../../private", str(shelf.home / "private")):
        with pytest.raises(ToolError, match="outside the skill's folder"):
            await shelf.view("disk", file=file)
    with pytest.raises(ToolError, match="Did you mean `disk`"):
        await shelf.view("dsk")


async def test_the_index_stays_small_and_the_rest_can_be_searched(shelf):
    assert prompt_section.index(shelf.tool_env, may_write=False) == ""
    assert "\n" not in prompt_section.index(shelf.tool_env, may_write=True)
    for number in range(200):
        put_skill(shelf.own, f"skill-{number:03}", description="报告" * 400)
    put_skill(shelf.own, "zebra", description="Counts stripes.")

    index = prompt_section.index(shelf.tool_env, may_write=False)

    assert len(index.encode()) < prompt_section.LARGEST_INDEX + 300
    assert "skill-000" in index and "skills_list" in index and "skill_manage" not in index
    assert (await shelf.do(SkillsList(), query="Stripes")).text == "- zebra: Counts stripes."


def test_the_three_schemas_are_small():
    tools = SkillsList(), SkillView(), SkillManage()
    assert len(json.dumps([tool.spec.model_dump() for tool in tools])) < 1600


async def test_a_command_can_read_the_runs_skills_and_nothing_else_of_the_home(shelf):
    def running(**fields):
        contract = Contract.model_validate(REQUIRED | fields)
        shelf.change(sandbox="bubblewrap", skill_folders=partial(prompt_section.folders, contract))

    async def files_in_sight():
        found = await shelf.sh(f"find {shelf.home} {shelf.user} -type f | sed 's/^/=/'")
        return {line[1:] for line in found.text.splitlines() if line.startswith("=")}

    put_skill(shelf.own, "owners")
    shelf.change(principal="ann")
    await shelf.manage("create", content=skill_md("deploy"))
    await shelf.manage("write_file", file="go", content="#!/bin/sh\necho It ran.\n")
    team = put_skill(shelf.user / "team", "team")
    shelf.external(team.parent)
    mine, before = shelf.own / "deploy", tree(shelf.own)

    running(tools="skills")
    assert await files_in_sight() == {f"{mine}/SKILL.md", f"{mine}/go", f"{team}/SKILL.md"}
    said = (await shelf.sh(f"{mine}/go; touch {mine}/new")).text
    assert "It ran." in said and "Read-only" in said and tree(shelf.own) == before
    running(skills="team")
    assert await files_in_sight() == {f"{team}/SKILL.md"}
    running()
    assert await files_in_sight() == set()
