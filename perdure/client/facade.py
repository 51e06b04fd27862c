"""The client, put together from its parts."""

from perdure.client.access.connections import Connections
from perdure.client.access.pairing import Pairings
from perdure.client.access.principals import Principals
from perdure.client.access.tokens import Tokens
from perdure.client.base import BaseClient
from perdure.client.batches.resource import Batches
from perdure.client.home.data import Data
from perdure.client.home.profiles import Profiles
from perdure.client.memory import Memory
from perdure.client.results.inbox import Inbox
from perdure.client.results.review import Reviews
from perdure.client.runs.approvals import Approvals, Grants
from perdure.client.runs.available_contracts import AvailableContracts
from perdure.client.runs.effects import Effects
from perdure.client.runs.files import RunFiles
from perdure.client.runs.listing import RunListing
from perdure.client.runs.reruns import Reruns
from perdure.client.runs.resource import Runs
from perdure.client.runs.timeline import Timelines
from perdure.client.schedules.apply import ContractApplier
from perdure.client.schedules.resource import Schedules
from perdure.client.schedules.webhooks import Webhooks
from perdure.client.sessions.archive import Sessions
from perdure.client.sessions.conversations import Conversations
from perdure.client.sessions.http_sessions import Threads
from perdure.client.skills import Skills


class Client(BaseClient):
    @property
    def runs(self) -> Runs:
        return Runs(self)

    @property
    def run_list(self) -> RunListing:
        return RunListing(self)

    @property
    def timelines(self) -> Timelines:
        return Timelines(self)

    @property
    def reruns(self) -> Reruns:
        return Reruns(self)

    @property
    def run_files(self) -> RunFiles:
        return RunFiles(self)

    @property
    def batches(self) -> Batches:
        return Batches(self)

    @property
    def contracts(self) -> AvailableContracts:
        return AvailableContracts(self)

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
    def hooks(self) -> Webhooks:
        return Webhooks(self)

    @property
    def applying(self) -> ContractApplier:
        return ContractApplier(self)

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
    def connections(self) -> Connections:
        return Connections(self)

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
