import calendar
import datetime
import json
import re
import uuid
from decimal import Decimal
from itertools import islice
from typing import Annotated, Literal

import pydantic
import pytest
from jsonschema import Draft7Validator, Draft202012Validator
from pydantic import BaseModel, Field, TypeAdapter

from shared.errors import RelayError
from shared.protocol.job import Tool
from shared.schemas import MAX_SCHEMA_CHARS, check_schema, enforceable
from tests.worker.formats.driving import Barred, Run, make_job, own_format
from worker.formats.grammar.validation import fits


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: Annotated[int, Field(ge=1, le=9)] = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Tree(BaseModel):
    children: Annotated[list["Tree"], Field(max_length=1)]


Digit = Annotated[int, Field(ge=0, le=3)]
PYDANTIC = {
    "discriminated union": Annotated[Cat | Dog, Field(discriminator="kind")],
    "tuple": tuple[Digit, bool],
    "set": set[Digit],
    "set of tuples": frozenset[tuple[bool, bool]],
    "set of at least two": Annotated[set[Literal["a", "b", "c"]], Field(min_length=2)],
    "map of sets": dict[Literal["a", "b"], set[bool]],
    "map": dict[str, bool],
    "map with short keys": dict[Annotated[str, Field(max_length=2)], bool],
    "map with patterned keys": dict[Annotated[str, Field(pattern="^k[0-9]$")], bool],
    "recursion": Tree,
    "int64": Annotated[int, Field(ge=-(2**63), le=2**63 - 1)],
    "date": datetime.date,
    "uuid": uuid.UUID,
    "uuid4": pydantic.UUID4,
    "address": pydantic.IPvAnyAddress,
    "secret": pydantic.SecretStr,
}
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
FLAG = {"type": "boolean"}
DRAFT_7 = {
    "definitions": {"$ref": "#/definitions/a~1b", "definitions": {"a/b": {"enum": [1, 2]}}},
    "reference to a property": {"type": "object", "properties": {"a": FLAG, "b": {"$ref": "#/properties/a"}}},
    "tuple": {"type": "array", "items": [FLAG, {"type": "null"}], "additionalItems": False, "minItems": 2},
    "record": {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": FLAG},
    "email": {"type": "string", "format": "email", "pattern": ZOD_EMAIL, "maxLength": 12},
    "own format": {"type": "string", "format": "nanoid", "pattern": "^[a-zA-Z0-9_-]{21}$"},
    "intersection": {
        "allOf": [{"type": "object", "properties": {key: FLAG}, "required": [key]} for key in ("a", "b")]
    },
    "optional as not": {"anyOf": [{"not": {}}, FLAG]},
    "decimal": {
        "anyOf": [{"type": "number"}, {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?\d*\.?\d*$"}]
    },
    "impossible option": {"properties": {"a": FLAG, "b": {"type": "integer", "minimum": 2, "maximum": 1}}},
    "huge length": {"type": "string", "maxLength": 2**53 - 1},
    "oneOf by type": {"oneOf": [FLAG, {"type": "null"}]},
    "guidance options": {"type": "boolean", "x-guidance": {"lenient": True, "whitespace_pattern": "x+"}},
}


def values_under(schema):
    """What a model that writes at random comes up with: as an answer, and in each argument syntax."""
    run = Run(own_format("generic"), make_job(answer_schema=schema))
    replies = [run.fresh().babble(seed, 250, jump=True) for seed in range(6)]
    values = [json.loads(reply.text) for reply in replies if reply.finish == "stop"]
    assert values
    # References outside $defs point from the schema's root, and break once it is a tool's parameter.
    if "$ref" not in json.dumps(schema) or "$defs" in schema:
        values += arguments_under(schema, "qwen3-coder") + arguments_under(schema, "gemma-4")
    return values


def arguments_under(schema, family):
    """The values of two finished calls. Random writing often runs into the token limit instead."""
    parameters = {"properties": {"v": schema}, "required": ["v"], "$defs": schema.get("$defs", {})}
    tools = [Tool(name="f", parameters=parameters, strict=True)]
    job = make_job(tools=tools, tool_choice="required", parallel_calls=False, reasoning_effort="none")
    # A free string ends only at its closing tag, which random bytes would never spell.
    run = Run(own_format(family, more_words=("\n</parameter>\n",)), job)
    replies = (run.fresh().babble(seed, 250, jump=True) for seed in range(30))
    finished = list(islice((reply for reply in replies if reply.finish == "tool_calls"), 2))
    assert len(finished) == 2, f"{family} finishes too few calls"
    return [reply.calls[0][1]["v"] for reply in finished]


@pytest.mark.parametrize("name", PYDANTIC)
def test_what_pydantic_emits_is_enforced(name):
    adapter = TypeAdapter(PYDANTIC[name])
    for value in values_under(adapter.json_schema()):
        Draft202012Validator(adapter.json_schema()).validate(value)
        adapter.validate_json(json.dumps(value))


@pytest.mark.parametrize("name", DRAFT_7)
def test_what_zod_emits_is_enforced(name):
    for value in values_under(DRAFT_7[name]):
        Draft7Validator(DRAFT_7[name]).validate(value)


def answer(schema, text):
    return Run(own_format("generic"), make_job(answer_schema=schema)).write(text).end().text


def test_repeated_items_are_left_out_only_where_they_must_be_unique():
    schema = {"properties": {"set": {"type": "array", "uniqueItems": True}, "list": {"type": "array"}}}
    written = r'{"set": [1, "a,]\"", 1.0, true, {"x": 1, "y": [2, 2]}, "a,]\"", {"y": [2, 2], "x": 1}], '
    written += '"list": [1, 1]}'
    assert answer(schema, written) == r'{"set": [1, "a,]\"", true, {"x": 1, "y": [2, 2]}], "list": [1, 1]}'


@pytest.mark.parametrize("tags", [("set", "list"), (1, 2), (True, None)])
def test_a_set_in_one_branch_of_a_union_takes_nothing_from_a_list_in_another(tags):
    arrays = [{"type": "array", "uniqueItems": True}, {"type": "array"}]
    branches = [{"kind": {"const": tag}, "all": array} for tag, array in zip(tags, arrays, strict=True)]
    schema = {"oneOf": [{"properties": branch} for branch in branches]}
    said = [json.loads(answer(schema, json.dumps({"kind": tag, "all": [6, 6]})))["all"] for tag in tags]
    assert said == [[6], [6, 6]]


def test_february_has_a_29th_in_leap_years_only():
    run = Run(own_format("generic"), make_job(answer_schema={"type": "string", "format": "date"}))
    for year in [*range(1, 30), *range(100, 10_000, 100), *range(1990, 2030), 9996]:
        assert run.fresh().write(f'"{year:04}-02-2').reader.allowed()[ord("9")] == calendar.isleap(year), year


@pytest.mark.parametrize(
    ("name", "real", "unreal"),
    [
        ("date", "0001-12-31", "0000-12-31"),
        ("date-time", "2024-02-29T23:59:59.5+01:00", "2023-02-29T23:59:59Z"),
        ("date-time", "2023-01-29t10:20:59z", "2023-01-29T10:20:60Z"),
        ("time", "10:20:59Z", "10:20:60Z"),
    ],
)
def test_a_date_or_time_is_one_that_exists(name, real, unreal):
    schema = {"type": "string", "format": name}
    assert answer(schema, f'"{real}"') == f'"{real}"'
    with pytest.raises(Barred):
        answer(schema, f'"{unreal}"')


def test_a_large_integer_is_written_exactly_if_it_is_accepted():
    for value in (2**53 - 1, -(2**53), 2**62, 10**20, 1e21):
        reply = Run(own_format("generic"), make_job(answer_schema={"const": value})).babble(0, 40)
        assert json.loads(reply.text) == value


def test_a_decimal_step_is_not_lost_to_floating_point():
    assert answer({"type": "number", "multipleOf": 0.01}, "0.07") == "0.07"


def test_a_multiple_may_have_more_digits_than_a_double():
    schema = {"type": "number", "multipleOf": 221.008, "minimum": 4.5e-06, "maximum": 2.3e13}
    for count in range(99_999_999_990, 10**11):
        text = str(count * Decimal("221.008"))
        assert answer(schema, text) == text
        assert not fits(float(text) + 0.01, schema)
    assert answer({"anyOf": [{"type": "number", "multipleOf": 0.5}, {"type": "number"}]}, "1e999")


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"format": "email"}, ["a@b.co"], ["nobody"]),
        ({"format": "date"}, ["2024-02-29"], ["2023-02-29", "soon"]),
        ({"format": "uri", "pattern": "a"}, ["urn:a:b", "https://a.b/c?d"], ["a b"]),
        ({"format": "json-pointer"}, ["/a", 1], ["a"]),
        ({"pattern": r"^\w+$"}, ["a"], ["é", "a\n"]),
        ({"pattern": r"^[\d.]+$"}, ["1.5"], ["٣"]),
        ({"pattern": "^a.b$"}, ["aéb"], ["a\rb", "a\u2028b"]),
        ({"pattern": r"^\W\s\p{L}$"}, ["é\u00a0é"], ["é\u0085é"]),
        ({"pattern": "(?s)^a.b$"}, ["a\rb"], ["ab"]),
        ({"pattern": r"^(?-i:a)\p{sc:Greek}$"}, ["aλ"], ["Aλ"]),
    ],
)
def test_an_enum_keeps_only_the_members_that_its_format_and_pattern_allow(rule, good, bad):
    written = enforceable(rule | {"enum": bad + good}, param="p", strict=True)
    assert written.get("enum", [written.get("const")]) == good


