"""Telegram, through its Bot API."""

from perdure.channels.chat.services import AddressForm, ChatService
from perdure.config.sections.channels import Url
from perdure.core.fields import Section
from perdure.registry.plugin import BuiltInPlugin

ORDER = 10

_SETUP_STEPS = (
    "In Telegram, write /newbot to @BotFather. It answers with the token.",
    "For groups, also turn privacy mode off with /setprivacy, before you add the bot to one.",
)


class TelegramConfig(Section):
    base_url: Url = "https://api.telegram.org"
    """Or that of a Bot API server of your own."""


def register(plugin: BuiltInPlugin) -> None:
    service = ChatService(
        "telegram",
        adapter=f"{__name__}.adapter:open_adapter",
        address=AddressForm(r"(-?\d+|@\w+)(/\d+)?", "CHAT[/THREAD]", "123456789"),
        section=TelegramConfig,
        secrets=("TELEGRAM_BOT_TOKEN",),
        setup_steps=_SETUP_STEPS,
        library="telegram",
        deletes=True,
        command_prefix="/",
    )
    plugin.chat(service)
