import re

import pytest

from perdure.providers.base import JUDGE_OPENING
from perdure.providers.tokens import text_tokens
from perdure.verifiers import CallRecord

CHECK = {"judge": "Is it about {input.city}?"}


@pytest.fixture
def judge(verify):
    async def judge(reply="PASS", **work):
        asked = []

        async def ask(system, text):
            asked.extend([system, text])
            return reply

        return await verify(CHECK, {"city": "Oslo"}, ask_judge=ask, **work), *asked

    return judge


@pytest.mark.parametrize(
    "reply", ["PASS", "\n**PASS**\nGood.", "# Pass.", "Verdict: `PASS`", "PASS - it is", "PASS: ok"]
)
async def test_pass_may_be_dressed_up(judge, reply):
    assert (await judge(reply))[0].passed is True


@pytest.mark.parametrize(
    "reply",
    ["", "FAIL", "Hmm.\nPASS", "PASS or FAIL", "PASS/FAIL", "PASS: no, FAIL", "PASS?", "Passable"],
)
async def test_anything_else_fails(judge, reply):
    assert (await judge(reply))[0].passed is False


async def test_the_reason_is_the_evidence(judge):
    verdict, _, _ = await judge("**FAIL**\nName the city.")
    assert verdict.evidence == "The judge says FAIL.\nName the city."


async def test_the_judge_sees_all_of_small_work(judge):
    _, system, text = await judge(
        written={"a.md": "Snow"},
        calls=[CallRecord("post", {"to": "ops"}, staged=True)],
        sources={"file: w": "Cold open-sesame-42"},
    )
    assert system.startswith(JUDGE_OPENING)
    for fact in ("about Oslo?", "A digest", "Done.", "a.md:\nSnow", '"ops"', "Cold [secret:"):
        assert fact in text
    assert "cut" not in text


@pytest.mark.parametrize("filler", ["word ", "1;", "東京"])
async def test_large_work_is_cut_to_size_and_no_part_crowds_out_another(judge, filler):
    big = filler * 9000
    _, system, text = await judge(
        report=f"Opening {big} closing",
        written={f"{n}.md": big for n in range(40)},
        calls=[CallRecord("post", {"text": big}, big)] * 40,
        sources={"a": big, "b": "Small and whole."},
    )
    assert 4500 < text_tokens(system + text) <= 6100
    for fact in ("about Oslo?", "Opening", "closing", "39.md", "Small and whole.", "16 more cut"):
        assert fact in text
    assert "characters cut" in text


async def test_data_cannot_close_its_block(judge):
    _, _, first = await judge()
    _, system, text = await judge(report=first)
    mark = re.search(r"<NAME-(\w+)>", system)[1]
    assert mark not in first
    assert text.count(f"</report-{mark}>") == 1


async def test_a_failure_to_ask_is_not_a_verdict(verify):
    async def ask(system, text):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        await verify({"judge": "Good?"}, ask_judge=ask)