def test_a_listed_name_matches_a_pattern_as_in_javascript():
    schema = {
        "patternProperties": {r"^\w$": FLAG},
        "additionalProperties": {"type": "null"},
        "required": ["é"],
    }
    assert answer(schema, '{"é": null}') == '{"é": null}'


def test_draft_4_bounds_and_nullable_are_read():
    schema = {"type": "integer", "minimum": 1, "exclusiveMinimum": True, "maximum": 2, "nullable": True}
    assert [answer(schema, text) for text in ("2", "null")] == ["2", "null"]
    with pytest.raises(Barred):
        answer(schema, "1")


def test_keys_are_invented_only_where_the_schema_invites_them():
    schema = {"type": "object", "properties": {"a": FLAG}}
    with pytest.raises(Barred):
        answer(schema, '{"a": true, "b": 1}')
    assert answer(schema | {"additionalProperties": True}, '{"a": true, "b": 1}')
    assert answer(schema | {"required": ["b"]}, '{"a": true, "b": 1}')


def test_a_loose_tools_nested_object_that_lists_no_property_takes_any_keys():
    empty = {"type": "object", "properties": {}}

    def arguments(parameters, text, *, strict=False):
        job = make_job(tools=[Tool(name="f", parameters=parameters, strict=strict)], tool_choice="required")
        call = f'<tool_call>\n{{"name": "f", "arguments": {text}}}\n</tool_call>'
        return Run(own_format("generic"), job).write(call).end().calls[0][1]

    assert arguments({"properties": {"env": empty}}, '{"env": {"A": 1}}') == {"env": {"A": 1}}
    with pytest.raises(Barred):
        arguments({"properties": {"env": empty}}, '{"env": {"A": 1}}', strict=True)
    with pytest.raises(Barred):
        arguments(empty, '{"A": 1}')


