from perdure.client.sessions import turn_views
from perdure.core.messages import Message
from perdure.core.states import TurnKind
from perdure.sessions import inbox
from perdure.store.tables import SessionRow, TurnRow


def test_recalled_and_queued_messages_on_both_databases(store, books):
    runs = [books.start().id for _ in range(2)]

    def talk(db):
        row = SessionRow(id="s", principal="p", profile="x", transcript_id="t", workspace="/")
        inbox.open_session(db, row)
        for serial, (run_id, text) in enumerate(zip(runs, ('"一"', "42"), strict=True), 1):
            said = Message.user(text).model_dump(mode="json")
            db.add(
                TurnRow(
                    run_id=run_id, session_id="s", serial=serial, kind=TurnKind.SAY, message=said
                )
            )

    store.write_now(talk)

    assert store.read_now(turn_views.recent_messages, "p", "x", 9) == ['"一"', "42"]
    assert store.read_now(turn_views.recent_messages, "q", "x", 9) == []
    assert [turn.message for turn in store.read_now(turn_views.queued_behind, "s", 1)] == ["42"]
    assert [turn.message for turn in store.read_now(turn_views.before, "s", 2, 9)] == ['"一"']
