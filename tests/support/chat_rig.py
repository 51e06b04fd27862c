"""The people's side of a chat service, the same for every service.

with TelegramServer() as rig:
    rig.install(home.path)              # or use rig.config and rig.env
    rig.say("ann", "hello")
    answer = wait_for(rig.posted)[-1]
    rig.press("ann", answer, "Approve")

People are named by any word, and exist once named. No method needs the caller's event loop.
"""

import json
from dataclasses import dataclass, field
from enum import StrEnum

from perdure.channels.chat.base import ChatAddress
from perdure.channels.chat.outbound import Button, OutboundFile
from perdure.config.settings import Settings


class Fault(StrEnum):
    RATE_LIMIT = "rate_limit"
    """Refused, with a time to wait."""
    BAD_GATEWAY = "bad_gateway"
    """Carried out, and answered with a 502."""
    DROP = "drop"
    """Carried out, and the connection closed with no answer."""
    MARKUP = "markup"
    """Refused for its markup."""


@dataclass
class Posted:
    """A message of the bot's, as it stands now."""

    id: str
    address: ChatAddress
    text: str
    """As a reader sees it."""
    raw: str = ""
    """As it was sent."""
    buttons: tuple[Button, ...] = ()
    file: OutboundFile | None = None
    notifies: bool = False
    """It rang someone through a mention."""
    previews: bool = False
    """The service fetched a link in it."""
    earlier: list[str] = field(default_factory=list)
    """Its text before each edit."""


class Rig:
    name: str
    config: dict
    """The service's section under `channels`."""
    env: dict
    """Its secrets."""
    lacks = frozenset()
    """What the service does not have, of "groups", "threads", "edits", "deletes", "buttons",
    "typing", "locations" and "keys", and each `Fault` that cannot be injected."""
    spinning = frozenset()
    """The presses that the bot has not acknowledged."""

    def account(self, person):
        """What `Incoming.sender` is for this person, and what `Adapter.locate` takes."""
        raise NotImplementedError

    def say(
        self, person, text, *, group=False, mention=False, thread=None, reply_to=None, file=None
    ):
        """Writes to the bot, or in the one group. `thread` is from `new_thread`, `reply_to` a
        `Posted`, whose chat it goes to, and `file` a `File`."""
        raise NotImplementedError

    def quote(self, person, text, author, quoted):
        """Asks the bot about what `author` wrote, in the group where there is one."""
        raise NotImplementedError

    def share_location(self, person, latitude, longitude):
        raise NotImplementedError

    def say_automatically(self, text):
        """Another bot, or an auto-responder, writes where the bot reads."""
        raise NotImplementedError

    def new_thread(self):
        """Opens a thread in the group."""
        raise NotImplementedError

    def press(self, person, posted, label):
        """Only where the adapter has `buttons`."""
        raise NotImplementedError

    def posted(self):
        """The bot's messages that are not deleted, oldest first."""
        raise NotImplementedError

    def is_typing(self, address):
        """Only where the adapter has `typing`."""
        raise NotImplementedError

    def fail(self, fault, *, times=1, seconds=1):
        """Plans a fault for the next send, edit or deletion. `seconds` is a rate limit's wait."""
        raise NotImplementedError

    def config_at(self, host):
        """`config`, with the service at another host and port."""
        raise NotImplementedError

    def wrong_env(self):
        """`env`, with secrets that the service does not know."""
        return {name: f"{value}x" for name, value in self.env.items()}

    def install(self, home, *, config=None, env=None):
        """Adds the channel to a home whose config has none yet, and returns its settings."""
        home.mkdir(parents=True, exist_ok=True)
        with (home / "config.yaml").open("a") as file:
            file.write(f"\nchannels:\n  {self.name}: {json.dumps(config or self.config)}\n")
        with (home / ".env").open("a") as file:
            file.writelines(f"\n{name}={value}\n" for name, value in (env or self.env).items())
        return Settings({"PERDURE_HOME": str(home)})
