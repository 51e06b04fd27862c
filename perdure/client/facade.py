"""The client, put together from its parts."""

from perdure.client.applying import Applying
from perdure.client.authority import Approvals, Grants
from perdure.client.base import Door
from perdure.client.batches import Batches
from perdure.client.conversations import Conversations
from perdure.client.data import Data
from perdure.client.effects import Effects
from perdure.client.hooks import Hooks
from perdure.client.inbox import Inbox
from perdure.client.memory import Memory
from perdure.client.offers import Offers
from perdure.client.pairing import Pairings
from perdure.client.principals import Principals
from perdure.client.profiles import Profiles
from perdure.client.review import Reviews
from perdure.client.run_files import RunFiles
from perdure.client.runs import Runs
from perdure.client.schedules import Schedules
from perdure.client.sessions import Sessions
from perdure.client.skills import Skills
from perdure.client.threads import Threads
from perdure.client.tokens import Tokens


class Client(Door):
    @property
    def runs(self) -> Runs:
        return Runs(self)

    @property
    def run_files(self) -> RunFiles:
        return RunFiles(self)

    @property
    def batches(self) -> Batches:
        return Batches(self)

    @property
    def offers(self) -> Offers:
        return Offers(self)

    @property
    def effects(self) -> Effects:
        return Effects(self)

    @property
    def approvals(self) -> Approvals:
        return Approvals(self)

    @property
    def grants(self) -> Grants:
        return Grants(self)

    @property
    def hooks(self) -> Hooks:
        return Hooks(self)

    @property
    def applying(self) -> Applying:
        return Applying(self)

    @property
    def schedules(self) -> Schedules:
        return Schedules(self)

    @property
    def inbox(self) -> Inbox:
        return Inbox(self)

    @property
    def reviews(self) -> Reviews:
        return Reviews(self)

    @property
    def conversations(self) -> Conversations:
        return Conversations(self)

    @property
    def sessions(self) -> Sessions:
        return Sessions(self)

    @property
    def threads(self) -> Threads:
        return Threads(self)

    @property
    def tokens(self) -> Tokens:
        return Tokens(self)

    @property
    def memory(self) -> Memory:
        return Memory(self)

    @property
    def skills(self) -> Skills:
        return Skills(self)

    @property
    def pairings(self) -> Pairings:
        return Pairings(self)

    @property
    def data(self) -> Data:
        return Data(self)

    @property
    def principals(self) -> Principals:
        return Principals(self)

    @property
    def profiles(self) -> Profiles:
        return Profiles(self)
