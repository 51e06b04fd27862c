"""The audio server's wire format, what is read aloud, and the limits on a child process."""

import asyncio
import email
import json
import os

import psutil
import pytest

from perdure.client.sessions.speech import speech_for
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.extras.voice import limits, models, processes
from perdure.extras.voice.spoken_text import spoken_text
from tests.support.waiting import eventually


@pytest.fixture
def configured(tmp_path):
    def configure(env={}, **voice):  # noqa: B006
        (tmp_path / "config.yaml").write_text(json.dumps({"voice": voice}))
        return Settings({**os.environ, "PERDURE_HOME": str(tmp_path), **env})

    return configure


async def test_a_server_gets_the_model_the_language_the_key_and_a_file_name(configured, receiver):
    server = {"base_url": f"{receiver.url}/v1/", "model": "m", "language": "de", "key": "STT_KEY"}
    speech = speech_for(configured({"STT_KEY": "sesame-sesame"}, transcription=server))
    receiver.accept(json.dumps({"text": " ! /Guten\n\x1b Tag\ud800"}).encode())

    assert await speech.transcribe(b"\0\0\0 ftypM4A ", None) == "Guten Tag"

    [post] = receiver.requests
    assert post.path == "/v1/audio/transcriptions"
    assert post.headers["authorization"] == "Bearer sesame-sesame"
    head = f"Content-Type: {post.headers['content-type']}\n\n".encode()
    parts = email.message_from_bytes(head + post.body).get_payload()
    assert [(each.get_filename(), each.get_payload(decode=True)) for each in parts] == [
        (None, b"m"),
        (None, b"de"),
        ("audio.m4a", b"\0\0\0 ftypM4A "),
    ]


async def test_a_wrong_answer_of_a_server_is_explained(configured, receiver):
    server = {"base_url": receiver.url, "model": "m"}
    speech = speech_for(configured(transcription=server, speech=server))
    receiver.fail(401)
    receiver.drop()
    receiver.accept(b"[]")
    receiver.accept(json.dumps({"text": "a" * (limits.LONGEST_TRANSCRIPT + 1)}).encode())
    for words in ("answered 401", "No answer", "has no `text`", "50,000 characters"):
        with pytest.raises(UsageError, match=words):
            await speech.transcribe(b"audio", None)
    receiver.accept(b"ID3 an MP3")
    with pytest.raises(UsageError, match="not Ogg Opus"):
        await speech.speak("Hello.", None)
    assert await speech.speak("```\nls\n```", None) is None


async def test_a_wrong_setting_names_its_fix(configured, tmp_path):
    with pytest.raises(UsageError, match="needs a `model`"):
        configured(speech={"base_url": "http://127.0.0.1:1"}).config()
    with pytest.raises(UsageError, match=r"has no model\.bin"):
        await models.whisper(configured(transcription={"model": str(tmp_path)}), None)
    with pytest.raises(UsageError, match="not the name of a Piper voice"):
        await models.piper(configured(speech={"voice": "alloy"}), None)


def test_markup_code_and_long_addresses_are_not_read_aloud():
    reply = "# Done\n\n- See **[this](http://a.example)**\n  or `ls`\n\n```\nrm x\n```\n"
    assert spoken_text(f"{reply}https://b.example/x?y") == "Done\nSee this or ls\nb.example"
    long = spoken_text("A short sentence. " * 1000)
    assert limits.LONGEST_SPOKEN - 20 < len(long) <= limits.LONGEST_SPOKEN and long.endswith(".")


async def test_a_child_ends_at_its_limit_or_when_it_is_no_longer_wanted(configured):
    def children():
        found = psutil.Process().children()
        return [each for each in found if "json.tool" in each.as_dict(["cmdline"], [])["cmdline"]]

    def wait_for_input(seconds):
        options = {"given": asyncio.Event(), "seconds": seconds, "failure": "No"}
        return processes.run_module(configured(), "json.tool", **options)

    with pytest.raises(UsageError, match="No: it took over 0 seconds"):
        await wait_for_input(0)
    waiting = asyncio.create_task(wait_for_input(60))
    await eventually(children)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert not children()


async def test_a_child_gets_no_key_and_reports_to_nobody(configured, tmp_path):
    (tmp_path / "show.py").write_text("import json, os; print(json.dumps(dict(os.environ)))")
    settings = configured({"PYTHONPATH": str(tmp_path), "OPENAI_API_KEY": "sesame-sesame"})
    env = json.loads(
        await processes.run_module(settings, "show", given=b"", seconds=60, failure="")
    )
    assert "OPENAI_API_KEY" not in env and env["ORT_DISABLE_TELEMETRY"] == "1"
