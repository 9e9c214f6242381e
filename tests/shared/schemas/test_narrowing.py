"""Narrowing must keep the answers that people want, and never let an invalid one through."""

import json

import jsonschema_rs
import pytest

from shared.errors import RelayError
from shared.schemas import check_schema, formats
from tests.support.schemas import random_schema, validator_of, walks
from tests.worker.formats.driving import Barred, Run, make_job, own_format

TEXT, NUMBER, FLAG = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
ABC = {"type": "object", "properties": {"a": FLAG, "b": FLAG, "c": FLAG}}
A, B, C = {"a": True}, {"b": True}, {"c": True}
DRAFT_4, DRAFT_7 = ({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (4, 7))
DRAFT_2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}


def tagged(kind):
    return {"properties": {"kind": {"const": kind}}}


# A schema, values that can be written, and values that cannot.
CASES = {
    "oneOf by required keys": (
        ABC | {"oneOf": [{"required": ["a"]}, {"required": ["b", "c"]}]},
        [A, A | B, A | C, B | C],
        [{}, B, A | B | C],
    ),
    "oneOf of open objects": (
        {"oneOf": [{"properties": {key: FLAG}, "required": [key]} for key in "ab"]},
        [A, B],
        [A | B],
    ),
    "oneOf of ranges": ({"type": "integer", "oneOf": [{"maximum": 5}, {"minimum": 3}]}, [2, 6], [3, 5]),
    "oneOf of steps": (
        {"type": "integer", "minimum": 0, "maximum": 20, "oneOf": [{"multipleOf": 3}, {"multipleOf": 5}]},
        [9, 10],
        [15, 7],
    ),
    "oneOf of patterns": (
        TEXT | {"oneOf": [{"pattern": "^a"}, {"pattern": "z$"}]},
        ["ab", "東z", "a\tb"],
        ["az", "b"],
    ),
    "oneOf of a word and any text": ({"oneOf": [{"const": "auto"}, TEXT]}, ["aut", "autos", "é\n"], ["auto"]),
    "oneOf of a decimal and any text": (
        {"oneOf": [{"anyOf": [NUMBER, TEXT | {"pattern": r"^(?!^[.]*$)\d*\.?\d*$"}]}, TEXT, FLAG]},
        [1.5, True],
        ["1.5"],
    ),
    "oneOf with a never that the draft ignores": (
        DRAFT_7 | {"oneOf": [{"$ref": "#/definitions/t", "not": {}}, TEXT, FLAG], "definitions": {"t": TEXT}},
        [True],
        ["a"],
    ),
    "oneOf of arrays": ({"oneOf": [{"items": TEXT}, {"items": NUMBER}]}, [["a"], [1, 2]], [[], ["a", 1]]),
    "dependencies": (DRAFT_7 | ABC | {"dependencies": {"a": ["b"]}}, [{}, B, A | B], [A, A | C]),
    "dependentSchemas": (
        ABC | {"dependentSchemas": {"a": {"properties": {"b": {"const": False}}}}},
        [B, A, A | {"b": False}],
        [A | B],
    ),
    "not both": (ABC | {"not": {"required": ["a", "b"]}}, [A | C, B | C, {}], [A | B]),
    "not a value": ({"type": "integer", "not": {"enum": [0, 2]}}, [-1, 1, 3], [0, 2]),
    "not a type": ({"not": {"type": ["string", "null"]}}, [1, [], True], ["a", None]),
    "if and else": (
        ABC | {"if": {"required": ["a"]}, "then": {"required": ["b"]}, "else": {"required": ["c"]}},
        [A | B, C],
        [A | C, B],
    ),
    "a chain of ifs": (
        {
            "properties": {"kind": {"enum": list(range(40))}},
            "required": ["kind"],
            "allOf": [{"if": tagged(n), "then": {"required": [f"k{n}"]}} for n in range(36)],
        },
        [{"kind": n, f"k{n}": 1} for n in range(36)] + [{"kind": 38}],
        [{"kind": 3}, {"kind": 3, "k4": 1}],
    ),
    "contains": ({"items": NUMBER, "contains": {"minimum": 5}}, [[5], [6, 1]], [[], [1]]),
    "at least one key": (ABC | {"minProperties": 1}, [A, B, C, A | C], [{}]),
    "at most one key": (ABC | {"maxProperties": 1}, [{}, A, B, C], [A | B]),
    "patterns that overlap": (
        {"type": "object", "patternProperties": {"^a": {"type": "integer"}, "b$": {"enum": [1, "x"]}}},
        [{"ax": 2}, {"xb": "x"}, {"ab": 1}],
        [{"ab": 2}, {"ab": "x"}],
    ),
    "names beside properties": (
        ABC | {"additionalProperties": NUMBER, "propertyNames": {"pattern": "^[ax]"}},
        [A | {"xy": 1}],
        [B, {"y": 1}],
    ),
    "unevaluatedProperties": (
        {"allOf": [ABC], "unevaluatedProperties": NUMBER},
        [A | {"x": 1}],
        [{"x": True}, {"a": 1}],
    ),
    "dependencies that evaluate nothing": (
        ABC | {"dependencies": {"a": {"properties": {"x": FLAG}}}, "unevaluatedProperties": False},
        [A],
        [A | {"x": True}],
    ),
    "dependentSchemas that evaluate": (
        ABC | {"dependentSchemas": {"a": {"properties": {"x": FLAG}}}, "unevaluatedProperties": False},
        [A | {"x": True}],
        [{"x": True}],
    ),
    "an enum that evaluates nothing": (
        {"enum": [A, {}, [1], []], "unevaluatedProperties": False, "unevaluatedItems": False},
        [{}, []],
        [A, [1]],
    ),
    "prefixItems that evaluate nothing": (
        DRAFT_2019 | {"type": "array", "prefixItems": [FLAG], "unevaluatedItems": {"const": True}},
        [[True]],
        [[False]],
    ),
    "lookaheads": (TEXT | {"pattern": r"^(?!ab)(?=.*\d)\w{3}$"}, ["a1b", "1ab"], ["ab1", "xyz"]),
    "an unknown format": (TEXT | {"format": "sonnet"}, ["any text"], [1]),
    "ids and anchors": (
        {
            "$id": "https://example.com/root.json",
            "prefixItems": [{"$ref": "flag.json"}, {"$ref": "#text"}, {"$ref": "root.json#/$defs/t"}],
            "$defs": {"f": FLAG | {"$id": "flag.json"}, "t": TEXT | {"$anchor": "text"}},
        },
        [[True, "a", "b"]],
        [["a"], [True, 1], [True, "a", 1]],
    ),
    "recursion through allOf": (
        {"allOf": [ABC, {"properties": {"next": {"allOf": [{"$ref": "#"}, {"required": ["a"]}]}}}]},
        [{"next": A | {"next": A}}],
        [{"next": B}],
    ),
}


