"""Delivery to any apprise URL."""

from perdure.channels.base import Channel
from perdure.contracts.templates import Values
from perdure.integrations.apprise import services
from perdure.registry.plugin import BuiltInPlugin


class AppriseUrls:
    name = "apprise"
    is_installed = staticmethod(services.is_installed)
    require = staticmethod(services.require)
    schemes = staticmethod(services.schemes)

    def __init__(self) -> None:
        self.examples = {"ntfy": "ntfys://HOST/TOPIC"}

    def check(self, url: str) -> None:
        services.load(url)

    def open(self, url: str, values: Values) -> Channel:
        from perdure.integrations.apprise.channel import NotifyChannel

        return NotifyChannel(url, values)


def register(plugin: BuiltInPlugin) -> None:
    plugin.part("URL channel", "apprise", AppriseUrls())
