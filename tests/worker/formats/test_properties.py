"""What holds for any output that the masks allow, on every family."""

import json
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from tests.worker.formats.driving import NAMES, WORDS, Run, make_job, own_format, tool
from worker.formats.output.parser import Kind, Parser
from worker.formats.reply_format import delimiters_of

pytestmark = pytest.mark.slow

SHORT = {"type": "string", "maxLength": 4}
NODE = {
    "type": "object",
    "properties": {"next": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/Node"}]}},
    "required": ["next"],
}
TOOLS = [
    tool("get"),
    tool("get_text", {"a": SHORT, "b": {"type": "string"}}, ["a"]),
    tool(
        "typed",
        {
            "n": {"type": "integer", "minimum": -3, "maximum": 12},
            "flag": {"type": ["boolean", "null"]},
            "either": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "pick": {"enum": ["1", 1, "true", "a\nb", "</tool_call>", None]},
            "mixed": {"anyOf": [SHORT, {"type": "integer", "minimum": 0, "maximum": 9}]},
        },
        ["flag", "pick"],
    ),
    tool(
        "nested",
        {
            "code": {"type": "string", "pattern": "^[A-Z]\\d$"},
            "day": {"type": "string", "format": "date"},
            "tags": {"type": "array", "items": {"enum": ["x", "y", 3]}, "uniqueItems": True, "minItems": 1},
            "pair": {"type": "array", "prefixItems": [SHORT, {"type": "boolean"}], "items": False},
            "node": {"$ref": "#/$defs/Node"},
        },
        **{"$defs": {"Node": NODE}},
    ),
    tool("odd_keys", {"a:b <c>": {"type": "boolean"}, 'é"/\\': {"const": {"k": [1]}}}),
    tool("map", additionalProperties={"type": "boolean"}),
    tool(
        "either", {"a": {"const": 1}, "b": {"const": 2}}, [], anyOf=[{"required": ["a"]}, {"required": ["b"]}]
    ),
]
SCHEMAS = {declared.name: declared.parameters for declared in TOOLS}
ANSWER = {
    "type": "object",
    "properties": {"name": SHORT, "set": {"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True}},
    "required": ["name", "set"],
}
REQUESTS = {
    "plain": {"stop": ["ll", "> ", "\n\n"]},
    "none": {"tools": TOOLS, "tool_choice": "none"},
    "auto": {"tools": TOOLS, "stop": [" the"]},
    "required": {"tools": TOOLS, "tool_choice": "required", "stop": ['"', "}"]},
    "one call": {"tools": TOOLS, "tool_choice": "required", "parallel_calls": False, "reasoning_budget": 3},
    "named": {"tools": TOOLS, "tool_choice": "required", "allowed_tools": ["typed"], "parallel_calls": False},
    "schema": {"answer_schema": ANSWER, "stop": ['"'], "reasoning_budget": 5},
    "tools and schema": {"tools": TOOLS, "answer_schema": ANSWER, "parallel_calls": False},
}
LIMIT = 200


def check(reply, family, request):
    assert "\ufffd" not in reply.text + reply.reasoning
    assert reply.reasoning_tokens <= request.get("reasoning_budget", LIMIT)
    assert b"".join(bytes(entry.piece) for entry in reply.logprobs) in (b"", reply.text.encode())
    if family.thinking:
        assert family.thinking.close not in reply.reasoning
    if "answer_schema" not in request:
        for barred in [*delimiters_of(family), *request.get("stop", [])]:
            assert barred not in reply.text
    heads = [piece for piece in reply.pieces if piece.id or piece.name]
    assert [head.index for head in heads] == list(range(len(heads)))
    assert len({head.id for head in heads}) == len(heads)
    assert request.get("parallel_calls", True) or len(heads) < 2
    assert request.get("tool_choice") != "none" or not heads
    assert {head.name for head in heads} <= set(request.get("allowed_tools", SCHEMAS))
    if reply.finish == "length":
        return
    assert (reply.finish == "tool_calls") == bool(heads)
    assert heads or request.get("tool_choice") != "required"
    assert heads or reply.text.strip() or reply.deltas[-1].stop
    for name, arguments in reply.calls:
        Draft202012Validator(SCHEMAS[name]).validate(arguments)
    if "answer_schema" in request and not heads:
        Draft202012Validator(ANSWER).validate(json.loads(reply.text))


@pytest.mark.parametrize("spelled", [False, True], ids=["tokens", "spelled"])
@pytest.mark.parametrize("name", NAMES)
def test_any_reply_keeps_to_its_request(name, spelled):
    assert check_any_reply(own_format(name, spelled=spelled), range(6)) >= {"one call", "schema"}


def check_any_reply(chat_format, seeds):
    """Returns the requests of which a reply finished."""
    finished = set()
    for title, request in REQUESTS.items():
        sides = {seed % 2 for seed in seeds}
        runs = {side: Run(chat_format, make_job(**request, logprobs=(None, 0)[side])) for side in sides}
        for seed in seeds:
            reply = runs[seed % 2].fresh().babble(seed, LIMIT)
            check(reply, chat_format.family, request)
            assert not reply.text or bool(reply.logprobs) == bool(seed % 2)
            if reply.finish != "length":
                finished.add(title)
    return finished


@pytest.mark.parametrize("name", NAMES)
def test_jump_forward_says_what_the_masks_alone_would(name):
    for request in REQUESTS.values():
        run = Run(own_format(name), make_job(**request))
        jumped = run.fresh().babble(7, 80, jump=True)
        stepped = run.fresh().babble(7, 80, jump=False)
        assert jumped == stepped


@pytest.mark.parametrize("name", NAMES)
def test_a_fresh_reader_goes_on_alike_from_any_prefix(name):
    for index, request in enumerate(REQUESTS.values()):
        check_replay(Run(own_format(name, spelled=index % 2 == 1), make_job(**request)), index)


def check_replay(first, seed):
    whole = first.babble(seed, 36, jump=True)
    for size in range(len(whole.tokens)):
        run = first.fresh()
        for token in whole.tokens[:size]:
            run.accept(token)
        limit = min(size + 4, 36)
        ahead = run.babble(seed, limit, jump=True)
        assert ahead.tokens == whole.tokens[:limit]
        assert ahead.deltas[: len(ahead.tokens)] == whole.deltas[: len(ahead.tokens)]


@cache
def format_with_tools(name):
    return own_format(name).prepare(make_job(tools=TOOLS)).grammar.reply_format


def fold(reply_format, chunks):
    parser = Parser(reply_format)
    said = []
    for segment in [segment for chunk in chunks for segment in parser.feed(chunk)] + parser.finish():
        if said and said[-1][0] is segment.kind and segment.kind is not Kind.NAME:
            said[-1][1] += segment.data
        else:
            said.append([segment.kind, segment.data])
    return said


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=40)
@given(data=st.data())
def test_chunking_changes_nothing_even_where_no_mask_was_applied(name, data):
    family = own_format(name).family
    reply_format = format_with_tools(name)
    head = family.calls.open + family.calls.head.replace("@NAME@", "get_text")
    headers = [family.thinking.open] if family.thinking else []
    headers += [family.channels.answer, family.channels.start] if family.channels else []
    bits = [*delimiters_of(family), *WORDS, *headers, head, family.calls.tail, " ", "\n", "<", "["]
    output = "".join(data.draw(st.lists(st.sampled_from(bits), max_size=12))).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(output)), max_size=8)))
    whole = fold(reply_format, [output])
    assert (
        fold(reply_format, [output[a:b] for a, b in zip([0, *cuts], [*cuts, len(output)], strict=True)])
        == whole
    )
    assert fold(reply_format, [bytes([byte]) for byte in output]) == whole
    for kind, text in whole:
        assert kind is not Kind.TEXT or not reply_format.text_delimiters.search(text)
