import asyncio

import pytest

from api.dialects.common import reply
from shared.redis import keys
from tests.support.chat import SCRIPTED, as_tool, ask, whole
from tests.support.dialects import COMPLETIONS, add_up_completion, anonymous, first_events, stream, validator
from tests.support.scripted import one_token_every


def saying(text):
    return f"<|im_start|>user\nsay {text}<|im_end|>\n<|im_start|>assistant\n"


def complete(prompt="Once", **fields):
    return {"model": SCRIPTED, "prompt": prompt, "seed": 1, **fields}


async def choices(client, *arguments, **fields):
    response = await client.post(COMPLETIONS, json=complete(*arguments, **fields))
    assert response.status_code == 200, response.text
    return response.json()["choices"]


REQUESTS = [
    complete(),
    complete(""),
    complete(saying("🦩 é"), logprobs=2),
    complete(saying("one two"), stop="e t", logprobs=0),
    complete(["a", [98, 99], "d"], n=2, echo=True),
    complete(["né", "b"], echo=True, logprobs=1, max_tokens=0),
    complete([97, 98], echo=True, logprobs=1, max_tokens=3),
    complete(max_tokens=0),
]


async def test_the_stream_adds_up_to_the_whole_reply(client):
    for body in REQUESTS:
        reply = (await client.post(COMPLETIONS, json=body)).json()
        chunks = await stream(client, COMPLETIONS, body | {"stream_options": {"include_usage": True}})
        assert anonymous(add_up_completion(chunks)) == anonymous(reply), body


async def test_replies_have_the_published_shape(client, reference):
    """But for the nulls that OpenAI sends too: before a stream's end, and for a prompt's first token."""
    shape = validator(reference, "CreateCompletionResponse")
    for body in REQUESTS:
        for part in [
            (await client.post(COMPLETIONS, json=body)).json(),
            *await stream(client, COMPLETIONS, body),
        ]:
            for choice in part["choices"]:
                choice["finish_reason"] = choice["finish_reason"] or "stop"
                if (logprobs := choice["logprobs"]) and logprobs["token_logprobs"][:1] == [None]:
                    del logprobs["token_logprobs"][0], logprobs["top_logprobs"][0]
            shape.validate(part)


async def test_each_prompt_gets_its_own_choices_and_is_counted_once(client):
    body = (await client.post(COMPLETIONS, json=complete([saying("one"), saying("two")], n=2))).json()
    assert [(c["index"], c["text"]) for c in body["choices"]] == list(enumerate(["one", "one", "two", "two"]))
    assert (body["usage"]["prompt_tokens"], body["usage"]["completion_tokens"]) == (2 * 26, 4 * 4)


async def test_limits_and_endings(client):
    async def ending(text, **fields):
        (choice,) = await choices(client, saying(text), **fields)
        return choice["text"], choice["finish_reason"]

    assert await ending("a" * 20) == ("a" * 16, "length")
    assert await ending("one two", stop=["e t"]) == ("on", "stop")
    assert await ending("") == ("", "stop")
    assert len((await ending("ab", min_tokens=9))[0]) >= 9
    assert (await ending("ab", ignore_eos=True))[1] == "length"


async def test_logprobs_list_every_token_at_its_place_in_the_text(client):
    (choice,) = await choices(client, saying("né"), echo=True, logprobs=1)
    logprobs = choice["logprobs"]
    assert choice["text"] == saying("né") + "né"
    assert logprobs["tokens"][-4:] == ["n", "\\xc3", "\\xa9", "<|im_end|>"]
    assert logprobs["text_offset"][-4:] == [len(saying("né")) + step for step in (0, 1, 1, 2)]
    rows = zip(logprobs["tokens"], logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True)
    assert all(top[token] == score for token, score, top in list(rows)[1:])
    (plain,) = await choices(client, saying("né"), logprobs=1)
    assert plain["logprobs"] == {name: column[-4:] for name, column in logprobs.items()}


async def test_a_prompt_that_is_only_scored_may_fill_the_context(stack):
    await stack.worker(context=32)
    client = await stack.api()
    (choice,) = await choices(client, "a" * 32, echo=True, logprobs=0, max_tokens=0)
    assert len(choice["logprobs"]["token_logprobs"]) == 32
    assert (await client.post(COMPLETIONS, json=complete("a" * 32, max_tokens=1))).status_code == 400


