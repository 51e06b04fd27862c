"""Discord, as a bot."""

from perdure.channels.chat.services import AddressForm, ChatService
from perdure.config.sections.channels import Url
from perdure.core.fields import Section
from perdure.registry.plugin import BuiltInPlugin

ORDER = 30

_SETUP_STEPS = (
    "Make an application at https://discord.com/developers/applications.",
    "Under Bot, press Reset Token. No privileged intent is needed.",
    "Under OAuth2, make a link with the scope `bot` and the permissions View Channels, Send "
    "Messages, Send Messages in Threads, Attach Files and Read Message History.",
    "Open the link, and add the bot to a server that you are in.",
)


class DiscordConfig(Section):
    base_url: Url = "https://discord.com/api/v10"
    """The address of Discord's API."""


def register(plugin: BuiltInPlugin) -> None:
    service = ChatService(
        "discord",
        adapter=f"{__name__}.adapter:open_adapter",
        address=AddressForm(r"\d+", "CHANNEL", "123456789012345678"),
        section=DiscordConfig,
        secrets=("DISCORD_BOT_TOKEN",),
        setup_steps=_SETUP_STEPS,
        library="discord",
        knows_keys=True,
        deletes=True,
    )
    plugin.chat(service)
