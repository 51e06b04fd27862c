"""What every model transport takes, returns and raises."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from perdure.core.messages import JsonObject, Message, TokenUsage, ToolSpec

JUDGE_OPENING = "You are the judge of a finished job."
"""Opens the system prompt of a `judge` verifier, whose reply has PASS or FAIL as its first line."""

SUMMARY_OPENING = "You sum up the earlier part of an agent's conversation."
AGENT_OPENING = "You are a sub-agent with one task."


@dataclass(frozen=True)
class ModelRequest:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    max_output_tokens: int
    requires_call: bool = False
    """The reply should call a tool. It is a hint, which a wire format or a server may ignore."""
    may_repeat: bool = False
    """Two earlier tries were cut off as loops. This one may repeat itself for longer."""
    is_retry: bool = False
    """An earlier reply to this request was dropped, and the request now tells the model why."""
    may_quote_call: bool = False
    """A person may have asked for an example, so JSON with no tags around it is no call yet."""
    task: str = ""
    """What a job is to achieve, for a model that must be reminded of it."""
    reply_schema: JsonObject | None = None
    """The JSON Schema that the reply's text must fit."""


class StopReason(StrEnum):
    DONE = "done"
    """The model ended its reply, with or without tool calls."""
    LENGTH = "length"
    """The output cap cut the reply off. Each of its calls has a `problem`, so none runs."""
    PAUSED = "paused"
    """The provider paused a long turn, and wants to be asked again."""
    REFUSED = "refused"


@dataclass(frozen=True)
class ModelReply:
    message: Message
    usage: TokenUsage
    stop: StopReason
    stop_details: str = ""
    """What the provider says of why it stopped, such as the reason for a refusal."""


class ErrorClass(StrEnum):
    RETRY = "retry"
    OVERFLOW = "overflow"
    CREDENTIALS = "credentials"
    QUOTA = "quota"
    MODEL_GONE = "model_gone"
    """The provider has shut the model down, or never had one of that name."""
    FATAL = "fatal"


class ProviderError(Exception):
    def __init__(
        self,
        kind: ErrorClass,
        message: str,
        *,
        retry_after: float | None = None,
        maybe_billed: bool = False,
        status: int | None = None,
        usage: TokenUsage | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.status = status
        self.retry_after = retry_after
        self.maybe_billed = maybe_billed
        """The provider may have started work, as with a time-out or a broken stream."""
        self.usage = usage
        """What the attempt used, if that is known."""


class ReplyDefect(StrEnum):
    """Why a reply is no answer. Each value is shown to the user."""

    EMPTY = "The reply was empty."
    REPETITION = "The reply repeated itself without end, and was cut off."
    CALL_AS_TEXT = "The reply held a tool call as text, which was not run."
    MALFORMED_CALL = "The model wrote a tool call that the provider could not read."
    ONLY_REASONING = "The reply reached its output limit while the model was still reasoning."
    CALL_TOO_LONG = "The reply reached its output limit within a tool call."
    SAME_CALL = "The model made the call that it had just made."
    RESTATED_TASK = "The model wrote the wording of its task into a file, in place of the facts."
    NO_VERDICT = "The judge's reply did not start with PASS or FAIL."


class UnusableReply(ProviderError):
    """A billed reply that cannot be used. It is dropped, and the model is asked again."""

    def __init__(self, flaw: ReplyDefect, usage: TokenUsage, detail: str = "") -> None:
        message = f"{detail} {flaw}".lstrip()
        super().__init__(ErrorClass.RETRY, message, maybe_billed=True, usage=usage)
        self.flaw = flaw


class Provider(Protocol):
    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        """Makes one attempt. Returns a reply that is known to be whole, or raises ProviderError.

        An empty text (`WITHDRAW_DRAFT`) tells `on_text` that the text so far was reasoning.
        """
        ...
