"""Messages to the model and the owner about a command's use of the network."""

import json

from perdure.core import hosts
from perdure.tools.base import ToolEnvironment
from perdure.tools.sandbox.network import needs
from perdure.tools.sandbox.network.egress import Traffic


def for_model(tool_env: ToolEnvironment, traffic: Traffic) -> str:
    sentences = list(traffic.problems)
    if traffic.unlisted and tool_env.session_id:
        sentences.append(
            f"The sandbox did not let it reach {_shown(traffic)}. If it needs that, call the same "
            "command again now: the user will be asked to allow it."
        )
    elif traffic.unlisted:
        sentences.append(
            f"{for_owner(tool_env, traffic)} If the work needs it, say so in your report."
        )
    return " ".join(sentences)


def for_owner(tool_env: ToolEnvironment, traffic: Traffic) -> str:
    """Says how to allow the refused hosts.

    It is empty in a conversation, where the owner is asked.
    """
    if tool_env.session_id or not traffic.unlisted:
        return ""
    return (
        f"The sandbox did not let a command reach {_shown(traffic)}. To allow that, write "
        f"`{line_to_add(tool_env, traffic)}` under `authority` in the contract."
    )


def line_to_add(tool_env: ToolEnvironment, traffic: Traffic) -> str:
    listed = tool_env.network if isinstance(tool_env.network, tuple) else ()
    entries = dict.fromkeys([*listed, *_lacking(traffic)])
    words = (json.dumps(each) if {"*", ":"} & {*each} else each for each in entries)
    return f"network: [{', '.join(words)}]"


def about_servers(published: dict[int, int]) -> str:
    return " ".join(
        f"It listens on port {inside}: your next commands reach it at localhost:{inside}, and the "
        f"user at http://127.0.0.1:{outside}."
        for inside, outside in sorted(published.items())
    )


def _lacking(traffic: Traffic) -> list[str]:
    entries = (needs.as_entry(hosts.parse(each)) for each in traffic.unlisted)
    return [*dict.fromkeys(entries)][: needs.MOST_ASKED]


def _shown(traffic: Traffic) -> str:
    return ", ".join(_lacking(traffic))
