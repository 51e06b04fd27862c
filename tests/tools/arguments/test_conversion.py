import copy
import json
import random

import pytest
from jsonschema import Draft202012Validator

from perdure.agent.delegation import DelegateTask
from perdure.agent.todo import Todo
from perdure.agent.tool_search import unwrapped
from perdure.core.messages import ToolCall
from perdure.tools.arguments.conversion import convert, parse_model_arguments
from perdure.tools.base import ToolError
from perdure.tools.files.read_write import ReadFile, WriteFile
from perdure.tools.shell.terminal import Terminal

TEXT, WHOLE, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}
TRUTH, NULL = {"type": "boolean"}, {"type": "null"}


def list_of(items):
    return {"type": "array", "items": items}


def object_of(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


TREE = object_of(size=WHOLE, parts=list_of({"$ref": "#/$defs/tree"}))
PETS = {"oneOf": [object_of(kind={"const": "cat"}, n=WHOLE), object_of(kind={"const": 2}, n=TEXT)]}


def converted(schema, value, **definitions):
    whole = object_of("v", v=schema) | {"$defs": {"tree": TREE, **definitions}}
    return convert(whole, {"v": value})


@pytest.mark.parametrize(
    ("schema", "given", "expected"),
    [
        (WHOLE, " 10\n", 10),
        (WHOLE, "-3.0", -3),
        (WHOLE, "12345678901234567891", 12345678901234567891),
        (NUMBER, "+1.5e3", 1500.0),
        (TRUTH, "False", False),
        (TRUTH, "1", True),
        (TEXT, 7, "7"),
        (TEXT, True, "true"),
        (list_of(WHOLE), "[20, 22]", [20, 22]),
        (list_of(WHOLE), '["20", 22]', [20, 22]),
        (list_of(WHOLE), "20", [20]),
        (list_of(TEXT), "20", ["20"]),
        (list_of(TEXT), "['a', 'b c']", ["a", "b c"]),
        (list_of(object_of(n=WHOLE)), '{"n": "1", "m": "2"}', [{"n": 1, "m": "2"}]),
        ({"type": "array", "prefixItems": [TEXT], "items": WHOLE}, [1, "2"], ["1", 2]),
        ({"type": "object", "additionalProperties": TRUTH}, {"a": "true"}, {"a": True}),
        (object_of(a=WHOLE, b=WHOLE), {"a": None, "b": "null"}, {}),
        ({"type": ["integer", "null"]}, "null", None),
        (WHOLE | {"nullable": True}, "None", None),
        ({"anyOf": [list_of(WHOLE), WHOLE, NULL]}, "5", 5),
        ({"anyOf": [{"enum": ["auto"]}, WHOLE]}, "5", 5),
        ({"allOf": [{"type": ["string", "integer"]}, NUMBER]}, "5", 5),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["1", "2"]}, 2, "2"),
        ({"enum": ["done"]}, "Done", "done"),
        (PETS, {"kind": "cat", "n": "1"}, {"kind": "cat", "n": 1}),
        (PETS, {"kind": "2", "n": 1}, {"kind": 2, "n": "1"}),
        ({"$ref": "#/$defs/tree"}, {"parts": '[{"size": "1"}]'}, {"parts": [{"size": 1}]}),
        ({"type": ["string", "integer"]}, "10", "10"),
        ({"type": ["string", "null"]}, "null", "null"),
        ({}, "[1]", "[1]"),
        ({"$ref": "https://example.com/other"}, "1", "1"),
    ],
)
def test_a_value_with_one_reading_is_converted(schema, given, expected):
    result = converted(schema, given)
    assert (json.dumps(result.value), result.problems) == (json.dumps({"v": expected}), ())


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        *((WHOLE, each) for each in ("1,234", "007", "1_000", "1.5", "", "true", True, "null")),
        *((NUMBER, each) for each in ("NaN", "Infinity", "1e999", "9" * 5000)),
        *((TEXT, each) for each in (3.1, ["ls", "-l"], {"a": 1}, None)),
        *((list_of(TEXT), each) for each in ("a, b", "a\nb", '["a"', "", "null", "['a' 'b']")),
        (TRUTH, 2),
        (list_of(NUMBER), "[NaN]"),
        (list_of(list_of(WHOLE)), [1, 2]),
        (list_of(object_of()), {}),
        (object_of(), '{"a": 1, "a": 2}'),
        ({"enum": ["ab", "AB"]}, "Ab"),
        ({"anyOf": [list_of(TEXT), list_of(WHOLE)]}, ["1", 2]),
        pytest.param(list_of(WHOLE), "[" * 100_000, id="deep"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_nothing_is_guessed(schema, given):
    result = converted(schema, given)
    assert result.value == {"v": given} and "`v" in result.problems[0]


def test_recursive_and_branching_schemas_take_bounded_work():
    again = {"$ref": "#/$defs/again"}
    assert converted(again, "1", again={"allOf": [again, WHOLE]}).value == {"v": 1}
    assert converted(again, 1, again=list_of(again)).problems

    nested = "x"
    for _ in range(35):
        nested = [nested]
    assert converted(again, nested, again={"anyOf": [list_of(again)] * 3}).value == {"v": nested}
    assert converted({"allOf": [{"anyOf": [WHOLE, NUMBER]}] * 60}, "1").value == {"v": "1"}
    assert converted(list_of(WHOLE), ["1"] * 10_000).value == {"v": [1] * 10_000}


def test_built_in_tools_take_what_a_call_in_xml_gives():
    tasks = parse_model_arguments(Todo(), {"tasks": '[{"text": "Ship", "status": null}]'})
    assert tasks == {"tasks": [{"text": "Ship", "status": "pending"}]}
    assert parse_model_arguments(ReadFile(), {"path": 2026, "limit": "null"})["path"] == "2026"
    [task] = parse_model_arguments(DelegateTask(), {"goal": "Read.", "tools": "files"})["tasks"]
    assert (task["goal"], task["tools"]) == ("Read.", ["files"])
    call = ToolCall(id="1", name="call_tool", arguments={"name": "a", "arguments": '{"n": "1"}'})
    assert unwrapped(call).arguments == {"n": "1"}


def test_a_list_or_an_object_is_json_text_only_in_a_json_file():
    parsed = parse_model_arguments(WriteFile(), {"path": "a.json", "content": {"é": [1]}})
    assert parsed["content"] == '{\n  "é": [\n    1\n  ]\n}\n'
    with pytest.raises(ToolError, match="`content`: expected string"):
        parse_model_arguments(WriteFile(), {"path": "a.md", "content": ["one", "two"]})
    with pytest.raises(ToolError, match="`timeout`: expected number"):
        parse_model_arguments(Terminal(), {"command": "true", "timeout": "007"})


def test_an_error_names_each_wrong_value_and_shows_the_types():
    with pytest.raises(ToolError) as error:
        parse_model_arguments(Todo(), {"tasks": '[{"txt": "a", "status": "open"}]'})
    assert str(error.value) == (
        "There is no argument `tasks.0.txt`. Did you mean `text`? "
        '`tasks.0.status`: expected "pending" or "doing" or "done", got "open". '
        "`tasks.0.text` is required. todo takes: tasks (optional, "
        'list of {text: string, status?: "pending" or "doing" or "done"}).'
    )


SCALARS = [0, 1, 7, 2.0, 1.5, True, False, None, "", "a", "A", "1", "true", "null", "[1]", "{}"]


def any_value(rng, depth=2):
    match rng.randrange(4) if depth else 0:
        case 2:
            return [any_value(rng, depth - 1) for _ in range(rng.randrange(3))]
        case 3:
            return {name: any_value(rng, depth - 1) for name in rng.sample("ab", rng.randrange(3))}
    return rng.choice(SCALARS)


def any_schema(rng, depth=3):
    def inner():
        return any_schema(rng, depth - 1)

    types = ["string", "integer", "number", "boolean", "null", "array", "object"]
    match rng.randrange(8 if depth else 3):
        case 0:
            return {"type": rng.sample(types, rng.randint(1, 3))}
        case 1:
            return {"enum": [any_value(rng, 1) for _ in range(4)]}
        case 2:
            return rng.choice([True, TEXT, WHOLE, {"const": 1}, {"$ref": "#/$defs/tree"}])
        case 3:
            return list_of(inner()) | rng.choice([{}, {"prefixItems": [inner()]}])
        case 4:
            more = {"additionalProperties": rng.choice([False, inner()])}
            patterns = rng.choice([{}, {"patternProperties": {"b": inner()}}])
            return object_of(*rng.sample("ab", rng.randrange(2)), a=inner()) | more | patterns
    return {rng.choice(["anyOf", "oneOf", "allOf"]): [inner(), inner()]}


def test_valid_arguments_never_change_and_converting_twice_changes_nothing_more():
    rng, valid, changed = random.Random(14), 0, 0
    for _ in range(300):
        schema = object_of(v=any_schema(rng)) | {"$defs": {"tree": TREE}}
        validator = Draft202012Validator(schema)
        for _ in range(15):
            given = {"v": any_value(rng)}
            before = copy.deepcopy(given)
            result = convert(schema, given)
            assert given == before
            if validator.is_valid(given):
                valid += 1
                assert result.value is given and not result.problems, (schema, given)
            elif not result.problems:
                changed += result.value is not given
                assert convert(schema, result.value).value is result.value, (schema, given)
    assert valid > 500 and changed > 300