REFUSED = [
    ("'not' at #", {"type": "integer", "not": {"multipleOf": 2}}),
    ("'not' at #", {"type": "string", "not": {"format": "email"}}),
    ("'if' at #", {"type": "array", "if": {"uniqueItems": True}, "then": False}),
    ("'contains' at #", {"items": {"type": "string"}, "contains": FLAG}),
    ("'$dynamicRef' at #/properties/a", {"properties": {"a": {"$dynamicRef": "#node"}}}),
    ("'pattern'", {"type": "string", "pattern": "^([a-f$"}),
    ("'pattern' at #/items/0", {"items": [{"type": "string", "pattern": "^a(?=b)"}]}),
    ("'pattern' at #/properties/a~1b", {"properties": {"a/b": {"pattern": r"^(a)\1$"}}}),
    ("'pattern'", {"type": "string", "pattern": "((a{999}){999}){999}"}),
    ("'pattern'", {"type": "string", "pattern": "^[a-z]{500000}$"}),
    ("'patternProperties' at #", {"patternProperties": {r"\bid\b": FLAG}}),
    ("'uniqueItems'", {"type": "array", "uniqueItems": True, "minItems": 2}),
    ("'$ref' at #/propertyNames", {"type": "object", "propertyNames": {"$ref": "#/$defs/missing"}}),
    ("'required' at #", {"type": "object", "required": ["a"], "additionalProperties": False}),
    ("'minProperties' at #", {"type": "object", "additionalProperties": False, "minProperties": 1}),
    ("'enum'", {"type": "integer", "enum": [1, 1234567890123456789]}),
    ("'const'", {"const": {"ids": [10**400]}}),
    ("'$ref'", {"$ref": "http://localhost/schema.json"}),
    ("'$ref'", {"$ref": "#/$defs/missing"}),
    ("'type'", {"type": "text"}),
    ("'required'", {"type": "object", "required": "a"}),
    ("'minLength'", {"type": "string", "minLength": -1}),
    ("'minimum'", {"type": "integer", "minimum": 10**30}),
    ("oneOf", {"oneOf": [{"type": "integer"}, {"type": "number"}]}),
    ("'oneOf' at #/$defs/a", {"$ref": "#/$defs/a", "$defs": {"a": {"oneOf": [FLAG, FLAG]}}}),
    ("minimum", {"type": "integer", "minimum": 5, "maximum": 1}),
    ("not a schema", {"properties": {"a": "string"}}),
]


