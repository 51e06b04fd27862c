"""What an agent remembers between sessions."""

from perdure.registry.plugin import BuiltInPlugin

ORDER = 60


def register(plugin: BuiltInPlugin) -> None:
    from perdure.agent.memory.tool import MemoryTool

    plugin.tool(MemoryTool())
