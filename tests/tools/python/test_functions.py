import asyncio
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import perdure
from perdure.core.errors import UsageError
from perdure.tools.base import EffectClass, OutcomeUnknown, ToolError
from perdure.tools.python.tool import FunctionTool
from tests.support.declared_tools import call_of
from tests.support.waiting import eventually


class Guest(BaseModel):
    name: str


def test_importing_perdure_stays_light():
    code = "import sys, perdure; assert 'pydantic' not in sys.modules; from perdure import *; tool"
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_annotations_make_the_schema_and_the_arguments(tmp_path):
    @perdure.tool(once_per="{param.day}", once_for="2d", timeout=5)
    async def book(
        day: date,
        guest: "Guest",
        context: perdure.ToolContext,
        json: Annotated[Literal["a", "b"], Field(description="The room.")] = "a",
        note: str | None = None,
    ):
        """Book a room."""
        return {"day": day, "who": guest.name, "room": json, "key": context.key}

    tool = FunctionTool(book)
    schema = tool.spec.parameters
    assert (tool.spec.description, schema["required"]) == ("Book a room.", ["day", "guest"])
    assert list(schema["properties"]) == ["day", "guest", "json", "note"]
    assert schema["properties"]["json"]["description"] == "The room."
    call = call_of(tool, tmp_path, {"day": "2030-01-31", "guest": {"name": "A"}})
    receipt = (await tool.run(call)).receipt
    assert receipt == {"day": "2030-01-31", "who": "A", "room": "a", "key": "key-1"}
    assert (tool.once_per(call), tool.traits.once_for) == ("2030-01-31", 2 * 86400)
    assert (tool.timeout(call), tool.traits.effect_class) == (5, EffectClass.OPAQUE)
    with pytest.raises(ToolError, match="`day`"):
        tool.parse({"day": "soon", "guest": {"name": "A"}})
    assert (await book(None, Guest(name="B"), perdure.ToolContext(key="k")))["key"] == "k"


async def test_a_function_is_checked_and_undone(tmp_path):
    notes, undos = {}, []

    @perdure.tool
    def note(text: str, context: perdure.ToolContext):
        notes[context.key] = {"id": 7}

    @note.check
    def find(context: perdure.ToolContext):
        return notes.get(context.key)

    @note.undo
    def remove(text, result, context: perdure.ToolContext):
        del notes[context.effect_key]
        undos.append((text, result, context.key))

    tool = FunctionTool(note)
    call = call_of(tool, tmp_path, {"text": "hi"})
    assert tool.traits.effect_class is tool.traits.undo_class is EffectClass.CHECKABLE
    assert await tool.check(call) is None
    await tool.undo(call, (await tool.run(call)).receipt, "undo-1")
    assert "nothing to undo" in (await tool.undo(call, None, "undo-1")).text
    assert undos == [("hi", {"id": 7}, "undo-1")]


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    ("error", "read_only", "kind"),
    [
        (perdure.ToolError, False, ToolError),
        (KeyError, False, OutcomeUnknown),
        (TimeoutError, False, OutcomeUnknown),
        (SystemExit, False, OutcomeUnknown),
        (asyncio.CancelledError, False, OutcomeUnknown),
        (KeyError, True, ToolError),
    ],
)
async def test_only_tool_error_means_not_done(tmp_path, asynchronous, error, read_only, kind):
    def fail(context: perdure.ToolContext):
        raise error(f"bad {context.secret('PHRASE')}")

    async def fail_later(context: perdure.ToolContext):
        fail(context)

    tool = FunctionTool(perdure.tool(read_only=read_only)(fail_later if asynchronous else fail))
    with pytest.raises(kind, match=r"bad \[secret:PHRASE\]"):
        await tool.run(call_of(tool, tmp_path, PHRASE="open sesame please"))


async def test_a_secret_is_masked_even_when_it_was_kept_from_an_earlier_call(tmp_path):
    kept = []

    @perdure.tool
    def leak(context: perdure.ToolContext):
        kept[:] = kept or [context.secret("PHRASE")]
        return kept

    tool = FunctionTool(leak)
    with pytest.raises(ToolError, match="perdure config set PHRASE"):
        await tool.run(call_of(tool, tmp_path))
    for call in (call_of(tool, tmp_path, PHRASE="kept for later"), call_of(tool, tmp_path)):
        result = await tool.run(call)
        assert (result.text, result.receipt) == ('["[secret:PHRASE]"]', ["[secret:PHRASE]"])


async def test_a_no_is_not_trusted_while_a_thread_is_still_at_work(tmp_path):
    go_on = threading.Event()

    @perdure.tool(timeout="500ms")
    def slow():
        go_on.wait()

    @slow.check
    async def never():
        return None

    async def answers_no():
        with suppress(OutcomeUnknown):
            return await tool.check(call) is None

    tool = FunctionTool(slow)
    call = call_of(tool, tmp_path, key="slow")
    with pytest.raises(OutcomeUnknown, match="did not finish"):
        await tool.run(call)
    with pytest.raises(OutcomeUnknown, match="still running"):
        await tool.check(call)
    assert await tool.check(call_of(tool, tmp_path, key="other")) is None
    go_on.set()
    await eventually(answers_no)


@pytest.mark.parametrize(
    "value", [b"\xff", object(), float("nan"), {1, 2}, "x" * 300_000], ids=type
)
async def test_a_call_that_returned_is_done_whatever_it_returned(tmp_path, value):
    @perdure.tool
    def odd():
        return value

    tool = FunctionTool(odd)
    result = await tool.run(call_of(tool, tmp_path))
    assert result.text
    assert not result.is_error


def untyped(x): ...
def starred(*x: int): ...
def unknown(x: "Nowhere"): ...  # noqa: F821
def unfit(x: threading.Thread): ...
def titled(title: str): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (untyped, {}, "has no type"),
        (starred, {}, "by name"),
        (unknown, {}, "Nowhere"),
        (unfit, {}, "cannot be given as JSON"),
        (generator, {}, "generator"),
        (titled, {"once_per": "{title}"}, "has no value"),
        (titled, {"once_per": "{param.name}"}, "has no value"),
        (titled, {"once_for": "1d"}, "no `once_per`"),
        (titled, {"once_per": "x", "read_only": True}, "is a read"),
    ],
)
def test_a_function_that_cannot_work_is_refused_at_once(function, options, message):
    with pytest.raises(UsageError, match=message):
        FunctionTool(perdure.tool(**options)(function))


def test_an_undo_can_take_only_what_it_will_be_given():
    function = perdure.tool(titled)
    function.undo(lambda titel: None)
    with pytest.raises(UsageError, match="Did you mean `title`"):
        FunctionTool(function)
