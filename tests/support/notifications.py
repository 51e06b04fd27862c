"""Fixtures for tests of the channels that send notifications."""

import socket

import pytest

from perdure.channels import Notification, open_channel
from perdure.config.settings import Settings


@pytest.fixture
def unheard():
    """A host and port that refuse connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def post(tmp_path):
    async def post(target, letter=None, **secrets):
        channel = open_channel(target, tmp_path, {"secret": secrets}, Settings())
        return await channel.send(
            letter or Notification("r1", "digest", "Subject", "Report"), "key1"
        )

    return post
