"""The index, on both databases."""

import random

import pytest

from perdure.core.errors import UsageError
from perdure.core.ids import random_id
from perdure.core.messages import Message, ToolCall
from perdure.sessions import branches, inbox
from perdure.store import search, transcript
from perdure.store.tables import SessionRow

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


@pytest.mark.parametrize("query", ["", " \n", "\u0301", "x" * 501], ids=range(4))
def test_an_empty_or_endless_query_is_refused(store, query):
    with pytest.raises(UsageError):
        find(store, query)
