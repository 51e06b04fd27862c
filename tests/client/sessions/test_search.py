"""The index, on both databases."""

import random

import pytest

from perdure.core.errors import UsageError
from perdure.core.ids import random_id
from perdure.core.messages import Message, ToolCall
from perdure.sessions import branches, inbox
from perdure.store import search, transcript
from perdure.store.tables import SessionRow, TranscriptRow

TEXTS = {
    "chinese": "我们明天去北京开会\uff0c别忘了带猫。",
    "japanese": "東京で寿司を食べた。ｶﾞｲﾄﾞも来た",
    "korean": "서울에서 회의가 있습니다",
    "thai": "ฉันชอบกินข้าวผัดมาก",
    "arabic": "قَرَأْتُ الكِتَابَ أمس",
    "hindi": "मुझे किताबें पसंद हैं",
    "accents": "Le CAFÉ de la Straße, à Łódź et İstanbul. ΟΔΌΣ Ёлка",
    "code": "Use foo-bar with C++ and mail a.b@c about a KeyError in snake_case",
    "apart": "The foo is at the bar, in C",
    "signs": 'He said "go AND stop" 100% of 2*3 times?! It\u2019s NEAR(x) \\ ^_^',
    "emoji": "Shipped 🚀❤️ ≠ done\0",
}
FOUND = {
    "chinese": ["猫", "北京", "去北京开", "会", "明天 猫", "。 别"],
    "japanese": ["寿司", "東", "ガイド"],
    "korean": ["서울", "회의"],
    "thai": ["ข้าว", "กินข้าวผัด"],
    "arabic": ["كتاب", "قرأت", "امس"],
    "hindi": ["किताब"],
    "accents": ["cafe", "cafe\u0301", "STRASSE", "lodz", "istanbul", "οδος", "елка"],
    "code": ["foo-bar", "c++", "a.b@c", "error", "keyerr", "case", "+", '"with C++"'],
    "apart": ['"the foo"', "foo at"],
    "signs": ['"', '"go', "AND stop", "%", "*", "2*3", "?!", "it's", "NEAR(", "\\", "^_^", "'"],
    "emoji": ["🚀", "❤", "🚀❤️", "≠"],
}
ABSENT = ["京北", "カイド", "bar-foo", "c+++", '"foo bar"', "foo OR zebra", "f*", "=", "__", "':*"]


def keep(store, *messages, principal="ann", profile="default"):
    """A session with one message in each step."""
    session_id = random_id()
    session = SessionRow(
        id=session_id,
        principal=principal,
        profile=profile,
        transcript_id=transcript.id_for(session_id),
        workspace=".",
        next_step=len(messages) + 1,
    )

    def write(db):
        inbox.open_session(db, session)
        said = []
        for step, each in enumerate(messages, 1):
            message = Message.user(each) if isinstance(each, str) else each
            slot = {"user": 0, "assistant": 100, "tool": 101}[message.role]
            said.append(transcript.add(db, session.transcript_id, step, slot, message))
        search.index(db, session, said)
        search.index(db, session, said)

    store.write_now(write)
    return session


def find(store, query, principal="ann", profile="default"):
    return store.read_now(search.find, principal, profile, query, 50)


def steps(store, query):
    return [hit.step for hit in find(store, query)]


def test_any_script_and_any_punctuation_is_found_where_it_is_and_nowhere_else(store):
    keep(store, *TEXTS.values())
    expected = {query: [name] for name, queries in FOUND.items() for query in queries}
    expected |= {query: [] for query in ABSENT}

    names = list(TEXTS)
    assert {q: [names[step - 1] for step in steps(store, q)] for q in expected} == expected


def test_whatever_stands_between_spaces_in_a_message_finds_it(store):
    chance = random.Random(5)
    signs = [*"aZé9ß猫がกั้ك한🚀\"'\\:*&|!()<>-_%^§\u00b4\u0301\u200d½ﬁ™", "AND", "x" * 50]
    texts = ["".join(chance.choices(signs, k=chance.randint(1, 6))) + "." for _ in range(200)]
    keep(store, *(f"before {text} after" for text in texts))

    assert [text for step, text in enumerate(texts, 1) if step not in steps(store, text)] == []


