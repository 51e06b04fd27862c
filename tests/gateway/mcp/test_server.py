"""The official client against the real process, which one story shares because it starts slowly."""

import asyncio

import mcp

from perdure.gateway.mcp_server import REPORT_PAGE
from tests.support.conversations import converse
from tests.support.home import PERDURE
from tests.support.model_server import Gate, say


class Caller:
    def __init__(self, client):
        self.client = client

    async def gets(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    async def is_refused(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error
        return result.content[0].text


async def test_another_agent_runs_contracts_and_decides_nothing(user, model, talker):
    converse(model)
    chat = await talker().say("A private matter.")
    unoffered = await asyncio.to_thread(user.start, name="diary")
    await talker().client.runs.wait(unoffered)
    (user.work / "diary.yaml").unlink()
    user.contract("slow")
    user.contract(
        "note",
        inputs={"text": "string"},
        steps=[{"write_file": {"path": "note.txt", "content": "{input.text}"}}],
        authority={"ask": ["write_file"]},
    )
    program, *arguments = (*PERDURE, "--as", user.name, "mcp", "serve", str(user.work))
    server = mcp.StdioServerParameters(command=program, args=arguments, env=user.env)

    async with mcp.Client(server) as client:
        caller = Caller(client)
        await only_one_tool_acts(client)
        await a_wait_is_bounded_and_a_long_report_comes_in_pages(caller, model)
        await a_key_starts_one_run_which_waits_for_a_person(caller, user, talker())
        await mistakes_are_explained(caller, user, [chat.id, unoffered])


async def only_one_tool_acts(client):
    tools = (await client.list_tools()).tools

    assert {tool.name: tool.annotations.read_only_hint for tool in tools} == {
        "list_contracts": True,
        "run_contract": False,
        "get_run": True,
        "list_runs": True,
    }
    assert all(tool.output_schema and tool.description for tool in tools)


async def a_wait_is_bounded_and_a_long_report_comes_in_pages(caller, model):
    gate, report = Gate(), "x" * REPORT_PAGE + "The end."
    model.script(say(report).held(gate).unstreamed())

    begun = await caller.gets("run_contract", name="slow", wait_seconds=0.1)
    gate.release()
    first = await caller.gets("get_run", id=begun["id"], wait_seconds=120)
    rest = await caller.gets("get_run", id=begun["id"], offset=first["next_offset"])

    assert (begun["status"], first["status"], rest["next_offset"]) == ("running", "succeeded", None)
    assert first["report"] + rest["report"] == report


async def a_key_starts_one_run_which_waits_for_a_person(caller, user, person):
    note, _ = (await caller.gets("list_contracts"))["contracts"]
    order = {"name": "note", "inputs": {"text": "Hi."}, "idempotency_key": "k"}

    run, again = [await caller.gets("run_contract", **order) for _ in range(2)]

    assert (note["name"], note["inputs"]["required"]) == ("note", ["text"])
    assert (run["status"], again["id"]) == ("waiting", run["id"])
    assert "different request" in await caller.is_refused("run_contract", **order, dry_run=True)
    assert "write_file note.txt" in run["waiting_for"][0]
    assert not (user.work / "note.txt").exists()
    await person.client.approvals.answer((await person.asked()).id, approved=True)
    ended = await caller.gets("get_run", id=run["id"], wait_seconds=120)
    assert ended["effects"] == [{"label": "write_file note.txt", "state": "done", "note": None}]
    assert (user.work / "note.txt").read_text() == "Hi."
    assert [r["contract"] for r in (await caller.gets("list_runs"))["runs"]] == ["note", "slow"]


async def mistakes_are_explained(caller, user, private):
    path = str(user.work / "note.yaml")

    assert "Did you mean `note`" in await caller.is_refused("run_contract", name="nte")
    assert "is on offer" in await caller.is_refused("run_contract", name=path)
    assert "`text` is required" in await caller.is_refused("run_contract", name="note")
    assert "wait_seconds" in await caller.is_refused("run_contract", name="slow", wait_seconds=1e6)
    assert "ffffffff" in await caller.is_refused("get_run", id="ffffffff")
    for run_id in private:
        assert "no run of a contract on offer" in await caller.is_refused("get_run", id=run_id)
    assert "approve" in await caller.is_refused("approve", id="any")


def test_a_folder_that_is_not_there_is_refused(user):
    assert "is not a folder" in user.cli("mcp", "serve", "nowhere", code=2).err
