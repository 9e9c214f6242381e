import json
import re
from pathlib import Path

import pytest
from pydantic import ValidationError

from api.dialects.chat.request import ChatRequest
from api.dialects.common.request.unsupported import UNSUPPORTED
from api.http.body import MAX_BODY_BYTES
from tests.support.chat import PATH, as_format, as_tool, ask, whole

IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
CALL = {"function": {"name": "f"}}
REFUSALS = [
    ("model", {"model": 5}),
    ("messages", {"messages": []}),
    ("messages", {"messages": [{"role": "user", "content": ""}] * 10_001}),
    ("messages[0]", {"messages": ["hello"]}),
    ("messages[0]", {"messages": [{"role": "user"}]}),
    ("messages[0].role", {"messages": [{"role": "wizard", "content": ""}]}),
    ("messages[0].content", {"messages": [{"role": "user", "content": 5}]}),
    ("messages[0].content[0]", {"messages": [{"role": "user", "content": [{"type": "text"}]}]}),
    ("messages[0].content[0].type", {"messages": [{"role": "user", "content": [IMAGE]}]}),
    ("messages[0].tool_calls", {"messages": [{"role": "assistant", "tool_calls": [CALL] * 513}]}),
    ("temperature", {"temperature": 3}),
    ("temperature", {"temperature": "hot"}),
    ("stream", {"stream": "yes"}),
    ("n", {"n": 129}),
    ("n", {"n": 1.5}),
    ("seed", {"seed": 2**70}),
    ("max_tokens", {"max_tokens": 0}),
    ("min_tokens", {"min_tokens": 5, "max_tokens": 4}),
    ("top_logprobs", {"top_logprobs": 2}),
    ("stop", {"stop": ["x"] * 65}),
    ("stop[0]", {"stop": "x" * 1025}),
    ("logit_bias", {"logit_bias": {"word": 1}}),
    ("logit_bias", {"logit_bias": {"-1": 1}}),
    ("logit_bias", {"logit_bias": {"999999": 1}}),
    ("response_format.type", {"response_format": {"type": "sonnet"}}),
    ("response_format", {"response_format": {"type": "json_schema"}}),
    ("response_format", {"response_format": as_format({"type": "string", "pattern": "("})}),
    ("response_format", {"response_format": as_format({"$ref": "#/nowhere"})}),
    ("tools", {"tools": [as_tool({}, f"t{n}") for n in range(513)]}),
    ("tools", {"tools": [as_tool({}), as_tool({})]}),
    ("tools[0].type", {"tools": [{"type": "web_search"}]}),
    ("tools[0].function.name", {"tools": [as_tool({}, 'a"b')]}),
    ("tools[0].function.parameters", {"tools": [as_tool({"type": "nonsense"}, strict=True)]}),
    ("tool_choice", {"tool_choice": "required"}),
    ("tool_choice", {"tools": [as_tool({})], "tool_choice": as_tool(None, "other")}),
    ("tool_choice.type", {"tool_choice": "always"}),
    ("tool_choice", {"tool_choice": {"type": "function"}}),
    ("continue_final_message", {"continue_final_message": True}),
    ("modalities", {"modalities": ["text", "audio"]}),
    ("guided_regex", {"regex": "b+", "guided_regex": "a+"}),
    ("grammar", {"response_format": {"type": "json_object"}, "grammar": 'root ::= "a"'}),
    ("guided_json", {"guided_json": "{"}),
    ("guided_json", {"guided_json": {"$ref": "#/nowhere"}}),
    ("format", {"format": "yaml"}),
    ("structured_outputs.structural_tag", {"structured_outputs": {"structural_tag": "{}"}}),
    ("lora", {"lora": [{"id": 0, "scale": 1}]}),
    ("mirostat_mode", {"mirostat_mode": 2}),
    ("samplers", {"samplers": ["top_k", "dry"], "dry_multiplier": 1}),
    ("samplers", {"samplers": ["infill"]}),
    ("prompt_cache_retention", {"prompt_cache_retention": "for ever"}),
]


async def test_a_refusal_names_its_field_and_the_worker_lives_on(client):
    for param, fields in REFUSALS:
        reply = await whole(client, ask(**fields))
        assert (reply.status, reply.error and reply.error["param"]) == (400, param), reply
        assert reply.error["type"] == "invalid_request_error"
    assert (await whole(client, ask("say fine"))).text == "fine"


async def test_nulls_hints_and_unknown_fields_are_accepted(client):
    nulls = {
        name: None for name in [*ChatRequest.model_fields, *UNSUPPORTED] if name not in ("model", "messages")
    }
    hints = {"user": "u", "metadata": {"a": "b"}, "service_tier": "auto", "future": [1], "mirostat": 0}
    assert (await whole(client, ask("say fine", **nulls | hints | {"n": 1.0}))).text == "fine"


def raw(field):
    return json.dumps(ask("say fine")).encode()[:-1] + b", " + field + b"}"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b"{", "not valid JSON"),
        (b"[]", "JSON object"),
        (raw(b'"user": "\xff"'), "UTF-8"),
        (raw(b'"user": "\\ud83"'), "not valid JSON"),
        (raw(b'"temperature": NaN'), "not valid JSON"),
        (raw(b'"x": 1e999'), "too large"),
        (raw(b'"x": ' + b"[" * 101 + b"]" * 101), "100 levels"),
        (raw(b'"x": ' + b"[" * 100_000), "100 levels"),
        (raw(b'"x": [' + b"0," * 300_000 + b"0]"), "JSON values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_body_that_cannot_be_read(client, body, cause):
    response = await client.post(PATH, content=body)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


async def test_what_looks_like_json_inside_a_string_does_not_count_as_values(client):
    assert (await whole(client, ask("say fine", user='\\", [{' * 300_000))).text == "fine"


def test_only_the_first_of_many_bad_parts_is_worded():
    with pytest.raises(ValidationError) as caught:
        ChatRequest.model_validate(ask([1] * 1000))
    assert caught.value.error_count() == 1


async def test_a_bom_and_curls_content_type_are_read_as_usual(client):
    headers = {"content-type": "application/x-www-form-urlencoded"}
    response = await client.post(PATH, content=b"\xef\xbb\xbf" + raw(b'"n": 1'), headers=headers)
    assert response.json()["choices"][0]["message"]["content"] == "fine"


@pytest.mark.parametrize("chunked", [False, True])
async def test_a_body_over_the_limit(client, chunked):
    body = b" " * (MAX_BODY_BYTES + 1)

    async def chunks():
        yield body

    response = await client.post(PATH, content=chunks() if chunked else body)
    assert (response.status_code, response.json()["error"]["code"]) == (413, "body_too_large")


async def test_wrong_routes_and_methods_have_the_error_shape(client):
    assert (await client.post("/api/chat/completions")).json()["error"]["code"] == "unknown_url"
    response = await client.get(PATH)
    assert (response.status_code, response.headers["allow"]) == (405, "POST")
    assert response.json()["error"]["type"] == "invalid_request_error"


def test_the_docs_list_every_field():
    listed = set(re.findall(r"`(\w+)`", (Path(__file__).parents[3] / "docs/chat.md").read_text()))
    assert {*ChatRequest.model_fields, *UNSUPPORTED} - listed == set()
