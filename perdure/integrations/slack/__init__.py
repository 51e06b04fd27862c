"""Slack, through Socket Mode."""

from perdure.channels.chat.services import AddressForm, ChatService
from perdure.config.sections.channels import Url
from perdure.core.fields import Section
from perdure.registry.plugin import BuiltInPlugin

ORDER = 20

_SETUP_STEPS = (
    "Make an app at https://api.slack.com/apps. docs/guides/slack.md has its manifest.",
    "Turn on Socket Mode, Interactivity, and the Messages tab under App Home.",
    "Add the bot scopes chat:write, im:history, im:write, mpim:history, channels:history, "
    "channels:read, groups:history, groups:read, files:read, files:write and users:read.",
    "Subscribe to message.im, message.mpim, message.channels and message.groups.",
    "Install the app. SLACK_BOT_TOKEN is its Bot User OAuth Token (xoxb-…).",
    "SLACK_APP_TOKEN is an App-Level Token with connections:write (xapp-…).",
)


class SlackConfig(Section):
    base_url: Url = "https://slack.com/api"
    """The address of Slack's Web API."""


def register(plugin: BuiltInPlugin) -> None:
    service = ChatService(
        "slack",
        adapter=f"{__name__}.adapter:open_adapter",
        address=AddressForm(r"#?[\w.-]+|[A-Z0-9]+/\d+\.\d+", "CHANNEL[/THREAD]", "C0123456789"),
        section=SlackConfig,
        secrets=("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"),
        setup_steps=_SETUP_STEPS,
        library="slack_sdk",
        deletes=True,
    )
    plugin.chat(service)
