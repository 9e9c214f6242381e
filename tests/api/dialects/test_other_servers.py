"""The habits of those who come from llama-server, vLLM, SGLang and Ollama."""

import asyncio
import json
import re
from dataclasses import replace

import pytest

from api.dialects.chat.request import ChatRequest
from api.dialects.chat.translate import to_chat, to_sampling
from api.dialects.common.request.media import Media
from api.dialects.common.request.tools import Toolbox
from api.http.body import validate
from api.http.ignored import Ignored
from shared.errors import RelayError
from tests.support.batches import ok
from tests.support.chat import PATH, SCRIPTED, ask, exactly, midway, whole
from tests.support.dialects import COMPLETIONS, MESSAGES, RESPONSES, message, respond, stream, text_of
from tests.support.embedder import EMBEDDER
from tests.support.scripted import scripted_model
from tests.support.vocabulary import CHATML
from worker.serving.generation import GenerationModel
from worker.serving.sampling import SamplingDefaults

DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
COMPLETE = {"model": SCRIPTED, "prompt": "Hello", "seed": 1}
GENERATING = {
    PATH: (ask(), lambda reply: reply["choices"][0]["message"]["content"]),
    COMPLETIONS: (COMPLETE, lambda reply: reply["choices"][0]["text"]),
    RESPONSES: (respond(), text_of),
    MESSAGES: (message(), lambda reply: reply["content"][0]["text"]),
}
CONSTRAINTS = [
    ({"grammar": "root ::= [0-9]"}, r"\d"),
    ({"ebnf": 'root ::= "7"'}, "7"),
    ({"guided_grammar": 'start: "7" | "::="'}, "7|::="),
    ({"regex": "[0-9]{3}"}, r"\d{3}"),
    ({"guided_regex": "[0-9]"}, r"\d"),
    ({"json_schema": DIGIT}, r"\s*\d"),
    ({"guided_json": json.dumps(DIGIT)}, r"\s*\d"),
    ({"format": DIGIT}, r"\s*\d"),
    ({"guided_choice": ['A.*"\\\n🙂\x7f']}, re.escape('A.*"\\\n🙂\x7f')),
    ({"structured_outputs": {"choice": ["Yes", "No"]}}, "Yes|No"),
    ({"structured_outputs": {"json": DIGIT, "regex": None}}, r"\s*\d"),
]


@pytest.mark.parametrize("path", GENERATING)
async def test_a_constraint_is_enforced_and_a_broken_one_is_named(client, path):
    body, text_in = GENERATING[path]
    for fields, pattern in CONSTRAINTS:
        assert re.fullmatch(pattern, text_in(ok(await client.post(path, json=body | fields)))), fields
    response = await client.post(path, json=body | {"guided_regex": "("})
    assert response.status_code == 400 and "guided_regex" in response.text


@pytest.mark.parametrize("path", GENERATING)
async def test_a_request_can_keep_its_prompt_out_of_the_cache(stack, path):
    retentions = []

    class Watching(GenerationModel):
        def prepare(self, job, history, emit):
            retentions.append(job.retention)
            return super().prepare(job, history, emit)

    await stack.worker_for(Watching(**vars(scripted_model())))
    client = await stack.api()
    for fields in ({}, {"prompt_cache_retention": "in_memory"}, {"cache_prompt": False}):
        ok(await client.post(path, json=GENERATING[path][0] | fields | {"n_predict": 1}))
    assert retentions == ["disk", "memory", "none"]


async def test_limits_and_seeds(client):
    assert (await whole(client, ask("say " + "a" * 30, max_tokens=-1, n_predict=-1))).text == "a" * 30
    assert (await whole(client, exactly(9, n_predict=3))).tokens[1] == 3
    longer = ok(await client.post(COMPLETIONS, json=COMPLETE | {"n_predict": 20, "ignore_eos": True}))
    assert longer["usage"]["completion_tokens"] == 20
    assert await whole(client, exactly(30, seed=-1)) != await whole(client, exactly(30, seed=-1))


async def test_only_a_request_with_no_settings_gets_the_models_own(stack):
    own = {"temperature": 0.3, "top_k": 3, "top_p": 0.9, "min_p": 0.1}
    await stack.worker_for(replace(scripted_model(), defaults=SamplingDefaults(**own)))
    client = await stack.api()
    bare, spelled_out, one_set, openais = [
        (await whole(client, exactly(40, **fields))).text
        for fields in ({"temperature": None}, own, {"top_p": 1}, {"temperature": 1, "top_k": 0, "min_p": 0})
    ]
    assert bare == spelled_out != one_set == openais


async def test_each_sampler_changes_the_answer_and_repeats_it(client):
    plain = (await whole(client, exactly(60, temperature=1))).text
    for fields in (
        {"dry_multiplier": 5, "dry_allowed_length": 1},
        {"xtc_probability": 1, "xtc_threshold": 0.02},
        {"typical_p": 0.3},
        {"top_n_sigma": 0.3},
        {"samplers": ["top_k"], "top_k": 2},
        {"repeat_penalty": 2, "repeat_last_n": 4},
    ):
        first, second = [await whole(client, exactly(60, temperature=1, **fields)) for _ in range(2)]
        assert first.status == 200 and first.text == second.text != plain, fields


