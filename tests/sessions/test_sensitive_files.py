"""A chat's use of credential and start-up files, from the model's call to the store."""

from perdure.core.states import ApprovalScope
from tests.support.conversations import converse
from tests.support.keys import github_token
from tests.support.model_server import call

SECRET = "in-the-project-3d9e"


async def test_reading_env_asks_each_time_and_no_secret_reaches_the_model(user, model, talker):
    (user.work / ".env").write_text(f"DEBUG=true\nSHOP_KEY={SECRET}\n")
    (user.work / "notes.txt").write_text(f"{SECRET} {github_token()}")
    look = [call("read_file", path="notes.txt"), call("terminal", command="cat .env; cat .env")]
    converse(model, {"Look.": look, "Read.": [call("read_file", path=".env")]})
    me = talker()

    assert (await me.say("Look.")).status == "succeeded"
    turn = await me.send("Read.")
    approval = await me.asked()
    assert approval.subjects == []
    assert ".env holds credentials" in str(approval)
    await me.client.approvals.answer(approval.id, approved=True, scope=ApprovalScope.ONCE)
    await me.ended(turn)

    told = str([request.body for request in model.requests])
    assert "[secret:SHOP_KEY] [secret:github_token]" in told and "DEBUG=true" in told
    assert SECRET not in told and github_token() not in told and "perdure-masked" not in told
    assert (await me.talk.wait(await me.send("Read."))).status == "waiting"


async def test_a_file_that_the_chat_made_asks_only_once_a_person_has_edited_it(user, model, talker):
    make = [
        call("write_file", path=".env", content="A_KEY=made-up-1234\n"),
        call("terminal", command="cp .env .env.local"),
    ]
    use = [
        call("terminal", command="echo B=1 >> .env; echo B=1 >> .env.local"),
        call("patch", path=".env.local", old_string="B=1", new_string="B=2"),
    ]
    converse(model, {"Make.": make, "Use.": use, "Read.": [call("read_file", path=".env")]})
    me = talker()

    for text in ("Make.", "Use.", "Read."):
        assert (await me.say(text)).status == "succeeded"
    assert (user.work / ".env.local").read_text() == "A_KEY=made-up-1234\nB=2\n"
    assert "A_KEY=made-up-1234\nB=1" in model.requests[-1].text

    (user.work / ".env").write_text(f"A_KEY={SECRET}\n")
    assert (await me.talk.wait(await me.send("Read."))).status == "waiting"


def test_validate_names_the_line_that_a_contract_needs(user):
    (user.work / ".env").write_text(f"SHOP_KEY={SECRET}\n")

    def said(**fields):
        result = user.cli("validate", user.contract(**fields))
        return " ".join((result.out + result.err).split())

    line, reads = 'sensitive_files: [".env"]', {"tools": "files", "instructions": "Check .env."}
    assert line in said(**reads)
    assert line in said(tools="terminal", authority={"network": True})
    assert "sensitive_files" not in said(tools="terminal")
    assert "sensitive_files" not in said(**reads, authority={"sensitive_files": ".env"})
    assert "perdure config set NAME" in said(instructions=f"Use {github_token()}.")
