"""What a run reads before it starts."""

from datetime import timedelta
from operator import not_
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from perdure.contracts import selectors
from perdure.contracts.rights import CommandRights
from perdure.contracts.values import ContractName, HeaderName, HostName, Identifier, Regex, Url
from perdure.core import hosts
from perdure.core.fields import Duration, Section, ToolName, Words, one_of
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue

SOURCE_FILES = "files"
"""The key, in a `file` source's memory, of the digests of the files that it read."""
MISSING = "does not exist"
"""Part of the error of a `file` source whose file is not there."""
NO_MATCH = "No file matches"
"""Part of the error of a `file` source whose glob finds nothing."""
NO_RESULT = "has no result yet"
"""Part of the error of a `contract` source whose contract has no valid result."""


class _Source(Section):
    name: Identifier | None = Field(default=None, exclude_if=not_)
    """What steps call it: `{source.NAME}`."""
    select: selectors.Selector | None = Field(default=None, exclude_if=not_)
    """The part to keep: JMESPath for JSON, or a CSS selector for HTML."""
    required: bool = True
    """The run fails if this cannot be read."""
    max_age: Duration | None = None
    """Older content counts as unreadable."""
    skip_if: Regex | None = None
    """A regular expression. If it is found in this text, the whole run is skipped."""
    trusted: bool = Field(default=False, exclude_if=not_)
    """Its text is the owner's own, so reading it does not narrow what the run may do."""

    @property
    def kind(self) -> str:
        """The key that holds its address, such as `file` or `feed`."""
        return next(key for key, model in _KINDS.items() if isinstance(self, model))

    @model_validator(mode="after")
    def _can_select(self) -> Self:
        if self.select and isinstance(self, HostSource):
            fix = "Remove `select`, or read one page with `url`."
            raise BadValue("Nothing is read from a `host`.", fix, key="select")
        if self.select:
            file = self.file.lower() if isinstance(self, FileSource) else ""
            selectors.check(
                self.select,
                for_json=not file.endswith((".html", ".htm")),
                for_html=not (
                    file.endswith(".json") or isinstance(self, FeedSource | IntegrationSource)
                ),
            )
        return self


class _Fetched(_Source):
    headers: dict[HeaderName, str] = Field(default_factory=dict)
    """Request headers."""
    timeout: Duration = timedelta(seconds=60)
    """How long the request may take."""
    public_only: bool = Field(default=False, exclude_if=not_)
    """Refuse a private address, also after a redirect, unless `web.private_hosts` has it."""


class FileSource(_Source):
    file: Words
    """A path or a glob, relative to the workspace."""


class UrlSource(_Fetched):
    url: Url
    """A page to fetch."""


class FeedSource(_Fetched):
    feed: Url
    """A feed, of which a run gets the entries that no successful run has seen.

    An edited entry is not new. One with no id is known by its link and title. If the feed's URL
    changes, also through an input or a secret, every entry is new again. As data, a feed is a list
    with `id`, `title`, `link`, `date` and `summary`. A run gets at most 50 entries, and later runs
    get the rest while they are in the feed. Perdure reads a feed's newest 2,000 entries, remembers
    4,000, and cuts a summary at 2,000 characters.
    """


class CommandSource(CommandRights, _Source):
    command: Words
    """A shell command, whose output is read."""
    timeout: Duration = timedelta(seconds=60)
    """How long the command may take."""


class ContractSource(_Source):
    contract: ContractName
    """Another contract, whose last result is read, unless that was rejected or undone."""


class _Undated(_Source):
    @model_validator(mode="after")
    def _has_no_age(self) -> Self:
        if self.max_age:
            raise BadValue("This source's text has no date.", "Remove `max_age`.", key="max_age")
        return self


class PluginSource(_Undated):
    plugin: Words
    """The name of a source that a plugin adds."""
    options: JsonObject = Field(default_factory=dict)
    """Its arguments."""
    timeout: Duration = timedelta(seconds=60)
    """How long it may take."""


class ToolSource(_Undated):
    tool: ToolName
    """A tool that only reads, whose result is read. The model does not get the tool."""
    arguments: JsonObject = Field(default_factory=dict)
    """The call's arguments."""


class MailSource(_Undated):
    mail: Words
    """A folder, such as `INBOX`, of which a run gets the mail that no successful run has seen.

    A mail has `id`, `from`, `from_name`, `to`, `subject`, `date`, `message_id`, the names of its
    `attachments`, and 4,000 characters of `text`, without a signature or the mail that it answers.
    Over 25 MiB, only headers are read.
    """
    account: Words | None = None
    """The account's name or address, if you have several."""
    search: dict[Literal["from", "to", "subject", "text"], Words] = Field(default_factory=dict)
    """Words that must be in these parts of a mail."""
    unread: bool = False
    """Leave out mail that a person has opened."""
    limit: Annotated[int, Field(ge=1, le=500)] = 50
    """The most mails for one run. Newer ones wait for the next."""
    timeout: Duration = timedelta(minutes=2)
    """How long it may take."""


class CalendarSource(_Undated, _Fetched):
    calendar: Words
    """An iCalendar file in the workspace, or an `https`, `webcal` or CalDAV address.

    An event has `id`, `title`, `start`, `end`, `all_day`, `tentative`, `location`, `organizer`,
    `attendees`, `link` and 1,000 characters of `description`. An all-day event's `end` is its last
    day. Events that cannot be read, or that repeat by the minute or second, are counted in the
    text.
    """
    start: Annotated[int, Field(ge=-366, le=366)] = 0
    """The first day, counted from today in the job's time zone: 1 is tomorrow."""
    days: Annotated[int, Field(ge=1, le=366)] = 1
    """How many days are read."""


IntegrationSource = MailSource | CalendarSource


def _host(text: str) -> str:
    hosts.parse(text)
    return text


class HostSource(_Source):
    host: Annotated[HostName, AfterValidator(_host)]
    """A host that the model may fetch from."""


_KINDS: dict[str, type[Section]] = {
    "file": FileSource,
    "url": UrlSource,
    "feed": FeedSource,
    "command": CommandSource,
    "contract": ContractSource,
    "host": HostSource,
    "plugin": PluginSource,
    "tool": ToolSource,
    "mail": MailSource,
    "calendar": CalendarSource,
}

Source = Annotated[
    FileSource
    | UrlSource
    | FeedSource
    | CommandSource
    | ContractSource
    | HostSource
    | ToolSource
    | MailSource
    | CalendarSource
    | PluginSource,
    one_of(_KINDS, "A source", "file: notes.md"),
]
