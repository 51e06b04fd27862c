import pytest

from perdure.core.ids import random_id


@pytest.fixture
def create(user):
    """Makes a profile with the command, sets its settings, and returns its name."""

    def make(*options, settings=None):
        name = user.json("profiles", "create", f"p-{random_id()}", *options)["name"]
        for key, value in (settings or {}).items():
            user.cli("--profile", name, "config", "set", key, value)
        return name

    return make
