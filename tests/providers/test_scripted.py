import asyncio

import pytest

from perdure.core.errors import UsageError
from perdure.core.messages import Message
from perdure.providers.base import JUDGE_OPENING, ErrorClass, StopReason
from perdure.providers.models import resolve


@pytest.fixture
def playing(converse, tmp_path):
    def play(script):
        (tmp_path / "replies.yaml").write_text(script)
        return converse({"PERDURE_MODEL": f"scripted/{tmp_path}/replies.yaml"})

    return play


async def test_replies_are_played_in_order_and_can_quote_a_result(playing):
    talk = playing(
        """
        - say: Reading.
          call: {read_file: {path: a.txt}}
        - call:
            - write_file: {path: b.txt, content: {last_result}}
            - finish
        - "The file says {last_result}, and that is all that it says."
        """
    )
    first, second = [(await talk.step('"hi"')).message for _ in range(2)]
    assert (first.text, first.calls[0].arguments) == ("Reading.", {"path": "a.txt"})
    assert [(each.name, each.arguments) for each in second.calls] == [
        ("write_file", {"path": "b.txt", "content": '"hi"'}),
        ("finish", {}),
    ]
    talk.pieces.clear()
    last = await talk.step()
    assert "".join(talk.pieces) == last.message.text
    assert last.message.text.startswith('The file says "hi", and')
    assert len(talk.pieces) > 1
    assert last.usage.estimated


async def test_the_same_request_gets_the_same_reply(playing):
    talk = playing("replies: [1.10, no]")
    assert [(await talk.ask()).message.text for _ in range(2)] == ["1.10", "1.10"]


async def test_running_out_of_replies_is_fatal(playing):
    talk = playing("- call: read_file")
    await talk.step()
    failure = await talk.failure()
    assert failure.kind is ErrorClass.FATAL
    assert "run out of replies: the run asked for reply 2" in failure.message


async def test_a_delay_holds_the_reply_back(playing):
    talk = playing("- {say: Late., delay: 1h}")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(talk.ask(), 0.5)
    assert talk.pieces == []


async def test_the_output_cap_holds_for_a_script_too(playing):
    reply = await playing(f"- {{say: {'word ' * 100}, call: finish}}").ask(cap=20)
    assert (reply.stop, reply.usage.output_tokens) == (StopReason.LENGTH, 20)
    assert len(reply.message.text) < 100
    assert reply.message.calls[0].problem


@pytest.mark.parametrize(("shown", "verdict"), [("a draft", "FAIL\nUnfinished."), ("all", "PASS")])
async def test_the_judge_gives_the_first_verdict_that_fits(playing, shown, verdict):
    talk = playing('{replies: Done., judge: [{when: draft, say: "FAIL\\nUnfinished."}, PASS]}')
    talk.system, talk.messages = f"{JUDGE_OPENING} Decide.", [Message.user(shown)]
    assert (await talk.ask()).message.text == verdict


async def test_a_judge_without_a_verdict_passes_nothing(playing):
    talk = playing("- PASS")
    talk.system = JUDGE_OPENING
    assert "judge: PASS" in (await talk.failure()).message


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("- Fine.\n- sya: Hello.", "replies.yaml:2:3: Unknown key `sya`.\n  Did you mean `say`?"),
        ("replies:\n  - say: a\n    delay: 5", "replies.yaml:3:12: `5` has no unit."),
        ("- Fine.\n- call: {read_file: a.txt}", "replies.yaml:2:21:"),
        ("- Fine.\n- delay: 1s", "replies.yaml:2:3: This reply is empty."),
        ("replies: a\njudge: yes", "replies.yaml:2:8: A judge's reply has PASS or FAIL"),
        ("", "replies.yaml:1:1: The script has no replies."),
    ],
)
async def test_a_mistake_is_found_on_resolving_with_its_line(playing, script, said):
    with pytest.raises(UsageError) as caught:
        resolve(None, playing(script).settings)
    assert said in str(caught.value)


async def test_the_path_is_made_absolute_and_the_model_is_free(playing, tmp_path):
    settings = playing("- Done.").settings
    model = resolve("scripted/replies.yaml", settings, relative_to=tmp_path)
    assert model.name == f"scripted/{tmp_path.resolve()}/replies.yaml"
    assert (model.scripted, model.priced, model.worst_cost(1000, 1000)) == (True, True, 0)
    assert (model.variables, model.missing_credentials(settings)) == ((), None)
    with pytest.raises(UsageError, match=r"missing\.yaml"):
        resolve("scripted/missing.yaml", settings, relative_to=tmp_path)


async def test_a_script_can_be_given_a_price(playing):
    talk = playing("- Done.")
    talk.configure(price={"input": 1, "output": 2})
    assert resolve(None, talk.settings).worst_cost(10, 10) == 30
