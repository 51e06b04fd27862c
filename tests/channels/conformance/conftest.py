"""Runs each test on every rig that can stage it.

`rigs/NAME.py` has a fixture `NAME_rig`, which gives a new `tests.support.chat_rig.Rig` of the class
`RIG`. It lists its fixtures in `__all__`, and any pytest marks in `MARKS`. A test says what it
needs with `@needs(...)`, and is not made for a service that lacks it.
"""

from importlib import import_module
from pathlib import Path

import pytest

from perdure.channels.chat.services import named
from tests.support.inbound_listener import Ear

_RIGS = {
    path.stem: import_module(f"tests.channels.conformance.rigs.{path.stem}")
    for path in sorted(Path(__file__).with_name("rigs").glob("[a-z]*.py"))
}
globals().update({name: getattr(each, name) for each in _RIGS.values() for name in each.__all__})


def pytest_generate_tests(metafunc):
    if "rig" in metafunc.fixturenames:
        needed = getattr(metafunc.function, "needs", ())
        able = [
            pytest.param(name, marks=getattr(module, "MARKS", ()))
            for name, module in _RIGS.items()
            if not set(needed) & set(module.RIG.lacks)
        ]
        metafunc.parametrize("rig", able, indirect=True)


@pytest.fixture
def rig(request):
    return request.getfixturevalue(f"{request.param}_rig")


@pytest.fixture
async def open_adapter(rig, tmp_path_factory):
    opened = []

    def open_adapter(**changes):
        settings = rig.install(tmp_path_factory.mktemp("chat"), **changes)
        opened.append(named(rig.name).open(settings))
        return opened[-1]

    yield open_adapter
    for each in opened:
        await each.close()


@pytest.fixture
def adapter(open_adapter):
    """It does not listen, as in a worker."""
    return open_adapter()


@pytest.fixture
async def ear(open_adapter):
    """Another adapter, which listens, as in the gateway."""
    async with Ear(open_adapter()) as listening:
        yield listening


@pytest.fixture
async def ann(rig, adapter):
    """The address of a direct chat."""
    return await adapter.locate(rig.account("ann"))
