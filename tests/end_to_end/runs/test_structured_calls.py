"""A small model makes each step of a job as one JSON object."""

import json

import pytest

from tests.support.model_server import attempts, call, error

WRITES = {"tools": "files", "verifier": {"file": "a.txt"}}
WRITE = {"path": "a.txt", "content": "x"}


def step(name, thought="I know what to do.", **arguments):
    return json.dumps({"thought": thought, "name": name, "arguments": arguments})


DONE = step("finish", "Secret thought.", outcome="done", report="It is written.")


@pytest.fixture
def small(user):
    """As llama.cpp lists its one model."""
    user.model.offered = [{"id": "any.gguf", "meta": {"n_params": 3_075_098_624}}]
    return user


def test_a_small_model_is_held_to_a_schema_and_reminded_of_its_task(small):
    read = step("read_file", path=".")
    small.model.script(read, read, step("write_file", **WRITE), DONE)
    run = small.run(outcome="a.txt holds x.", **WRITES)

    assert (run["status"], run["report"]) == ("succeeded", "It is written.")
    first, second, third, _ = (request.body for request in small.model.requests)
    assert not {"tools", "tool_choice"} & first.keys()
    choices = first["response_format"]["json_schema"]["schema"]["anyOf"]
    assert {"read_file", "write_file", "finish"} < {
        c["properties"]["name"]["const"] for c in choices
    }
    assert "- write_file: " in first["messages"][0]["content"]
    assert second["messages"][-2]["content"] == read
    assert "a.txt holds x." in second["messages"][-1]["content"].rpartition("</data>")[2]
    assert ["same call" in body["messages"][-1]["content"] for body in (second, third)] == [0, 1]


def test_a_step_that_is_cut_short_is_asked_for_again(small):
    small.model.script(
        attempts(step("write_file", **WRITE)[:-9], step("write_file", **WRITE)), DONE
    )

    assert small.run(**WRITES)["status"] == "succeeded"
    assert "could not be read" in small.model.requests[1].text


def test_a_server_that_refuses_the_schema_gets_ordinary_tools(small):
    def respond(request):
        if "response_format" in request.body:
            return error(400, "JSON schema conversion failed")
        return "Done." if request.tool_results else call("write_file", **WRITE)

    small.model.respond = respond
    assert small.run(**WRITES)["status"] == "succeeded"


def test_a_chat_keeps_ordinary_tools(small):
    small.model.script("Hello.")
    small.cli("ask", "Hi")

    assert "response_format" not in small.model.requests[0].body


def test_a_larger_model_keeps_ordinary_tools(user):
    user.model.offered = [{"id": "any.gguf", "meta": {"n_params": 8_000_000_000}}]
    user.model.script(call("write_file", **WRITE), "Done.")
    user.run(**WRITES)

    assert "response_format" not in user.model.requests[0].body


def test_a_setting_is_offered_once_a_result_has_named_it(small):
    (small.work / "long.txt").write_text("line\n" * 3000)
    small.model.script(step("read_file", path="long.txt"), DONE)
    small.run(tools="read_file")

    offers = [json.dumps(request.body["response_format"]) for request in small.model.requests]
    assert [('"offset"' in each, '"limit"' in each) for each in offers] == [(0, 0), (1, 0)]


def test_an_action_that_was_just_made_is_not_made_again(small, receiver):
    posting = {"actions": {"post": {"do": {"post": receiver.url}}}, "authority": {"alone": "post"}}
    small.model.script(step("post"), attempts(step("post"), DONE))
    small.run(tools="post", **posting)

    assert len(receiver.received) == 1