@pytest.mark.parametrize(("cause", "schema"), REFUSED)
def test_what_cannot_be_enforced_is_refused_by_name_unless_the_tool_is_loose(cause, schema):
    with pytest.raises(RelayError) as refusal:
        check_schema(schema, param="response_format", strict=True)
    assert (refusal.value.status, refusal.value.param) == (400, "response_format")
    assert cause in refusal.value.message
    assert re.search(r" at #\S* .*\. [A-Z].+\.$", refusal.value.message), "a path, and then what to change"

    parameters = {"properties": {"kept": {"const": 7}, "loose": schema}, "required": ["kept"]}
    check_schema(parameters, param="tools", strict=False)
    job = make_job(tools=[Tool(name="f", parameters=parameters)], tool_choice="required")
    run = Run(own_format("generic"), job).write('<tool_call>\n{"name": "f", "arguments": {"kept": ')
    with pytest.raises(Barred):
        run.write("8")
    assert run.write("7}}\n</tool_call>").end().calls == [("f", {"kept": 7})]


@pytest.mark.parametrize("family", ["qwen3-coder", "gemma-4"])
@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        ({"type": "object", "additionalProperties": {"not": {}}}, {}),
        ({"properties": {"a": {"items": {"not": {}}}}, "required": ["a"]}, {"a": []}),
        ({"properties": {"a": {"type": ["string", "null"], "minLength": 2, "maxLength": 1}}}, {"a": None}),
        ({"properties": {"a": {"type": ["integer", "null"], "minimum": 2, "maximum": 1}}}, {"a": None}),
    ],
)
def test_a_part_that_allows_no_value_is_never_written(family, parameters, arguments):
    tools = [Tool(name="f", parameters=parameters | {"required": list(arguments)})]
    job = make_job(tools=tools, tool_choice="required", parallel_calls=False, reasoning_effort="none")
    assert Run(own_format(family), job).babble(0, 100, jump=True).calls == [("f", arguments)]


