import pytest

from perdure.client import Client
from tests.support.oauth_server import CLIENT, OAuthServer, agree


@pytest.fixture
def server():
    with OAuthServer() as running:
        yield running


@pytest.fixture
def client(store, store_settings):
    client = Client(store_settings)
    client._connections.store = store
    return client


@pytest.fixture
def connect(client, server):
    async def sign_in(name="work", by=client, **options):
        options = {"issuer": server.url, "client_id": CLIENT} | options
        link = await by.connections.begin(await by.connections.request(name, **options))
        await by.connections.finish(agree(link))
        return by.connections.handle(name)

    return sign_in