def can_write(run, value):
    text = json.dumps(value, ensure_ascii=False)
    try:
        return run.fresh().write(text).end().text == text
    except Barred:
        return False


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if "chain" in name else name for name in CASES]
)
def test_the_valid_answers_that_matter_stay_possible(name):
    schema, good, bad = CASES[name]
    run, validator = Run(own_format("generic"), make_job(answer_schema=schema)), validator_of(schema)
    for value in good + bad:
        assert can_write(run, value) == validator.is_valid(value) == (value in good), value


def test_a_pattern_is_read_as_javascript_reads_it():
    run = Run(own_format("generic"), make_job(answer_schema=TEXT | {"pattern": r"^\<[[\w-.]{x}[^]\/$"}))
    assert [can_write(run, text) for text in ("<[{x}\n/", "<-{x}é/", "<!{x}a/")] == [True, True, False]


@pytest.mark.parametrize(
    "options",
    [
        [{"prefixItems": [TEXT]}, {"prefixItems": [FLAG]}],
        [{"exclusiveMinimum": 1}, {"exclusiveMaximum": 1}],
    ],
)
def test_a_keyword_that_the_draft_ignores_does_not_tell_branches_apart(options):
    schema = {"oneOf": options}
    check_schema(schema, param="p", strict=True)
    with pytest.raises(RelayError, match="oneOf"):
        check_schema(schema | DRAFT_4, param="p", strict=True)


