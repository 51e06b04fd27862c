"""What a channel is, and the two ways in which a delivery can fail."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Protocol

from perdure.channels.chat.outbound import Button, OutboundFile
from perdure.contracts.templates import Values
from perdure.core.changed_files import ChangedFiles
from perdure.core.clock import now
from perdure.core.ids import OWNER, PrincipalId
from perdure.core.labels import one_line

_MARKUP = re.compile(r"^\s*(#+|[-*>]) |^```.*|\*\*|`|!?\[(?=[^\]]*\]\()|\]\([^)]*\)")


class NotificationKind(StrEnum):
    REPORT = "report"
    FAILED = "failed"
    RECOVERED = "recovered"
    APPROVAL = "approval"
    IN_DOUBT = "in_doubt"
    PAUSED = "paused"
    MISSED = "missed"
    HOST_OFFLINE = "host_offline"
    SIGN_IN = "sign_in"


@dataclass(frozen=True)
class Notification:
    run_id: str
    contract: str
    subject: str
    text: str
    kind: NotificationKind = NotificationKind.REPORT
    link: str | None = None
    """The run's page in the Web UI."""
    at: datetime = field(default_factory=now)
    """When the event happened. Setting it keeps a webhook's body the same on every attempt."""
    principal: PrincipalId = OWNER
    markdown: str | None = None
    """What a chat shows in place of `text`, whose commands are for a terminal."""
    buttons: tuple[Button, ...] = ()
    changed_files: ChangedFiles | None = None
    branch: str | None = None
    """The git branch that has the changes of a run in a worktree."""
    incomplete: str = ""
    """A note on what the run had to do without, if `text` is for a program and so omits it."""
    files: tuple[OutboundFile, ...] = ()
    """What `consumer.files` names, for a report."""
    file_notes: tuple[str, ...] = ()
    """Why one of those is missing or altered."""

    @property
    def full_subject(self) -> str:
        """For a report, the subject and its first line, so that an inbox tells two apart."""
        if self.kind is not NotificationKind.REPORT or is_json(self.text):
            return self.subject
        lines = (_MARKUP.sub("", line[:500]).strip() for line in self.text.split("\n", 20)[:20])
        first = one_line(next((line for line in lines if re.search(r"\w", line)), ""), 80)
        return f"{self.subject}: {first.rstrip(':')}" if first else self.subject

    @property
    def about_branch(self) -> str:
        return f"The changes are on the branch `{self.branch}`." if self.branch else ""

    @property
    def text_with_files(self) -> str:
        """The text with the notes and changed files, for a person. A JSON report stays as it is."""
        if is_json(self.text):
            return self.text
        files = self.changed_files.text() if self.changed_files else ""
        added = [part for part in (self.incomplete, self.about_branch, files) if part]
        return "\n\n".join([self.text.rstrip(), *added]) if added else self.text


def is_json(report: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(report), dict | list)
    return False


class Undelivered(Exception):
    """The notification was certainly not sent. `passing` is true if a retry may help."""

    def __init__(self, message: str, passing: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.passing = passing


class MaybeDelivered(Exception):
    """The notification may have arrived, as after a time-out or a 5xx response."""


class Channel(Protocol):
    repeatable: bool
    """Sending twice under one key is harmless."""
    timeout: float
    """Seconds that the caller should allow `send`."""

    async def send(self, notification: Notification, key: str) -> str:
        """Returns where the notification went. Raises Undelivered or MaybeDelivered."""


class UrlChannel(Protocol):
    """A library that delivers to URLs of many schemes. Its methods may block."""

    name: str
    examples: Mapping[str, str]
    """A URL for each service that a person may name without one."""

    def is_installed(self) -> bool: ...

    def require(self) -> None:
        """Raises UsageError unless it is installed."""

    def schemes(self) -> list[str]: ...

    def check(self, url: str) -> None:
        """Raises UsageError if the URL cannot be used. The error never quotes the URL."""

    def open(self, url: str, values: Values) -> Channel: ...
