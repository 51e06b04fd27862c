"""The slash commands of every interface. Each takes an ActiveSession, and answers in Markdown."""

from perdure.client.sessions.slash import (
    connect_command,
    contract_command,
    handoff_command,
    memory_commands,
    session_commands,
    turn_commands,
    work_commands,
)
from perdure.client.sessions.slash.base import SlashCommand, SlashCommands, SlashReply

__all__ = ["COMMANDS", "SlashCommand", "SlashCommands", "SlashReply"]

COMMANDS = (
    *session_commands.COMMANDS,
    handoff_command.COMMAND,
    *turn_commands.COMMANDS,
    *work_commands.COMMANDS,
    *memory_commands.COMMANDS,
    connect_command.COMMAND,
    contract_command.COMMAND,
)