ANY_OBJECT = {"$ref": "#/definitions/object"}


@pytest.mark.parametrize(
    ("draft", "option"),
    [
        (DRAFT_4, tagged),
        (DRAFT_4, lambda kind: {"const": {"kind": kind}}),
        (DRAFT_7, lambda kind: ANY_OBJECT | tagged(kind)),
        (DRAFT_7, lambda kind: {"properties": {"kind": {"$ref": "#/definitions/text", "enum": [kind]}}}),
    ],
)
def test_tags_that_the_draft_ignores_count_if_no_answer_is_possible_otherwise(draft, option):
    definitions = {"definitions": {"object": {"type": "object"}, "text": TEXT}}
    schema = draft | definitions | {"oneOf": [option("a"), option("b")]}
    run = Run(own_format("generic"), make_job(answer_schema=schema))
    assert [can_write(run, {"kind": kind}) for kind in "abc"] == [True, True, False]


def test_tags_that_the_draft_ignores_do_not_count_while_a_valid_answer_is_possible():
    schema = DRAFT_4 | {"oneOf": [tagged("a") | {"type": "object"}, tagged("b") | {"type": "object"}, FLAG]}
    run = Run(own_format("generic"), make_job(answer_schema=schema))
    assert [can_write(run, value) for value in (True, {"kind": "a"})] == [True, False]


@pytest.mark.slow
def test_independent_conditions_do_not_multiply_and_each_can_still_be_met():
    pairs = {f"a{n}": [f"b{n}"] for n in range(24)}
    names = [name for first, (second,) in pairs.items() for name in (first, second)]
    schema = {"properties": dict.fromkeys(names, FLAG), "dependentRequired": pairs}
    run = Run(own_format("generic"), make_job(answer_schema=schema))
    assert can_write(run, {})
    for first, (second,) in pairs.items():
        assert can_write(run, {first: True, second: True})
        assert not can_write(run, {first: True})


@pytest.mark.parametrize("name", formats.PATTERNS)
def test_a_formats_pattern_gives_only_values_of_that_format(name):
    validator = jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True)
    values = walks(TEXT | {"pattern": formats.PATTERNS[name], "maxLength": 45}, 3, 100)
    assert values
    assert [value for value in values if not validator.is_valid(value)] == []


def accepted(schemas):
    for schema in schemas:
        try:
            check_schema(schema, param="p", strict=True)
        except RelayError:
            continue
        yield schema


def count_valid_walks(schemas, count, limit):
    values = [(schema, value) for schema in schemas for value in walks(schema, count, limit)]
    for schema, value in values:
        validator_of(schema).validate(value)
    return len(values)


@pytest.mark.slow
def test_random_schemas_give_only_valid_values():
    schemas = list(accepted(map(random_schema, range(150))))
    assert len(schemas) > 110
    assert count_valid_walks(schemas, 3, 60) > 2 * len(schemas)


def test_real_schemas_are_accepted_and_give_only_valid_values(reference):
    lines = (reference / "schemas" / "sample.jsonl").read_text().splitlines()
    schemas = list(accepted(json.loads(line)["schema"] for line in lines))
    assert len(schemas) >= 0.98 * len(lines)
    assert count_valid_walks(schemas, 1, 300) > len(schemas) / 2


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        ({"allOf": [TEXT, NUMBER]}, "'required' at # names 'a', but #/properties/a allows no value"),
        (NUMBER | {"exclusiveMinimum": 3, "maximum": 3}, "'exclusiveMinimum' at #/properties/a"),
    ],
)
def test_a_listed_property_without_a_value_is_blamed_itself(member, cause):
    with pytest.raises(RelayError, match=cause):
        check_schema(
            {"type": "object", "properties": {"a": member}, "required": ["a"]}, param="p", strict=True
        )
