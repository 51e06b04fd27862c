"""The agent's context and own tools: prompts, history, compression, memory and skills."""

from perdure.registry.plugin import BuiltInPlugin

ORDER = 80


def register(plugin: BuiltInPlugin) -> None:
    from perdure.agent.clarify import Clarify
    from perdure.agent.delegation import DelegateTask
    from perdure.agent.session_search import SessionSearch
    from perdure.agent.todo import Todo

    for tool in (SessionSearch(), Todo(), Clarify(), DelegateTask()):
        plugin.tool(tool)
