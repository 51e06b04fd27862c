"""In a conversation, a command asks for the hosts that it needs."""

import pytest

from perdure.core.states import ApprovalScope
from tests.support.conversations import converse
from tests.support.model_server import call
from tests.support.origin import origin

FETCH = call("terminal", command="echo >> runs; python fetch.py")


@pytest.fixture
def site():
    with origin() as server:
        yield server


@pytest.fixture
def host(user, site):
    """It stands for loopback with no look-up, and the sandbox takes it for another host."""
    host = f"127.1:{site.port}"
    code = f"from urllib.request import urlopen; print(urlopen('http://{host}/').read())"
    (user.work / "fetch.py").write_text(code)
    return host


@pytest.fixture
def start(talker):
    return lambda: talker(web={"private_hosts": ["127.0.0.1"]})


async def answered(me, text, *, approved=True, scope=ApprovalScope.ONCE):
    turn = await me.send(text)
    approval = await me.asked()
    await me.client.approvals.answer(approval.id, approved=approved, scope=scope)
    await me.ended(turn)
    return approval, turn


async def test_a_host_that_the_call_names_is_asked_for_first_and_once_means_once(
    user, model, start, host, site
):
    code = (user.work / "fetch.py").read_text()
    converse(model, {"Code.": [call("execute_code", code=code)], "Fetch.": [FETCH]})
    me = start()

    approval, _ = await answered(me, "Code.")

    assert approval.arguments["hosts"] == [host] and len(site.seen) == 1
    await me.say("Fetch.")
    assert len(site.seen) == 1


async def test_a_refused_host_is_asked_for_when_the_model_tries_again(
    user, model, start, talker, host, site
):
    other = call("execute_code", code="import fetch")
    converse(model, {"Fetch.": [FETCH, FETCH], "Other.": [other]})
    me = start()

    approval, _ = await answered(me, "Fetch.", scope=ApprovalScope.SESSION)

    assert approval.arguments["hosts"] == [host] and "call the same command again" in user.told()[0]
    assert approval.covered_calls == f"any command's connections to {host}"
    assert (len(site.seen), (user.work / "runs").read_text()) == (1, "\n\n")
    await me.say("Other.")
    assert len(site.seen) == 2
    await talker(profile=me.profile).say("Other.")
    assert len(site.seen) == 2


async def test_after_a_no_the_command_can_run_without_the_host(model, start, host, site):
    converse(model, {"Fetch.": [FETCH] * 3})
    me = start()

    _, turn = await answered(me, "Fetch.", approved=False)

    assert [state for _, state in await me.effects(turn)] == ["done", "denied", "done"]
    assert not site.seen


def test_a_job_is_not_asked_and_its_owner_is_told_the_line(user, model, host):
    model.script(FETCH, "It failed.")
    said = user.cli("run", user.contract(tools="terminal", authority={"alone": "terminal"}))
    assert f'network: ["{host}"]' in " ".join((said.out + said.err).split())
