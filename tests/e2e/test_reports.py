"""Each request in the reference folder's reports/cases.jsonl gets what is due, on real models."""

import json
from functools import partial

import httpx
import pytest

from benchmarks.stand_ins import Size, write_stand_in
from tests.support.needs import EMBEDDING_MODEL, MODEL
from tests.support.processes import ForkingCluster

# `verify` would load every root certificate for each request.
send = partial(httpx.request, timeout=120, verify=False)


def arguments(reply):
    return json.loads(reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"])


def content(reply):
    return reply["choices"][0]["message"]["content"]


def fields(item, *names):
    return tuple(item[name] for name in names)


def is_answered(reply):
    return (reply["output"] if "output" in reply else reply.get("content") or content(reply)) != []


def lists_the_model(reply):
    return [model["id"] for model in reply["data"]] == [MODEL]


def is_mostly_cached(reply):
    usage = reply["usage"]
    if "prompt_tokens" in usage:
        return usage["prompt_tokens_details"]["cached_tokens"] >= 0.7 * usage["prompt_tokens"]
    return usage["cache_read_input_tokens"] >= 0.7 * (
        usage["cache_read_input_tokens"] + usage["input_tokens"]
    )


RIGHT = {
    "model_alias": lambda reply: reply["model"] == MODEL and is_answered(reply),
    "responses_hosted_tool_listed": is_answered,
    "responses_namespace_tool": lambda reply: (
        fields(reply["output"][-1], "type", "namespace", "name")
        == ("function_call", "mcp__pantry", "count_jars")
    ),
    "responses_custom_tool": lambda reply: (
        fields(reply["output"][-1], "type", "name") == ("custom_tool_call", "steer")
        and reply["output"][-1]["input"] in ("GO north", "GO south")
    ),
    "responses_custom_tool_history": is_answered,
    "responses_image_in_tool_output": is_answered,
    "messages_media_in_tool_result": is_answered,
    "messages_textual_blocks": is_answered,
    "messages_tool_reference": lambda reply: (
        fields(reply["content"][-1], "type", "name") == ("tool_use", "ring_gong")
    ),
    "messages_billing_line_breaks_cache": is_mostly_cached,
    "late_system_message_breaks_cache": is_mostly_cached,
    "hybrid_model_reprocesses_prompt": is_mostly_cached,
    "lone_surrogate_in_history": is_answered,
    "path_without_v1": content,
    "path_double_slash": lists_the_model,
    "models_trailing_slash": lists_the_model,
    "max_tokens_minus_one": lambda reply: reply["choices"][0]["finish_reason"] == "stop",
    "n_predict_ignored": lambda reply: reply["usage"]["completion_tokens"] == 3,
    "llama_server_constraint_fields": lambda reply: json.loads(content(reply))["bird"] in ("robin", "owl"),
    "vllm_constraint_fields": lambda reply: content(reply) in ("billing", "repair"),
    "llama_server_samplers": content,
    "embeddings_truncation_on_request": lambda reply: (
        [len(item["embedding"]) for item in reply["data"]] == [384] * 2
    ),
    "open_object_forced_empty": lambda reply: arguments(reply) == {"job": "bake", "settings": {"heat": 180}},
    "argument_order_drops_optional": lambda reply: (
        arguments(reply) == {"hall": "east", "count": 5, "skip": 40}
    ),
}
IGNORED = {
    "responses_hosted_tool_listed": "web_search",
    "responses_image_in_tool_output": "input_image",
    "messages_media_in_tool_result": "image",
    "lone_surrogate_in_history": "lone_surrogate",
}


@pytest.fixture(scope="module")
def cases(reference):
    return [json.loads(line) for line in (reference / "reports/cases.jsonl").read_text().splitlines()]


def test_every_kind_has_its_check(cases):
    assert {case["kind"] for case in cases} == RIGHT.keys()


@pytest.mark.parametrize("kind", RIGHT)
def test_a_reported_request_gets_what_is_due(kind, cases, server, reference, model_path, donor, tmp_path):
    for case in (case for case in cases if case["kind"] == kind):
        name, url = case.get("model", MODEL), server.url
        with ForkingCluster(tmp_path) as cluster:
            if name == EMBEDDING_MODEL:
                url = cluster.serve(name).url
            elif kind == "model_alias":
                url = cluster.serve(MODEL, alias="claude-*", context=1024).url
            elif "template" in case:
                path = stand_in(case["stand_in"], donor, tmp_path) if "stand_in" in case else model_path
                template = reference / "families/templates" / case["template"]
                url = cluster.serve(
                    path, name=name, chat_template=template, context=1024, cache_disk_mb=0
                ).url
            for body in [*case.get("before", []), case["body"]]:
                data = body and json.dumps({"model": name, "seed": 1, **body})
                response = send(case["method"], url + case["path"], headers=case.get("headers"), content=data)
        assert response.status_code == case["status"], response.text
        assert RIGHT[kind](response.json()), f"{case['right']} {response.text[:2000]}"
        assert response.headers.get("x-llamarelay-ignored") == IGNORED.get(kind)


def stand_in(architecture, donor, folder):
    path = folder / f"{architecture}.gguf"
    write_stand_in(path, architecture, Size(64, layers=6), donor)
    return path
