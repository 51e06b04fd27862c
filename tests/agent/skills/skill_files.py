"""Skills on disk, and the skill tools called as the ledger calls them."""

import json
from dataclasses import replace

from perdure.agent.skills.library import SkillLibrary
from perdure.agent.skills.tools import SkillManage, SkillView
from perdure.client import Client
from perdure.core.ids import random_id
from tests.support.workbench import Workbench


def skill_md(name, description="Does a thing.", steps="Step one.", more=""):
    return f"---\nname: {name}\ndescription: {description}\n{more}---\n{steps}\n"


def put_skill(parent, name, files=None, **fields):
    for path, content in {"SKILL.md": skill_md(name, **fields), **(files or {})}.items():
        (file := parent / name / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return parent / name


def tree(top):
    """Every path with its mode and content."""
    return {
        str(path.relative_to(top)): (
            path.lstat().st_mode,
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in top.rglob("*")
    }


class Shelf(Workbench):
    @property
    def library(self):
        return SkillLibrary.at(self.tool_env)

    @property
    def own(self):
        return self.library.own

    @property
    def skills(self):
        return Client(self.tool_env.settings, self.tool_env.principal).skills

    def names(self):
        return [skill.name for skill in self.library.usable()]

    def external(self, *folders):
        config = {"skills": {"folders": [str(folder) for folder in folders]}}
        (self.home / "config.yaml").write_text(json.dumps(config))

    def call(self, tool, **arguments):
        return replace(super().call(tool, **arguments), key=random_id())

    async def manage(self, action, name="deploy", **arguments):
        return await self.do(SkillManage(), action=action, name=name, **arguments)

    async def view(self, name, **arguments):
        return (await self.do(SkillView(), name=name, **arguments)).text


async def undo(done):
    return await SkillManage().undo(done.call, None, f"undo {done.call.key}")
