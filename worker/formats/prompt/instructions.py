"""What we tell a model where its template does not: its tools, earlier calls, and the schema to fill."""

import json
from typing import Any

from shared.protocol.job import Grammar, JsonObject
from shared.schemas.keywords import type_of
from worker.formats.families import (
    ID,
    INDEX,
    NAME,
    Arguments,
    Calls,
    Elements,
    Family,
    Keywords,
    Quotes,
    Tags,
)

_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMA_PARTS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


def dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def describe_tools(family: Family, tools: list[JsonObject]) -> str:
    if family.tools_prompt == "smollm2":
        example = write_calls(family.calls, [("func_name", {"argument": "value"})])
        return (
            "You are an expert in composing functions. You get a question and some functions that you "
            "may call to answer it.\n\n"
            f"You have access to the following tools:\n<tools>{dump(tools)}</tools>\n\n"
            "When a tool can answer the question, your output MUST be a call in this format, "
            f"with NO other text:\n{example}\n"
            "When the user only greets you or chats, reply in a friendly sentence instead."
        )
    listing = "\n".join(dump(tool["function"]) for tool in tools)
    example = write_calls(family.calls, [("tool_name", {"parameter": "value"})])
    return (
        f"You can call these tools:\n{listing}\n\n"
        f"To call one, write exactly this form and end your turn:\n{example}\n"
        "Its result will come back to you. When you need no tool, answer in plain text."
    )


def describe_more_tools(tools: list[JsonObject]) -> str:
    listing = "\n".join(dump(tool["function"]) for tool in tools)
    return f"From now on you can also call these tools, in the same way as the others:\n{listing}"


def describe_input(grammar: Grammar) -> str:
    kind = {"lark": "Lark grammar", "gbnf": "GBNF grammar", "regex": "regular expression"}[grammar.syntax]
    return f"The text of `input` must match this {kind}:\n{grammar.source}"


def describe_answer(schema: JsonObject, *, beside_tools: bool) -> str:
    lead = "When you call no tool, answer" if beside_tools else "Answer"
    if schema in ({}, {"type": "object"}):
        return f"{lead} with one JSON object."
    return f"{lead} in JSON that fits this schema:\n{dump(brief(schema))}"


def brief(schema: Any, name: str = "") -> Any:
    """The schema for the prompt, without redundant keywords and those that the grammar implies."""
    if isinstance(schema, list):
        return [brief(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    short: JsonObject = {}
    for key, value in schema.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            short[key] = {part_name: brief(part, part_name) for part_name, part in value.items()}
        elif not _is_noise(schema, key, name):
            short[key] = brief(value) if key in _SCHEMA_PARTS else value
    return short


def _is_noise(schema: JsonObject, key: str, name: str) -> bool:
    value, properties = schema[key], schema.get("properties")
    match key:
        case "title":
            return str(value).lower().replace(" ", "_") == name.lower()
        case "type":
            return "enum" in schema or "const" in schema
        case "required":
            return isinstance(properties, dict) and value == list(properties)
        case "additionalProperties":
            return value is False
    return key in ("$schema", "$id", "x-guidance")


def write_calls(syntax: Calls, calls: list[tuple[str, JsonObject]]) -> str:
    def fill(text: str, name: str, index: int) -> str:
        return text.replace(ID, f"call{index:05}").replace(INDEX, str(index)).replace(NAME, name)

    written = [
        fill(syntax.head, name, index)
        + _write_arguments(syntax.arguments, given)
        + fill(syntax.tail, name, index)
        for index, (name, given) in enumerate(calls, syntax.first_index)
    ]
    return syntax.open + ("\n" if syntax.between is None else syntax.between).join(written) + syntax.close


def write_results(family: Family, results: list[tuple[str, str]]) -> str:
    """Tools' names and results, as the text of a user's turn."""
    if family.tools_prompt == "smollm2":
        # SmolLM2 was not trained on tool results, and copies any tags around them instead of answering.
        lines = [f"{name} returned: {content}" for name, content in results]
        return "\n".join([*lines, "Use this to answer me in plain text."])
    return "\n".join(
        f"Result of {name}:\n<tool_response>\n{text}\n</tool_response>" for name, text in results
    )


def _write_arguments(syntax: Arguments, arguments: JsonObject) -> str:
    match syntax:
        case Tags():
            return (
                syntax.separator.join(_write_tag(syntax, key, value) for key, value in arguments.items())
                or syntax.empty
            )
        case Elements():
            return _write_elements(syntax, arguments)
        case Quotes(quote):
            return write_quoted(quote, arguments)
        case Keywords(quote):
            pairs = [f"{key}={write_python(value, quote)}" for key, value in arguments.items()]
            return f"({', '.join(pairs)})"
    return dump(arguments)


def _write_tag(syntax: Tags, key: str, value: Any) -> str:
    if not isinstance(value, str) or syntax.json_strings:
        text = dump(value)
    elif syntax.wrap and set(value) & set("<&\n"):
        text = syntax.wrap[0] + value + syntax.wrap[1]
    else:
        text = value
    key_close = dict(syntax.typed).get(type_of(value), syntax.key_close)
    return syntax.key_open + key + key_close + text + syntax.value_close


def _write_elements(syntax: Elements, value: Any) -> str:
    if not isinstance(value, dict | list):
        return value if isinstance(value, str) else dump(value)
    pairs = value.items() if isinstance(value, dict) else [(syntax.item, item) for item in value]
    return "".join(
        f"{syntax.open}{key}>{_write_elements(syntax, item)}{syntax.close}{key}>" for key, item in pairs
    )


def write_python(value: Any, quote: str = "'") -> str:
    """A scalar as Python spells it, with JSON's escapes. Lists and dicts stay JSON."""
    if isinstance(value, str) and quote == "'":
        return "'" + dump(value)[1:-1].replace('\\"', '"').replace("'", "\\'") + "'"
    return str(value) if isinstance(value, bool | None) else dump(value)


def write_quoted(quote: str, value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{write_quoted(quote, item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(write_quoted(quote, item) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else dump(value)
