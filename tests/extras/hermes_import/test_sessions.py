import json
import random
import shutil
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

from perdure.client.base import BaseClient
from perdure.config.settings import Settings
from perdure.core.ids import OWNER
from perdure.core.masking import Masker
from perdure.extras.hermes_import.history import HermesHistory
from perdure.extras.hermes_import.importer import import_home
from perdure.providers.history_checks import check_history
from perdure.store import search
from tests.extras.hermes_import.sample import STARTED, asks, new, result, says, snapshot, why
from tests.support.conversations import converse


def test_a_session_resumes_with_valid_history(hermes, user):
    parts = [{"type": "text", "text": "Look at this."}, {"type": "input_audio"}]
    hermes.session(
        "one",
        asks("An old walrus.", active=0, compacted=1),
        says("Indeed.", active=0, compacted=1),
        asks("\0json:" + json.dumps(parts)),
        says("", "a", "b"),
        result("b", "The second."),
        result("z", "An orphan."),
        asks("Taken back.", active=0),
        asks("Go on."),
        says("", "a"),
    )
    report = user.json("import", "hermes", hermes.folder, "--to", "jobs")
    [session] = user.json("sessions", "list")
    converse(user.model)

    assert "Re: And now?" in user.cli("ask", "--session", session["id"], "And now?").out

    request = user.model.requests[-1]
    sent = str(request.turns)
    assert [text[:11] for text in request.tool_results] == [
        "No result w",
        "The second.",
        "No result w",
    ]
    assert "Look at this." in sent
    assert not any(text in sent for text in ("walrus", "orphan", "Taken back"))
    assert [hit["session"] for hit in user.json("sessions", "search", "walrus")] == [session["id"]]
    assert (session["title"], session["turns"]) == ("An old walrus.", 3)
    assert all(word in why(report, "sessions") for word in ("no result", "no call", "undone"))

    user.cli("sessions", "delete", session["id"], "--yes")
    assert new(user.json("import", "hermes", hermes.folder, "--to", "jobs")) == []
    assert user.json("sessions", "list") == []


async def test_an_imported_turn_can_be_tried_again(hermes, user, talker):
    hermes.session("one", asks("First."), says("Yes."), asks("Second."), says("No."))
    import_home(BaseClient(Settings(user.env), user.name), hermes.folder, user.work)
    converse(user.model)
    person = talker()

    turn = await person.ended(await person.talk.retry(await person.talk.find(None)))

    assert turn.reply == "Re: Second."
    assert "No." not in str(user.model.requests[-1].turns)


def test_any_rows_make_a_valid_history():
    chance = random.Random(9)
    rows = [asks("a"), asks(""), says("b"), says("", "x"), says("c", "x", "x", "y"), says(None)]
    rows += [result("x", "d"), result("y", ""), {"role": "system"}, says("e", tool_calls="{")]
    for _ in range(300):
        picked = [*chance.choices(rows, k=chance.randint(0, 12)), asks("last")]

        turns = HermesHistory("s", Masker(), Counter()).turns(picked, datetime.now(UTC))

        messages = [
            message
            for turn in turns
            for step in turn.steps
            for message in (*step.prompts, step.reply, *step.results.values())
        ]
        check_history(messages)
        roles = "".join(message.role[0] for message in messages)
        assert (roles[0], roles[-1], "aa" in roles, "tu" in roles) == ("u", "a", False, False)


def test_messages_keep_their_dates_in_either_store(hermes, store, store_settings, tmp_path):
    hermes.session("one", asks("A heron\0."), says("", "a"), result("a", "x" * 50_000))
    door = BaseClient(store_settings)

    import_home(door, hermes.folder, tmp_path / "jobs")
    door.store.close()

    [hit] = store.read_now(search.find, OWNER, "default", "heron", 5)
    assert hit.at.timestamp() == STARTED


def test_a_new_store_at_the_same_path_gives_a_session_another_id(hermes, owner):
    """Its workflow is named after it, and the two stores may share a namespace."""
    hermes.session("one", asks("A heron."), says("Indeed."))
    ids = set()
    for _ in range(2):
        owner.imports()
        ids |= {session["id"] for session in owner.json("sessions", "list")}
        shutil.rmtree(owner.home.path)
    assert len(ids) == 2


def test_other_peoples_sessions_are_not_the_owners(hermes, owner):
    hermes.session("mine", asks("My plan."))
    hermes.session("hers", asks("Her plan."), source="telegram", user_id="77", chat_type="dm")
    hermes.session(
        "below", asks("A part of her plan."), source="subagent", parent_session_id="hers"
    )
    hermes.session("job", asks("A job's plan."), source="cron")

    report = owner.imports()

    assert [hit["title"] for hit in owner.json("sessions", "search", "plan")] == ["My plan."]
    assert len(owner.json("sessions", "search", "plan", name="telegram:77")) == 2
    assert "perdure --as telegram:77 sessions list" in why(report, "telegram:77")
    assert "runs of jobs" in why(report, "sessions")


def test_rows_in_the_log_are_read_and_the_source_is_not_touched(hermes, owner):
    hermes.session("early", asks("Early."))
    at_rest = snapshot(hermes.folder)
    owner.imports()
    assert snapshot(hermes.folder) == at_rest

    with closing(hermes.database()) as running:
        running.execute("SELECT * FROM sessions").fetchall()
        hermes.session("late", asks("Late."))
        hermes.session("early", says("More."))
        before = snapshot(hermes.folder)
        assert b"Late." not in (hermes.folder / "state.db").read_bytes()

        report = owner.imports()

        assert snapshot(hermes.folder) == before
    assert {each["title"] for each in owner.json("sessions", "list")} == {"Early.", "Late."}
    assert "went on in Hermes" in why(report, "sessions")
