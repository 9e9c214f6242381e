"""The fields by which other servers constrain an answer: llama-server's, vLLM's, SGLang's and Ollama's."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from api.dialects.common.request.fields import MAX_GRAMMAR_LENGTH, GrammarText
from api.dialects.common.request.unsupported import OpenFields
from api.http.body import load_json
from api.http.errors import refuse
from shared.errors import RelayError
from shared.protocol.job import Grammar, JsonObject

ANY_OBJECT: JsonObject = {"type": "object"}


class DeclaredSchema(NamedTuple):
    schema: JsonObject
    param: str
    strict: bool


@dataclass(frozen=True)
class Constraint:
    """At most one of a schema and a grammar."""

    param: str
    """The field that asked for it."""
    schema: JsonObject | None = None
    grammar: Grammar | None = None

    @property
    def schemas(self) -> list[DeclaredSchema]:
        return [] if self.schema is None else [DeclaredSchema(self.schema, self.param, strict=True)]

    @property
    def params(self) -> dict[str, str]:
        """Maps the fields that a worker blames for a constraint to the field that the client sent."""
        return {"grammar": self.param, "response_format": self.param}


def _parsed(schema: Any) -> Any:
    if not isinstance(schema, str):
        return schema
    try:
        return load_json(schema.encode(), "the schema") if schema else None
    except RelayError as error:
        raise ValueError(error.message) from None


Schema = Annotated[JsonObject | None, BeforeValidator(_parsed, json_schema_input_type=JsonObject | str)]
Choices = Annotated[list[GrammarText], Field(min_length=1, fail_fast=True)]


class StructuredOutputs(OpenFields):
    json_: Schema = Field(None, alias="json")
    json_object: bool = False
    regex: GrammarText = ""
    choice: Choices | None = None
    grammar: GrammarText = ""


class ConstraintFields(OpenFields):
    grammar: GrammarText = Field("", description="GBNF, or llguidance's Lark.")
    ebnf: GrammarText = ""
    regex: GrammarText = ""
    json_schema: Schema = None
    format: Annotated[Schema, BeforeValidator(lambda form: ANY_OBJECT if form == "json" else form)] = None
    guided_json: Schema = None
    guided_regex: GrammarText = ""
    guided_choice: Choices | None = None
    guided_grammar: GrammarText = ""
    structured_outputs: StructuredOutputs = StructuredOutputs()

    def constraint(self, own: Constraint) -> Constraint:
        """The one constraint that was asked for. `own` is from the dialect's own field, and may be empty."""
        asked = [own] if own.schema is not None else []
        asked += self._constraints()
        if len(asked) == 2 and asked[0].schema == ANY_OBJECT and asked[1].schema is not None:
            return asked[1]  # Clients send JSON mode beside a schema.
        for other in asked[1:]:
            if (other.schema, other.grammar) != (asked[0].schema, asked[0].grammar):
                raise refuse(other.param, f"cannot be combined with {asked[0].param}")
        return asked[0] if asked else own

    def _constraints(self) -> Iterator[Constraint]:
        nested, inside = self.structured_outputs, "structured_outputs."
        nested.check_extras({"structural_tag": (), "whitespace_pattern": ()}, inside)
        for param, schema in {
            inside + "json_object": ANY_OBJECT if nested.json_object else None,
            inside + "json": nested.json_,
            "json_schema": self.json_schema,
            "guided_json": self.guided_json,
            "format": self.format,
        }.items():
            if schema is not None:
                yield Constraint(param, schema=schema)
        for param, source in {
            inside + "grammar": nested.grammar,
            "grammar": self.grammar,
            "guided_grammar": self.guided_grammar,
            "ebnf": self.ebnf,
        }.items():
            if source:
                yield Constraint(param, grammar=_gbnf_or_lark(source))
        for param, source in {
            inside + "regex": nested.regex,
            "regex": self.regex,
            "guided_regex": self.guided_regex,
        }.items():
            if source:
                yield Constraint(param, grammar=Grammar(syntax="regex", source=source))
        for param, choices in {inside + "choice": nested.choice, "guided_choice": self.guided_choice}.items():
            if choices:
                yield Constraint(param, grammar=_one_of(choices, param))


def _gbnf_or_lark(source: str) -> Grammar:
    is_gbnf = "::=" in source and not source.lstrip().startswith(("%llguidance", "start:"))
    return Grammar(syntax="gbnf" if is_gbnf else "lark", source=source)


def _one_of(choices: list[str], param: str) -> Grammar:
    if sum(map(len, choices)) + len(choices) > MAX_GRAMMAR_LENGTH:
        raise refuse(param, f"must not have more than {MAX_GRAMMAR_LENGTH} characters in all")
    return Grammar(syntax="lark", source="start: CHOICE\nCHOICE: " + " | ".join(map(_literal, choices)))


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