def test_a_pattern_that_forbids_more_than_its_format_is_kept():
    schema = {"type": "string", "format": "email", "pattern": r"^(?!.*\.\.)(?!.*@mail\.com$)[^@]+@[^@]+$"}
    parameters = {"properties": {"to": schema}, "required": ["to"]}
    job = make_job(tools=[Tool(name="f", parameters=parameters, strict=True)], tool_choice="required")
    run = Run(own_format("generic"), job).write('<tool_call>\n{"name": "f", "arguments": {"to": "a@mail.com')
    with pytest.raises(Barred):
        run.write('"')
    assert run.write('.au"}}\n</tool_call>').end().calls == [("f", {"to": "a@mail.com.au"})]


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("cause", "schema"),
    [
        (str(MAX_SCHEMA_CHARS), {"description": "x" * MAX_SCHEMA_CHARS}),
        ("limit of 64", nested(70)),
        ("loops", {"anyOf": [{"$ref": "#"}, FLAG]}),
        ("not valid JSON", {"const": float("nan")}),
        ("not valid JSON", {"const": "\ud800"}),
    ],
)
def test_limits_hold_for_every_schema(cause, schema, strict):
    with pytest.raises(RelayError, match=cause):
        check_schema(schema, param="tools", strict=strict)


ONES = {"items": {"const": 1}, "minItems": 100_000}
TEXT = {"type": "string"}


def requiring(member):
    return {"properties": {"v": member}, "required": ["v"]}


@pytest.mark.parametrize(
    ("cause", "schema"),
    [
        ("'minItems' at #", ONES),
        ("'minItems' at #", {"items": {"items": {"const": 1}, "minItems": 300}, "minItems": 300}),
        ("'minItems' at #/items/properties/v", {"items": requiring(ONES), "minItems": 1}),
        ("'minLength' at #/properties/v", requiring(TEXT | {"pattern": "^a*$", "minLength": 10**9})),
        ("'pattern' at #/properties/v", requiring(TEXT | {"pattern": "^a{300000}$"})),
        ("'minProperties' at #", {"type": "object", "minProperties": 100_000}),
    ],
)
def test_an_answer_too_long_to_finish_is_blamed_on_the_innermost_keyword(cause, schema):
    with pytest.raises(RelayError, match=f"{cause} makes .* 262144"):
        check_schema(schema, param="tools", strict=True)
    check_schema(schema, param="tools", strict=False)


@pytest.mark.parametrize("family", ["generic", "qwen3-coder", "gemma-4"])
@pytest.mark.parametrize(
    ("member", "strict"),
    [
        (ONES, False),
        (TEXT | {"pattern": "^a*$", "minLength": 10**6}, False),
        (TEXT | {"pattern": "^[a-z]{199990}$"}, True),
        ({"items": {"const": 1}, "minItems": 80_000}, True),
        ({"const": "x" * 70_000}, True),
    ],
)
def test_a_very_long_value_is_begun_token_by_token(member, strict, family):
    tools = [Tool(name="f", parameters=requiring(member), strict=strict)]
    run = Run(own_format(family), make_job(tools=tools, tool_choice="required", reasoning_effort="none"))
    assert run.babble(0, 80, jump=True).finish == "length"
    assert len(run.reader.forced()) < 10


def test_a_very_long_part_that_is_optional_can_be_left_out():
    schema = {"properties": {"a": ONES, "b": TEXT | {"pattern": "^(a|[a-z]{190000})$"}}}
    assert answer(schema, '{"b": "a"}') == '{"b": "a"}'


def test_the_users_schema_is_left_as_it_was():
    schema = TypeAdapter(PYDANTIC["discriminated union"]).json_schema()
    before = json.dumps(schema)
    check_schema(schema, param="tools", strict=True)
    assert json.dumps(schema) == before
