"""No item is done twice, and none is lost, when the worker or Temporal's database is."""

import asyncio
import json
import os
import signal

from temporalio.api.enums.v1 import EventType

from perdure import service
from tests.support.user import User, ticket_action, titles


def children_in_temporal(home, run):
    async def look():
        temporal = await service.connect(home.settings)
        history = await temporal.get_workflow_handle(run["workflow_id"]).fetch_history()
        kind = EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED
        return sum(event.event_type == kind for event in history.events)

    return asyncio.run(look())


def test_each_item_reaches_the_receiver_once(home, model, tickets):
    user = User(home, home.work, model)
    (user.work / "todo.json").write_text(json.dumps([*"abcde"]))
    second, fourth = (tickets.hold("POST *", nth=nth, after=True) for nth in (2, 4))
    action = ticket_action(tickets, check={"get": f"{tickets.url}/by-key/{{key}}"})
    run = user.start(
        sources={"name": "todo", "file": "todo.json"},
        for_each={"source": "todo"},
        actions={"open": action},
        authority={"alone": "open"},
        steps={"open": {"title": "{item}"}},
    )

    assert second.reached.wait(120)
    os.kill(home.worker_pid(), signal.SIGKILL)
    second.drop()
    assert fourth.reached.wait(120)
    for pid in (home.supervisor_pid(), home.worker_pid(), home.server_pid()):
        os.kill(pid, signal.SIGKILL)
    fourth.drop()
    home.close()
    for file in (home.path / "service").glob("temporal.db*"):
        file.unlink()
    user.cli("up")

    ended = user.wait(run)
    assert titles(tickets.created) == [item["key"] for item in ended["items"]] == [*"abcde"]
    assert children_in_temporal(home, ended) == 1  # The last: only it began in the new database.
