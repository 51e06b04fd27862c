"""Rollouts, and exports of runs as examples to train on or as scripts that replay them."""

from perdure.registry.plugin import BuiltInPlugin

ORDER = 15


def register(plugin: BuiltInPlugin) -> None:
    plugin.part("subcommand", "runs export", f"{__name__}.command:export")
    plugin.part("API method", "rollout", f"{__name__}.rollouts:rollout")
    for name in ("sharegpt", "openai"):
        plugin.part("export format", name, f"{__name__}.command:export_session")
