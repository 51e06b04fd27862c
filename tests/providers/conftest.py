import json

import pytest

from perdure.config.settings import Settings
from perdure.core.messages import Message, ToolSpec
from perdure.providers.base import ModelRequest, ProviderError
from perdure.providers.connections import close_connections
from perdure.providers.models import provider_for, resolve
from tests.support.model_server import WIRES, ModelServer

READ_FILE = ToolSpec(
    name="read_file",
    description="Read a file.",
    parameters={"type": "object", "properties": {"path": {"type": "string"}}},
)


class Conversation:
    """Talks to a model as the agent loop does, with an environment and a home of its own."""

    def __init__(self, home, env):
        self.env = {"PERDURE_HOME": str(home), **env}
        self.settings = Settings(self.env)
        self.system = "Be brief."
        self.tools = [READ_FILE]
        self.messages = [Message.user("Go.")]
        self.pieces = []

    def configure(self, **stated):
        self.write_config(models={self.env["PERDURE_MODEL"]: stated})

    def write_config(self, **config):
        (self.settings.folder() / "config.yaml").write_text(json.dumps(config))

    async def ask(self, cap=4000, **options):
        provider = provider_for(resolve(None, self.settings), self.settings)
        request = ModelRequest(self.system, self.messages, self.tools, cap, **options)
        return await provider.complete(request, self.pieces.append)

    async def step(self, result="ok"):
        reply = await self.ask()
        self.messages.append(reply.message)
        self.messages += [Message.result(call.id, result) for call in reply.message.calls]
        return reply

    async def failure(self):
        with pytest.raises(ProviderError) as caught:
            await self.ask()
        return caught.value


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(params=WIRES)
def wire(request):
    return request.param


@pytest.fixture
async def converse(tmp_path):
    yield lambda env: Conversation(tmp_path / "home", env)
    await close_connections()


@pytest.fixture
def talk(converse, server, wire):
    return converse(server.env(wire))
