"""Model transports, prices and error classes."""

from perdure.registry.plugin import BuiltInPlugin

ORDER = 0


def register(plugin: BuiltInPlugin) -> None:
    from perdure.providers.profiles import WireFormat

    chat = WireFormat(f"{__name__}.wire_chat:ChatWire", structured_calls="by default")
    plugin.part("wire", "chat", chat)
    plugin.reserve("provider", "scripted")