def test_samplers_are_listed_in_any_of_llama_servers_ways():
    def sampling(**fields):
        return to_sampling(validate(ask(**fields), ChatRequest))

    for names in (
        "edkyta",
        ["topk", "Typ", "temp", "adaptive_p"],
        ["top-k", "typ_p", "penalties", "temperature"],
    ):
        assert sampling(samplers=names, dry_sequence_breakers="").order == ["top_k", "typ_p", "temperature"]
    for fields in (
        {"samplers": "ki"},
        {"samplers": "ke", "repeat_penalty": 1.1},
        {"samplers": "kd", "dry_multiplier": 1},
        {"dry_sequence_breakers": "[" * 899},
    ):
        with pytest.raises(RelayError, match=next(iter(fields))):
            sampling(**fields)


def test_thinking_is_set_by_other_servers_names():
    for fields, expected in [
        ({"think": False}, ("none", None)),
        ({"think": "max", "thinking_token_budget": -1}, ("xhigh", None)),
        ({"enable_thinking": True, "reasoning_budget_tokens": 7}, ("medium", 7)),
        ({"reasoning": {"enabled": False}, "thinking_budget_tokens": 0}, ("none", 0)),
        ({"reasoning": {"effort": "low"}}, ("low", None)),
        ({"reasoning": {"effort": "low"}, "reasoning_effort": "high"}, ("high", None)),
    ]:
        chat = to_chat(
            validate(ask(**fields), ChatRequest), Toolbox(Ignored()), Media(Ignored(), lambda: False)
        )
        assert (chat.reasoning_effort, chat.reasoning_budget) == expected, fields


async def test_an_adapter_is_refused_on_every_api(client):
    bodies = {path: body for path, (body, _) in GENERATING.items()} | {"/v1/embeddings": {"input": "a"}}
    for path, body in bodies.items():
        response = await client.post(path, json=body | {"lora": [{"id": 0, "scale": 1}]})
        assert response.status_code == 400 and "lora" in response.text, path


async def test_the_whole_chain_survives_a_takeover(stack):
    first, client = await stack.worker(step_s=0.05), await stack.api()
    body = exactly(
        150, dry_multiplier=1, dry_allowed_length=1, xtc_probability=0.5, xtc_threshold=0.02, typical_p=0.9
    )
    body |= {"top_n_sigma": 3, "repeat_penalty": 1.1, "repeat_last_n": 8}
    reading, _ = await midway(client, body)
    first.ask(0)
    await stack.worker()
    moved = await reading
    assert len(moved.workers) == 2 and moved == await whole(client, body)


@pytest.mark.parametrize("path", [PATH, COMPLETIONS])
async def test_timings_come_in_the_body_or_the_last_chunk(client, path):
    body = GENERATING[path][0] | {"max_tokens": 5, "ignore_eos": True, "n": 2}
    reply = ok(await client.post(path, json=body))
    found = [reply["timings"]]
    for options in ({}, {"include_usage": True}):
        *others, last = await stream(client, path, body | {"stream_options": options})
        assert not any("timings" in chunk for chunk in others)
        found.append(last["timings"])
    for timings in found:
        assert timings["cache_n"] + timings["prompt_n"] == reply["usage"]["prompt_tokens"]
        assert timings["predicted_n"] == 10
        assert timings["predicted_per_second"] * timings["predicted_ms"] == pytest.approx(10_000)


async def test_a_path_is_read_as_it_was_meant_and_still_needs_its_key(stack):
    await stack.worker()
    client, key = await stack.api(api_key=["k"]), {"x-api-key": "k"}
    base = str(client.base_url).rstrip("/")
    for path in ("/chat/completions", "//v1//chat/completions/", "/v1/v1/messages", "/v1/tokenize"):
        assert (await client.post(base + path, json=message("say a"))).status_code == 401
        ok(await client.post(base + path, json=message("say a"), headers=key))
    for path in ("/models/test/scripted/", "/v1/models/test%2Fscripted"):
        assert ok(await client.get(path, headers=key))["id"] == SCRIPTED
    assert (await client.get("/health/../v1/models")).status_code == 401
    ok(await client.get("/v1/health"))


@pytest.mark.parametrize("cut", [0, 40, -5])
async def test_an_offer_of_h2c_is_declined_and_the_connection_goes_on(client, cut):
    body = json.dumps(ask("say fine")).encode()
    head = (
        b"POST %b HTTP/1.1\r\nHost: a\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
        % PATH.encode()
    )
    sized = head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    chunked = head + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
    for request in (sized, chunked):
        writer.write(request[:cut])
        await asyncio.sleep(0.01)
        writer.write(request[cut:])
        length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
        assert b'"content":"fine"' in await reader.readexactly(int(length))
    writer.close()
    await writer.wait_closed()


async def test_tokenizer_info_names_what_lm_eval_needs(stack):
    await stack.worker_for(replace(scripted_model(), chat_template=CHATML))
    info = ok(await (await stack.api()).get("/tokenizer_info"))
    assert (info["eos_token"], info["bos_token"], info["chat_template"]) == ("<|im_end|>", None, CHATML)


async def test_an_input_is_cut_on_request_and_keeps_its_frame(stack):
    await stack.worker(embeds=True, context=64)
    client = await stack.api()

    async def vector(text, **fields):
        return ok(await client.post("/v1/embeddings", json={"model": EMBEDDER, "input": text, **fields}))[
            "data"
        ]

    long = "abc" + "d" * 100 + "xyz"
    assert await vector(long, truncate=True) == await vector(long[:62])
    assert await vector(long + "e" * 300_000, truncate_prompt_tokens=-1) == await vector(long[:62])
    assert await vector(long, truncate_prompt_tokens=5) == await vector("abc")
    assert await vector(long, truncate_prompt_tokens=5, truncation_side="left") == await vector("xyz")
    assert await vector([1, 2, 3], truncate_prompt_tokens=2) == await vector([1, 2])
