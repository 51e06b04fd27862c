"""Skills, in the Agent Skills format."""

from perdure.registry.plugin import BuiltInPlugin

ORDER = 70


def register(plugin: BuiltInPlugin) -> None:
    from perdure.agent.skills.tools import SkillManage, SkillsList, SkillView

    for tool in (SkillsList(), SkillView(), SkillManage()):
        plugin.tool(tool)
