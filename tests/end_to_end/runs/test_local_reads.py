import asyncio
import json

from temporalio.worker import Replayer

from perdure import service
from perdure.activities.payload_converter import DATA_CONVERTER
from perdure.workflows import names, worker_options
from tests.support.model_server import call


async def replayed_history(settings, workflow):
    history = await (await service.connect(settings)).get_workflow_handle(workflow).fetch_history()
    replayer = Replayer(data_converter=DATA_CONVERTER, **worker_options.options())
    await replayer.replay_workflow(history)
    return history


def labels(history, kind):
    found = (each for each in history.events if each.HasField(f"{kind}_event_attributes"))
    return [json.loads(each.user_metadata.summary.data) for each in found]


def test_a_read_is_a_local_activity_that_keeps_its_label_and_replays(user, model):
    (user.work / "a.txt").write_text("Heron.")
    write = call("write_file", path="b.txt", content="b")
    model.script(call("read_file", path="a.txt"), write, "Done.")

    turn = names.turn(user.run(tools=["files"])["workflow_id"])

    history = asyncio.run(replayed_history(user.home.settings, turn))
    assert "Heron." in user.told()[0]
    assert labels(history, "marker_recorded") == ["read_file a.txt"]
    assert "write_file b.txt" in labels(history, "activity_task_scheduled")
