"""E-mail, through IMAP and SMTP."""

from perdure.channels.chat.services import AddressForm, ChatService
from perdure.integrations.email.providers import CONNECTIONS
from perdure.integrations.email.settings import EmailConfig, Mailboxes
from perdure.registry.plugin import BuiltInPlugin
from perdure.sources.kinds import SourceKind

ORDER = 50

_SETUP_STEPS = (
    "Give the address that mail is sent from. `smtp` is a host, or host:port.",
    "EMAIL_PASSWORD is its password, or an app password if the provider has them.",
    "For the agent to answer mail too, it needs a mailbox of its own: see docs/guides/email.md.",
)


def _why_only_sends(config: EmailConfig) -> str | None:
    if config.imap is None:
        return f"It sends reports, to targets like `email:{config.address}`, and reads no mail."
    if config.authserv_id:
        return None
    return (
        "It can send reports. It answers no mail, since nothing proves a sender.\n"
        "For that, add --set authserv_id=NAME: see docs/guides/email.md."
    )


def register(plugin: BuiltInPlugin) -> None:
    service = ChatService(
        "email",
        adapter=f"{__name__}.adapter:open_adapter",
        address=AddressForm(
            r"[\w.+'=&/-]+@[\w-]+(\.[\w-]+)*", "ADDRESS", "ada@example.org", ignores_case=True
        ),
        section=EmailConfig,
        secrets=("EMAIL_PASSWORD",),
        setup_steps=_SETUP_STEPS,
        library="imapclient",
        command_prefix="/",
        why_only_sends=_why_only_sends,
        connected_adapter=f"{__name__}.adapter:open_connected",
    )
    plugin.chat(service)
    for name, kind in CONNECTIONS.items():
        plugin.connection(name, kind)
    plugin.part("settings", "mail", Mailboxes)
    plugin.part("personal accounts", "mail", f"{__name__}.accounts:personal")
    source = SourceKind(
        read=f"{__name__}.source:read",
        extra="email",
        library="imapclient",
        require=f"{__name__}.accounts:find",
        set_up=f"{__name__}.setup:set_up",
    )
    plugin.part("source kind", "mail", source)
