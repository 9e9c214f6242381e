"""Random schemas, and random walks through a schema's grammar."""

import json
import random

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from tests.worker.formats.driving import Run, make_job, own_format

NAMES = ["a", "b", "c", "ab"]
VALUES = [None, True, False, 0, 1, 2, 1.5, -3, "", "a", "b", "ab", "x1", [], [1], {}, {"a": 1}]
PATTERNS = ["^a", "b$", "^[a-c]+$", r"\d", "^(a|bc)*$", "^.{2}$", "^(?!a)", "a.b"]
TYPES = ["string", "number", "integer", "boolean", "null", "object", "array"]
DRAFTS = [None, *(f"http://json-schema.org/draft-0{n}/schema#" for n in (6, 7))]


def random_schema(seed):
    """Few names and values, so that subschemas often overlap and contradict each other."""
    rng = random.Random(seed)
    schema = _subschema(rng, 3, refers=True) | {"$defs": {"d": _subschema(rng, 2, refers=False)}}
    draft = rng.choice(DRAFTS + [None] * 3)
    return schema | {"$schema": draft} if draft else schema


def _subschema(rng, depth, *, refers):
    def part():
        return _subschema(rng, depth - 1, refers=refers)

    def member():
        return rng.choice([{"$ref": "#"}, True, False]) if rng.random() < 0.12 else part()

    def some(items, most=2):
        return rng.sample(items, rng.randint(1, most))

    def count(*keywords):
        return {rng.choice(keywords): rng.randint(0, 3)}

    plain = [
        lambda: {"type": some(TYPES)},
        lambda: {"type": rng.choice(TYPES)},
        lambda: {"enum": some(VALUES, 4)},
        lambda: {"const": rng.choice(VALUES)},
        lambda: {"required": some(NAMES)},
        lambda: {"pattern": rng.choice(PATTERNS)},
        lambda: count("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
        lambda: count("minLength", "maxLength", "minItems", "maxItems", "maxProperties"),
        lambda: rng.choice([{"multipleOf": 2}, {"multipleOf": 3}, {"minProperties": 1}]),
        lambda: {rng.choice(["dependencies", "dependentRequired"]): {rng.choice(NAMES): some(NAMES)}},
        lambda: {"$ref": "#/$defs/d"} if refers else {},
    ]
    nested = [
        *[lambda: {"properties": {name: member() for name in some(NAMES, 3)}}] * 3,
        *[lambda: {rng.choice(["oneOf", "oneOf", "anyOf", "allOf"]): [part() for _ in some(NAMES, 3)]}] * 3,
        lambda: {"not": part()},
        lambda: {"if": part()} | {key: part() for key in some(["then", "else"])},
        lambda: {"dependentSchemas": {rng.choice(NAMES): part()}},
        lambda: {"patternProperties": {pattern: member() for pattern in some(PATTERNS[:6])}},
        lambda: {rng.choice(["additionalProperties", "unevaluatedProperties"]): rng.choice([False, part()])},
        lambda: {rng.choice(["items", "unevaluatedItems", "propertyNames"]): member()},
        lambda: {"prefixItems": [member() for _ in some(NAMES)]},
        lambda: {"contains": part()} | (count("minContains", "maxContains") if rng.random() < 0.4 else {}),
    ]
    makers = some(plain) if not depth else some(nested) + rng.sample(plain, rng.randint(0, 1))
    if depth and rng.random() < 0.3:
        makers = some(plain)
    return {key: value for make in makers for key, value in make().items()}


def walks(schema, count, limit):
    """The values that a model which writes at random finishes, in `count` tries of `limit` tokens."""
    run = Run(own_format("generic"), make_job(answer_schema=schema))
    replies = [run.fresh().babble(seed, limit, jump=True) for seed in range(count)]
    return [json.loads(reply.text) for reply in replies if reply.finish == "stop"]


def validator_of(schema):
    """An independent judge, which reads the user's schema in its own draft."""
    return validator_for(schema, default=Draft202012Validator)(schema)