REFUSALS = [
    (COMPLETIONS, complete([]), "prompt"),
    (COMPLETIONS, complete([[1], []]), "prompt"),
    (COMPLETIONS, complete([1, True]), "prompt"),
    (COMPLETIONS, complete([-1]), "prompt"),
    (COMPLETIONS, complete([999], stream=True), "prompt"),
    (COMPLETIONS, complete(["a", "x" * 5000]), "prompt[1]"),
    (COMPLETIONS, complete(["a"] * 65, n=2), "prompt"),
    (COMPLETIONS, complete(suffix="b"), "suffix"),
    (COMPLETIONS, complete(best_of=3), "best_of"),
    (COMPLETIONS, complete(json_schema={"$ref": "#/no"}), "json_schema"),
    ("/tokenize", {}, "prompt"),
    ("/tokenize", {"prompt": "a" * 300_000}, "prompt"),
    ("/tokenize", ask(add_generation_prompt=False), "add_generation_prompt"),
    ("/detokenize", {"tokens": [999]}, "tokens"),
]


async def test_what_cannot_be_honoured_is_refused_by_name(client):
    for path, body, param in REFUSALS:
        response = await client.post(path, json=body)
        assert (response.status_code, response.json()["error"]["param"]) == (400, param), response.text


async def test_a_waiting_stream_is_kept_alive(stack, monkeypatch):
    monkeypatch.setattr(reply, "KEEP_ALIVE_S", 0.02)
    client = await stack.api(declare_model=[SCRIPTED])
    chunks = await first_events(client, "POST", COMPLETIONS, 2, json=complete(stream=True))
    assert [chunk["choices"][0]["text"] for chunk in chunks] == ["", ""]


async def test_text_goes_to_tokens_and_back_in_either_servers_fields(client):
    text = "é<|im_end|>"
    listed = (
        await client.post("/tokenize", json={"model": SCRIPTED, "prompt": text, "return_token_strs": True})
    ).json()
    strings = ["\\xc3", "\\xa9", "<|im_end|>"]
    assert listed == {"tokens": [195, 169, 257], "count": 3, "max_model_len": 4096, "token_strs": strings}
    assert (await client.post("/detokenize", json=listed)).json() == {"prompt": text, "content": text}
    pieces = (await client.post("/tokenize", json={"content": text, "with_pieces": True})).json()["tokens"]
    assert pieces[1:] == [{"id": 169, "piece": [169]}, {"id": 257, "piece": "<|im_end|>"}]
    plain = (await client.post("/tokenize", json={"content": text, "parse_special": False})).json()
    assert plain["tokens"] == list(text.encode())


async def test_a_conversations_tokens_are_its_prompt(client):
    body = ask(tools=[as_tool({"type": "object"})], max_tokens=10)
    tokens = (await client.post("/tokenize", json=body)).json()["tokens"]
    chat, (raw,) = await whole(client, body), await choices(client, tokens, max_tokens=10)
    assert (len(tokens), raw["text"]) == (chat.tokens[0], chat.text)


@pytest.mark.parametrize(("model", "status"), [(None, 400), ("nothing", 404), (SCRIPTED, 200)])
async def test_among_several_models_one_must_be_named_and_tokenizing_is_free(stack, model, status):
    await stack.worker()
    client = await stack.api(declare_model=["other"], tokens_per_minute=1)
    for _ in range(3):
        assert (
            await client.post("/tokenize", json={"model": model, "prompt": "Hello"})
        ).status_code == status
    assert not await stack.redis.keys(keys.RATE + "*")


async def test_an_echo_cannot_multiply_a_huge_prompt(client):
    response = await client.post(COMPLETIONS, json=complete("x" * 100_000, echo=True, n=128))
    assert (response.status_code, response.json()["error"]["param"]) == (400, "echo")


async def test_a_choice_that_has_finished_gives_its_slot_back(stack):
    await stack.worker(slots=2, **one_token_every(0.05))
    client = await stack.api()
    busy = asyncio.create_task(choices(client, [saying("a"), saying("xyz" * 500)], max_tokens=1500))
    await stack.until_jobs(waiting=0, running=1)
    assert (await whole(client, ask("say next"))).text == "next"
    assert not busy.done()
    busy.cancel()
