"""Where a job that is made in a conversation sends its reports."""

from sqlmodel import Session

from perdure.channels import INBOX
from perdure.channels.chat import recipients, services
from perdure.client.schedules.contract_draft import as_template
from perdure.core.errors import UsageError
from perdure.store import pairings
from perdure.store.tables import TurnRow
from perdure.store.tables.pairings import PendingReplyRow
from perdure.tools.base import ToolEnvironment, ToolError


def asking_chat(db: Session, tool_env: ToolEnvironment) -> list[str]:
    """The chat that the turn's message came from, as targets. A terminal has none."""
    if (origin := db.get(PendingReplyRow, tool_env.run_id)) is None:
        return []
    service = services.find(origin.channel, tool_env.settings)
    in_thread = origin.thread and service and "/THREAD" in service.address.usage
    return [as_template(f"{origin.channel}:{origin.chat}" + f"/{origin.thread}" * bool(in_thread))]


def targets(db: Session, tool_env: ToolEnvironment, to: str | None) -> list[str]:
    """Resolves a service's name to the person's own account there. Raises ToolError."""
    if not to or to == "here":
        return asking_chat(db, tool_env)
    if to == INBOX:
        return []
    paired = pairings.of_principal(db, tool_env.principal)
    # Not the chat in which it was paired, which others may have joined since.
    own = {each.channel: f"{each.channel}:{each.account}" for each in paired}
    if to in own or to in own.values():
        return [as_template(own.get(to, to))]
    if pairings.is_confined(db, db.get_one(TurnRow, tool_env.run_id).pairing):
        raise ToolError(f"`to` can be: {', '.join(['here', INBOX, *own])}.")
    if services.find(to, tool_env.settings):
        raise ToolError(
            f"The person has no `{to}` account here. Ask for it, and give {to}:ADDRESS."
        )
    try:
        return [as_template(str(recipients.parse(to, tool_env.settings)))]
    except UsageError as error:
        raise ToolError(f"`to`: {error}") from None
