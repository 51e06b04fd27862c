import re

import pytest
from jsonschema import Draft202012Validator

from perdure.config.sections.mcp import McpServer
from perdure.tools.base import ToolError
from perdure.tools.mcp.entries import entries_of
from perdure.tools.mcp.tool import McpTool, result_of
from tests.support.images import plain, stored

TEXT = {"type": "string"}
PNG = stored(plain()).data


def tool(schema=None, hints=None, **config):
    [entry] = entries_of(
        "s", [{"name": "t", "inputSchema": schema or {}, "annotations": hints or {}}]
    )
    return McpTool("s", McpServer(command="x", **config), entry)


def test_names_are_valid_and_unique_and_a_plain_one_stays():
    own = ["a.b", "a_b", "a/b", "x" * 200, "x" * 201, "天气", "时间", "get.time"]

    names = [entry.spec.name for entry in entries_of("s" * 32, [{"name": n} for n in own])]

    assert len(set(names)) == len(own)
    assert all(re.fullmatch(r"s{32}__[\w-]{1,30}", name, re.ASCII) for name in names)
    assert names[1].endswith("__a_b") and names[-1].endswith("__get_time")


@pytest.mark.parametrize(
    "schema",
    [
        {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"a": TEXT}},
        {"oneOf": [{"properties": {"a": TEXT}}, {"properties": {"b": TEXT}, "required": ["b"]}]},
        {"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": TEXT, "b": {"$ref": "#"}}}}},
        {"properties": {"a": {"type": "string", "required": True}}, "required": ["gone"]},
        {"properties": {"a": {"type": "text", "exclusiveMinimum": True, "description": None}}},
        {"properties": {"a": {"$ref": "other.json"}, "b": {"type": "array", "items": [TEXT]}}},
        {"properties": {"a": {"type": "string", "pattern": "\\p{L}+"}, "b": {"type": "array"}}},
    ],
)
def test_an_odd_schema_becomes_one_that_providers_take(schema):
    made = tool(schema)
    parameters = made.spec.parameters

    Draft202012Validator.check_schema(parameters, format_checker=None)
    assert parameters["type"] == "object" and "a" in parameters["properties"]
    assert not {"oneOf", "anyOf", "$ref", "$schema"} & parameters.keys()
    arrays = [each for each in parameters["properties"].values() if each.get("type") == "array"]
    assert all(isinstance(each["items"], dict) for each in arrays)
    assert made.parse({"a": "x"}) == {"a": "x"}


def test_wrong_arguments_are_explained_and_a_null_means_left_out_unless_it_is_a_value():
    properties = {"a": TEXT, "b": TEXT, "c": {"type": ["string", "null"]}}
    made = tool({"properties": properties, "required": ["a"]})

    assert made.parse({"a": "x", "b": None, "c": None}) == {"a": "x", "c": None}
    with pytest.raises(
        ToolError, match=r"`b`: 1 is not of type .* 'a' is a required.* takes: a \(string\), b"
    ):
        made.parse({"b": 1})


@pytest.mark.parametrize(
    ("hints", "config", "expected"),
    [
        ({"readOnlyHint": True}, {}, "opaque"),
        ({"readOnlyHint": True}, {"trust_hints": True}, "read"),
        ({"idempotentHint": True}, {"trust_hints": True}, "keyed"),
        ({}, {"trust_hints": True}, "opaque"),
        ({}, {"classes": {"s__t": "read"}}, "read"),
        ({"readOnlyHint": True}, {"trust_hints": True, "classes": {"t": "opaque"}}, "opaque"),
    ],
)
def test_a_tool_is_opaque_unless_the_user_says_otherwise(hints, config, expected):
    assert tool(hints=hints, **config).traits.effect_class == expected


def test_images_go_by_their_bytes_and_are_limited():
    data = [*[PNG] * 9, "bm90IGFuIGltYWdl", stored(plain() + bytes(11_000_000)).data, PNG[:64]]

    result = result_of({"content": [{"type": "image", "data": d, "mimeType": "a/b"} for d in data]})

    assert [image.media_type for image in result.images] == ["image/png"] * 8
    assert all(words in result.text for words in ("8 of 9", "not a PNG", "10 MB", "damaged"))


def test_a_structured_result_is_the_receipt_and_is_shown_once():
    def result(text):
        return result_of({"content": [{"text": text}], "structuredContent": {"id": 7}})

    assert (result('{"id":7}').text, result("Done.").text) == ('{"id":7}', 'Done.\n{"id": 7}')
    assert result("Done.").receipt == result_of({"content": [{"text": '{"id":7}'}]}).receipt
