"""Seeded requests that are as costly as the limits allow: schemas, patterns, tool lists and histories."""

import random
from collections.abc import Callable
from typing import Any

from tests.support.chat import SCRIPTED
from tests.support.schemas import random_schema

Json = dict[str, Any]
TEXT = {"type": "string"}


def upto(rng: random.Random, most: int) -> int:
    """Every order of magnitude is as likely, and one draw in five is the limit itself."""
    return most if rng.random() < 0.2 else max(round(most ** rng.random()), 1)


def pattern(rng: random.Random) -> str:
    count = upto(rng, rng.choice([300, 19_000, 10**6]))
    atom = rng.choice(["[a-z]", ".", r"\p{L}", r"[^\W\d]", "(a|ab|b*)", "a"])
    depth = upto(rng, 80)
    return rng.choice(
        [
            f"^{atom}{{{count}}}$",
            f"^({atom}{{{count % 99 + 1}}}){{0,{count}}}$",
            f"^.*[a-m]{atom}{{{count % 300}}}!$",
            "(" * depth + atom + rng.choice([")*", "){2}", ")+"]) * depth,
            "^" + "".join(f"(?{rng.choice('=!')}.*{n}.{{{n % 9}}}x)" for n in range(depth)),
            "|".join(f"{n:x}{atom}" for n in range(min(count, 20_000))),
            f"^({atom}|{atom}|{atom}{atom})+\\d$",
            "".join(rng.choices("ab()[]{}|*+?^$\\.-,19", k=depth)),
        ]
    )


def leaf(rng: random.Random) -> Json:
    count = upto(rng, 10**6)
    makers: list[Callable[[], Json]] = [
        lambda: TEXT | {"pattern": pattern(rng)},
        lambda: TEXT | {"not": {"pattern": pattern(rng)}},
        lambda: TEXT | {"format": rng.choice(["uri", "email", "date-time"]), "maxLength": 20 + count},
        lambda: {"type": "number", "multipleOf": count / 1000, "minimum": 1 / count, "maximum": count**2.5},
        lambda: {"type": "integer", "not": {"enum": list(range(0, count % 9000, 3))}},
        lambda: {"enum": [f"v{n}" for n in range(count % 20_000)]},
        lambda: {"items": rng.choice([{"const": 1}, TEXT]), rng.choice(["minItems", "maxItems"]): count},
        lambda: {"patternProperties": {pattern(rng): TEXT for _ in range(upto(rng, 8))}},
        lambda: random_schema(rng.random()),
    ]
    return rng.choice(makers)()


def schema(rng: random.Random) -> Json:
    width, depth = upto(rng, 1500), upto(rng, 70)
    names = [f"p{n}" for n in range(width)]
    flat = {"properties": dict.fromkeys(names, TEXT)}
    keyword = rng.choice(["allOf", "anyOf", "oneOf", "prefixItems"])
    doubling = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(depth)}
    makers: list[Callable[[], Json]] = [
        lambda: {"properties": {name: leaf(rng) for name in names[: upto(rng, 45)]}},
        lambda: {"properties": {"v": leaf(rng)}, "required": ["v"]},
        lambda: {keyword: [leaf(rng) for _ in range(upto(rng, 30))]},
        lambda: flat | {keyword: [{"required": rng.choices(names, k=3)} for _ in names]},
        lambda: flat | {"dependentRequired": {name: rng.choices(names, k=2) for name in names}},
        lambda: flat | {"minProperties": upto(rng, width), "maxProperties": width},
        lambda: {"$ref": "#/$defs/d0", "$defs": doubling | {f"d{depth}": leaf(rng)}},
        lambda: {keyword: [{"items": {"$ref": "#"}, "maxItems": n + 1} for n in range(width)]},
        lambda: random_schema(rng.random()),
    ]
    return rng.choice(makers)()


def tool_schemas(rng: random.Random) -> list[Json]:
    count, start = upto(rng, 512), rng.randrange(20, 10**5)
    if rng.random() < 0.5:
        return [{"properties": {"v": leaf(rng)}} if n % 3 else schema(rng) for n in range(min(count, 8))]
    uri = TEXT | {"format": rng.choice(["uri", "none"])}
    return [
        {"properties": {f"p{n}": uri | {"maxLength": start + 30 * tool + n} for n in range(30)}}
        for tool in range(count)
    ]


def history(rng: random.Random) -> list[Json]:
    turns, size = upto(rng, 10_000), upto(rng, 15_000_000)
    unit = rng.choice(["a", "word ", "<|im_end|>", "a" * 999 + "😀", '{"a":[1]},'])
    text = unit * max(size // turns // (len(unit.encode()) + unit.count('"')), 1)
    return [{"role": "assistant" if n % 2 else "user", "content": text} for n in range(turns)]


def request(rng: random.Random) -> tuple[str, Json]:
    """A path and its body."""
    kind = rng.choice(["format", "format", "tools", "tools", "history", "values", "grammar"])
    messages = history(rng) if kind == "history" else [{"role": "user", "content": "Hi"}]
    schemas = tool_schemas(rng) if kind == "tools" else []
    tools = [{"name": f"t{n}", "strict": rng.random() < 0.3} for n in range(len(schemas))]
    body: Json = {"model": SCRIPTED, "stream": rng.random() < 0.5}
    if kind == "values":
        body["padding"] = [rng.choice([{}, {"a": []}, 1.5])] * upto(rng, 300_000)
    path = rng.choice(["/v1/chat/completions", "/v1/messages", "/v1/responses"])
    if kind in ("format", "grammar") or path == "/v1/chat/completions":
        functions = [tool | {"parameters": each} for tool, each in zip(tools, schemas, strict=True)]
        body |= {"messages": messages, "max_tokens": 64, "seed": 1}
        body["tools"] = [{"type": "function", "function": function} for function in functions]
        if kind == "format":
            body["json_schema"] = schema(rng)
        if kind == "grammar":
            body["regex"] = pattern(rng).strip("^$")
        return "/v1/chat/completions", body
    if path == "/v1/messages":
        declared = [tool | {"input_schema": each} for tool, each in zip(tools, schemas, strict=True)]
        return path, body | {"messages": messages, "max_tokens": 64, "tools": declared}
    declared = [t | {"type": "function", "parameters": each} for t, each in zip(tools, schemas, strict=True)]
    return path, body | {"input": messages, "max_output_tokens": 64, "tools": declared}
