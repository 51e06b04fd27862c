"""Matrix, through a homeserver's client API."""

from perdure.channels.chat.services import AddressForm, ChatService
from perdure.config.sections.channels import Url
from perdure.core.fields import Section
from perdure.registry.plugin import BuiltInPlugin

ORDER = 40

_SETUP_STEPS = (
    "Make an account for the bot. `homeserver` is its server, like https://matrix.example.com.",
    "Log in as the bot to get an access token, and do not log that session out.",
)


class MatrixConfig(Section):
    homeserver: Url
    """The address of the client API. `.well-known` is not read."""


def register(plugin: BuiltInPlugin) -> None:
    service = ChatService(
        "matrix",
        adapter=f"{__name__}.adapter:open_adapter",
        address=AddressForm(
            r"![\w.=+/-]+(:[\w.:-]+)?|[#@][^\s:]+:[\w.:-]+", "ROOM", "#ops:example.org"
        ),
        section=MatrixConfig,
        secrets=("MATRIX_ACCESS_TOKEN",),
        setup_steps=_SETUP_STEPS,
        library="nio",
        knows_keys=True,
        deletes=True,
        mention_link=r"https?://matrix\.to/#/(@|%40)",
    )
    plugin.chat(service)
