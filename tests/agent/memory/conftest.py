from dataclasses import replace

import pytest

from perdure.client import Client
from perdure.config.edit import set_value


@pytest.fixture
def tool_env(books):
    """Of a new run."""
    return replace(books.tool_env, store=books.store, run_id=books.start().id)


@pytest.fixture
def configure(store_settings):
    return lambda key, value: set_value(store_settings, key, str(value))


@pytest.fixture
def person(store, store_settings):
    client = Client(store_settings)
    client._connections.store = store
    return client.memory
