"""GitHub: ready actions for contracts, and the sign-in for `{connection.github}`."""

from perdure.connections.kinds import ConnectionKind, OAuthSettings
from perdure.integrations.github import actions
from perdure.registry.plugin import BuiltInPlugin

CONNECTION = ConnectionKind(
    OAuthSettings(
        device_url="https://github.com/login/device/code",
        token_url="https://github.com/login/oauth/access_token",
        scopes=("repo",),
        hosts=("api.github.com", "github.com"),
    ),
    client_help=(
        "Register an OAuth app at https://github.com/settings/developers, and tick "
        '"Enable Device Flow". It needs no client secret.'
    ),
)


def register(plugin: BuiltInPlugin) -> None:
    plugin.action("github-label", actions.label)
    plugin.action("github-comment", actions.comment)
    plugin.action("github-issue", actions.issue)
    plugin.action("github-pull-request", actions.pull_request)
    plugin.connection("github", CONNECTION)
