"""A tool that is not strict takes its arguments in any order, in every call syntax."""

import json
from itertools import permutations

import pytest

from tests.worker.formats.driving import Barred, Run, make_job, own_format, tool
from worker.formats.output.unique_keys import UniqueKeys
from worker.formats.prompt.instructions import write_calls

SYNTAXES = ["qwen2.5", "llama-3.1", "qwen3-coder", "glm-4.5", "gemma-4"]
INT, TEXT = {"type": "integer"}, {"type": "string"}
PAGE = {"type": "object", "properties": {"skip": INT, "count": INT}}
BACKWARDS = {"count": 2, "skip": 1}


def written(name, declared, arguments, edit=lambda text: text):
    """The arguments that reach the client when the model writes `arguments`, as JSON."""
    chat_format = own_format(name)
    run = Run(chat_format, make_job(tools=[declared], tool_choice="required"))
    return run.write(edit(write_calls(chat_format.family.calls, [("f", arguments)]))).end().raw_calls[0][1]


@pytest.mark.parametrize("name", SYNTAXES)
def test_every_order_is_taken_and_required_keys_always_come(name):
    declared = tool("f", {"skip": INT, "count": INT, "repo": TEXT}, ["repo"])
    for size in range(4):
        for pairs in permutations({"skip": 1, "count": 2, "repo": "r"}.items(), size):
            if "repo" in dict(pairs):
                assert written(name, declared, dict(pairs)) == json.dumps(dict(pairs))
            else:
                with pytest.raises(Barred):
                    written(name, declared, dict(pairs))
    with pytest.raises(Barred):
        written(name, declared, {"skip": 1, "repo": "r", "count": 2}, lambda t: t.replace("count", "skip"))


@pytest.mark.parametrize("name", SYNTAXES)
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (PAGE, BACKWARDS),
        ({"type": "array", "items": PAGE}, [BACKWARDS, {"skip": 1}]),
        ({"type": "array", "prefixItems": [INT, PAGE], "items": PAGE}, [1, BACKWARDS, BACKWARDS]),
        ({"anyOf": [{"$ref": "#/$defs/Page"}, {"type": "null"}]}, BACKWARDS),
        ({"allOf": [{"$ref": "#/$defs/Page"}], "required": ["skip"]}, BACKWARDS),
        ({"allOf": [{"properties": {"skip": INT}}, {"properties": {"count": INT}}]}, BACKWARDS),
        (PAGE | {"oneOf": [{"required": ["skip"]}, {"required": ["page"]}]}, BACKWARDS),
        (PAGE | {"minProperties": 1, "maxProperties": 2}, BACKWARDS),
        (PAGE | {"additionalProperties": TEXT}, {"count": 2, "more": "x", "skip": 1}),
        (PAGE | {"patternProperties": {"^x-": TEXT}}, {"count": 2, "x-a": "x", "skip": 1}),
        ({"type": "object", "additionalProperties": PAGE}, {"a": BACKWARDS}),
        ({"type": "object", "properties": {}}, {"any": {"thing": [1, "x"]}}),
        ({"type": "array", "items": {"properties": {}, "required": ["id"]}}, [{"any": 1, "id": 2}]),
        ({"$ref": "#"}, {"a": {"a": {}, "z": 1}, "z": 2}),
    ],
)
def test_order_is_free_at_any_depth(name, schema, value):
    declared = tool("f", {"z": INT, "a": schema}, [], **{"$defs": {"Page": PAGE}})
    assert written(name, declared, {"a": value, "z": 0}) == json.dumps({"a": value, "z": 0})


@pytest.mark.parametrize("name", SYNTAXES)
def test_a_union_of_arguments_keeps_the_models_syntax(name):
    either = [{"required": ["id"]}, {"required": ["url"]}]
    declared = tool("f", {"id": INT, "url": TEXT, "note": TEXT}, [], anyOf=either)
    assert written(name, declared, {"note": "1", "url": "u"}) == '{"note": "1", "url": "u"}'
    with pytest.raises(Barred):
        written(name, declared, {"note": "1"})


@pytest.mark.parametrize("name", SYNTAXES)
def test_a_tool_may_have_more_keys_than_a_rule_has_bits(name):
    declared = tool("f", {f"k{index}": INT for index in range(100)}, ["k99"])
    arguments = {"k98": 1, "k99": 2, "k97": 3, "k0": 4}
    assert written(name, declared, arguments) == json.dumps(arguments)
    repeated = written(name, declared, arguments, lambda text: text.replace("k97", "k98"))
    assert repeated == '{"k98": 1, "k99": 2, "k0": 4}'


@pytest.mark.parametrize("name", SYNTAXES)
def test_a_strict_tool_keeps_its_order_and_a_tool_without_arguments_gets_none(name):
    with pytest.raises(Barred):
        written(name, tool("f", {"a": INT, "b": INT}, strict=True), {"b": 1, "a": 2})
    with pytest.raises(Barred):
        written(name, tool("f"), {"a": 1})


def test_a_repeated_key_is_dropped_with_its_value_at_any_depth():
    text = (
        b'{"a": {"x": 1, "x": [{"y": "}", "y": 2}]}, "b\\"": {}, "a": {"c": 1, "d": 2}, "e": [1, 1], "e": 2}'
    )
    keys = UniqueKeys()
    assert b"".join(keys.feed(bytes([byte])) for byte in text) == b'{"a": {"x": 1}, "b\\"": {}, "e": [1, 1]}'