def test_the_phrase_comes_first_and_a_tools_result_after_what_was_said(store):
    phrase = "the release plan"
    keep(store, phrase, "plan the release", Message.result("c", phrase), "released planets")

    assert steps(store, "release plan") == [1, 2, 3, 4]


def test_an_excerpt_shows_the_hit_as_it_was_written(store):
    keep(store, f"{'Größe ' * 500}the Café\nopens{' later' * 500}")

    [hit] = find(store, "cafe")
    assert "Größe the Café opens later" in hit.excerpt and len(hit.excerpt) < 250


def test_nothing_of_another_principal_or_profile_is_found_or_crowds_a_hit_out(store):
    mine = keep(store, "walrus")
    keep(store, *["walrus"] * search.RANKED, principal="bob")
    work = keep(store, "walrus", profile="work")

    assert [hit.session for hit in find(store, "walrus")] == [mine.id]
    assert [hit.session for hit in find(store, "walrus", profile="work")] == [work.id]


def test_arguments_are_found_as_written_and_a_long_result_by_its_ends(store):
    call = ToolCall(id="c", name="terminal", arguments={"command": 'cd\necho "héllo"!'})
    result = Message.result("c", f"first {'x ' * 5000} middle {'x ' * 5000} last")
    chance = random.Random(1)
    widest = "".join(chr(chance.randrange(0x20000, 0x2A6D0)) for _ in range(100_000))
    keep(store, Message(role="assistant", parts=(call,)), result, widest)

    queries = ['echo "hello"!', "first last", "middle", widest[-3:]]
    assert [steps(store, query) for query in queries] == [[1], [2], [], [3]]


def test_a_branch_is_found_at_the_time_of_its_origin_and_outlasts_it(store):
    origin = keep(store, "walrus")
    [before] = find(store, "walrus")
    branch = store.write_now(branches.branch, origin.id, random_id())
    store.write_now(search.forget, origin)
    store.write_now(search.forget, origin)

    assert [(hit.session, hit.at) for hit in find(store, "walrus")] == [(branch.id, before.at)]


def closest(store, query):
    return store.read_now(search.find_closest, "ann", "default", query, 8)


@pytest.mark.parametrize("query", ["what bug did we fix in add", "Which bugs were fixed in `add`?"])
def test_a_question_finds_the_session_that_has_most_of_its_words(store, query):
    wanted = keep(store, "There is a bug in add()", "It subtracted", "I fixed it")
    keep(store, "What did we have in the fridge?", "Add milk, and my address")
    keep(store, *["Fix the lamp"] * 30)
    keep(store, "what bug did we fix in add", principal="bob")
    keep(store, "what bug did we fix in add", profile="work")

    hits = closest(store, query)

    assert [(hit.session, hit.step) for hit in hits[:2]] == [(wanted.id, 1), (wanted.id, 3)]
    assert len(hits) == 6 and not any("fridge" in hit.excerpt for hit in hits)
    assert find(store, query) == []


def test_a_message_with_every_word_comes_first_and_a_phrase_stays_whole(store):
    whole = keep(store, "the release plan for Berlin")
    apart = keep(store, "Berlin", "plan the release")

    found = [(hit.session, hit.step) for hit in closest(store, '"release plan" berlin')]

    assert found == [(whole.id, 1), (apart.id, 1)]
    assert closest(store, "what is it?") == []


def test_what_was_undone_is_neither_close_nor_recent(store):
    old, new = keep(store, "walrus", "seal", "pink walrus"), keep(store, "regretted", "otter")
    keep(store, "walrus", principal="bob")

    def undo(db, session, step):
        db.get(SessionRow, session.id).title = "regretted" if step == 1 else "walrus"
        db.get(TranscriptRow, session.transcript_id).taken_back = [[step, step]]

    store.write_now(undo, old, 3)
    store.write_now(undo, new, 1)

    recent = store.read_now(search.recent, "ann", "default", 5)
    assert [(hit.title, hit.excerpt) for hit in recent] == [("", "otter"), ("walrus", "seal")]
    assert [hit.excerpt for hit in closest(store, "pink walrus")] == ["walrus"]


@pytest.mark.parametrize("query", ["", " \n", "\u0301", "x" * 501], ids=range(4))
def test_an_empty_or_endless_query_is_refused(store, query):
    with pytest.raises(UsageError):
        find(store, query)
