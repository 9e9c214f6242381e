"""Pictures from HTTP to a tiny random model that sees. Its answer tells what it was shown."""

import asyncio
import json

import jsonschema
import pytest
from PIL import Image

from api.dialects.common.request.media import UNREADABLE
from shared.protocol.offer import Offer
from shared.redis import keys
from shared.redis.catalog import make_offers
from tests.support.batches import line, ok, run_batch, send_file
from tests.support.batches import text_of as text_of_result
from tests.support.chat import PATH, SCRIPTED, as_format, as_tool, ask, midway, whole
from tests.support.dialects import MESSAGES, RESPONSES, text_of
from tests.support.seeing import asks, base64_of, data_url, file_of, noise, part, said, write_seeing_model

pytestmark = pytest.mark.slow

NAME, QUESTION = "seeing", "What is it?"
A, B = noise(1), Image.new("RGB", (96, 64), "red")
IGNORED = "x-llamarelay-ignored"
NUMBER = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_seeing_model(tmp_path_factory.mktemp("seeing"), "llama")


@pytest.fixture
async def client(stack, folder):
    await stack.worker_on(folder, name=NAME)
    return await stack.api()


def chat(*content, **fields):
    parts = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    return ask(parts, **{"model": NAME, "temperature": 0, "max_tokens": 12} | fields)


def by_url(url):
    return {"type": "image_url", "image_url": {"url": url}}


async def upload(client, image):
    return ok(await send_file(client, file_of(image), "a.png", purpose="vision"))["id"]


async def stored(stack):
    return await stack.redis.keys(f"{keys.PICTURE}*")


async def test_each_dialect_and_each_source_shows_the_model_the_same(stack, client):
    first, other, both = [
        await whole(client, chat(*map(part, each), QUESTION)) for each in ([A], [B], [A, B])
    ]
    assert len({first.text, other.text, both.text}) == 3
    for path, body in asks(NAME, [A, B], QUESTION, 12).items():
        assert said(ok(await client.post(path, json=body))) == both.text, path
    assert len(await stored(stack)) == 2

    file_id, bodies = await upload(client, A), asks(NAME, [A], QUESTION, 12)
    bodies[PATH]["messages"][0]["content"][0] = {"type": "file", "file": {"file_id": file_id}}
    bodies[RESPONSES]["input"][0]["content"][0] = {"type": "input_image", "file_id": file_id}
    bodies[MESSAGES]["messages"][0]["content"][0]["source"] = {"type": "file", "file_id": file_id}
    for path in (PATH, RESPONSES, MESSAGES):
        assert said(ok(await client.post(path, json=bodies[path]))) == first.text, path

    counts = [
        ok(await client.post(f"{RESPONSES}/input_tokens", json=bodies[RESPONSES]))["input_tokens"],
        ok(await client.post(f"{MESSAGES}/count_tokens", json=bodies[MESSAGES]))["input_tokens"],
        ok(await client.post("/tokenize", json=bodies[PATH]))["count"],
    ]
    assert counts == [first.tokens[0]] * 3

    lines = [line("a", bodies[PATH]), line("b", chat(part(B), QUESTION)), line("bad", chat(part(b"no")))]
    answers, errors = await run_batch(client, lines)
    assert [text_of_result(answers[name]) for name in "ab"] == [first.text, other.text]
    assert "invalid_image" in json.dumps(errors["bad"])


async def test_a_tools_result_may_hold_a_picture(client):
    def bodies(image):
        call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        question, common = {"role": "user", "content": QUESTION}, {"model": NAME, "temperature": 0}
        source = {"type": "base64", "media_type": "image/png", "data": base64_of(image)}
        result = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "image", "source": source}]}
        output = [{"type": "input_image", "image_url": data_url(image)}]
        histories = {
            PATH: [
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "c", "content": [part(image)]},
            ],
            MESSAGES: [
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {}}],
                },
                {"role": "user", "content": [result]},
            ],
            "/api/chat": [
                {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]},
                {"role": "tool", "content": "", "images": [base64_of(image)]},
            ],
        }
        for path, history in histories.items():
            yield path, asks(NAME, [], QUESTION, 12)[path] | {"messages": [question, *history]}
        items = [
            {"type": "function_call", "call_id": "c", **call["function"]},
            {"type": "function_call_output", "call_id": "c", "output": output},
        ]
        yield RESPONSES, common | {"input": [question, *items], "max_output_tokens": 12}

    # The cache holds all of a prompt only if another dialect has made the very same one.
    for seed, path in enumerate((MESSAGES, RESPONSES, "/api/chat")):
        same = dict(bodies(noise(seed)))
        ok(await client.post(path, json=same[path]))
        again = await whole(client, same[PATH])
        assert again.cached_tokens == again.tokens[0] - 1, path
    other = await whole(client, dict(bodies(B))[PATH])
    assert other.cached_tokens < other.tokens[0] - 64


@pytest.mark.parametrize("half", ["\udc00", "\udce9"])
async def test_a_lone_surrogate_in_a_calls_arguments_is_no_picture(client, half):
    async def prompt_tokens(name):
        call = {"id": "c", "function": {"name": "look", "arguments": json.dumps({name: [name]})}}
        body = chat(part(A), QUESTION)
        body["messages"] += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "ok"}]
        return ok(await client.post(PATH, json=body))["usage"]["prompt_tokens"]

    assert await prompt_tokens(f"caf{half}") == await prompt_tokens("caf?")


async def test_schemas_and_tools_hold_after_a_picture(client):
    strict = NUMBER | {"additionalProperties": False}
    answer = await whole(client, chat(part(A), response_format=as_format(strict), n=2, max_tokens=60))
    tools = {"tools": [as_tool(strict, strict=True)], "tool_choice": as_tool(None), "max_tokens": 200}
    call = await whole(client, chat(part(A), **tools))
    for text in (answer.choices[0].content, answer.choices[1].content, call.choices[0].calls[0][1]):
        jsonschema.validate(json.loads(text), strict)


async def test_a_stored_response_names_its_picture_and_a_later_turn_sees_it(stack, client):
    body = asks(NAME, [A], QUESTION, 12)[RESPONSES]
    first = ok(await client.post(RESPONSES, json=body))
    turns = [{"role": "assistant", "content": text_of(first)}, {"role": "user", "content": "Sure?"}]
    resent = ok(await client.post(RESPONSES, json=body | {"input": body["input"] + turns}))
    later = body | {"input": "Sure?", "previous_response_id": first["id"]}
    assert text_of(ok(await client.post(RESPONSES, json=later))) == text_of(resent)
    listed = await client.get(f"{RESPONSES}/{first['id']}/input_items")
    assert "input_image" in listed.text and base64_of(A) not in listed.text

    (key,) = await stored(stack)
    await stack.redis.delete(key)
    reply = await client.post(RESPONSES, json=later)
    assert (reply.status_code, reply.headers[IGNORED]) == (200, "input_image")


async def test_a_useless_picture_is_a_400_when_it_is_new_and_a_note_later(stack, client):
    # Within the limit on pixels, but all of a progressive JPEG has to be held while it is decoded.
    heavy = file_of(Image.new("CMYK", (6000, 6000)), "JPEG", progressive=True)
    for content, code, reason in [
        (by_url("https://example.com/a.png"), "invalid_image_url", "Send the picture itself"),
        (by_url("data:image/png;base64,é"), "invalid_image", "not valid base64"),
        (by_url(""), "invalid_image", "missing or empty"),
        (part(file_of(A)[:999]), "invalid_image", "cut short"),
        (part(heavy), "invalid_image", "too large for a progressive JPEG"),
        ({"type": "file", "file": {"file_id": "file-none"}}, "invalid_image", "not among this key's files"),
    ]:
        body = chat(QUESTION, content)
        refused = await whole(client, body)
        assert (refused.status, refused.error["code"]) == (400, code)
        assert refused.error["param"] == "messages[0].content[1]" and reason in refused.error["message"]
        body["messages"] += [{"role": "assistant", "content": "Hm."}, {"role": "user", "content": "Go on."}]
        reply = await client.post("/tokenize", json=body)
        assert reply.headers[IGNORED] == content["type"]
        text = ok(await client.post("/detokenize", json={"model": NAME, "tokens": ok(reply)["tokens"]}))
        assert UNREADABLE in text["content"]
    assert not await stored(stack)


async def test_a_phones_largest_photo_is_taken(client):
    photo = file_of(Image.new("RGB", (8064, 6048), "red"), "JPEG")
    assert (await whole(client, chat(part(photo), QUESTION))).status == 200


async def test_each_key_has_its_own_pictures_and_quota(stack, folder):
    await stack.worker_on(folder, name=NAME)
    client = await stack.api(api_key=["ann", "bob"], picture_quota_mb=2.5 * len(file_of(A)) / 1e6)
    client.headers["x-api-key"] = "ann"
    by_id = chat({"type": "file", "file": {"file_id": await upload(client, A)}}, QUESTION)
    for body in (by_id, chat(part(A), QUESTION)):
        assert (await whole(client, body)).status == 200
    client.headers["x-api-key"] = "bob"
    assert (await whole(client, by_id)).status == 400
    assert (await whole(client, chat(part(A), QUESTION))).cached_tokens == 0
    for seed in (2, 3):
        assert (await whole(client, chat(part(noise(seed))))).status == 200
    assert len(await stored(stack)) == 4
    refused = await whole(client, chat(*(part(noise(seed)) for seed in (1, 2, 3))))
    assert refused.status == 400 and "--picture-quota-mb" in refused.error["message"]


async def test_only_a_model_that_sees_says_so_and_only_its_seeing_workers_get_pictures(stack, client, folder):
    await stack.worker()
    await stack.worker_on(folder, name=NAME, mmproj="none")
    listed = {model["id"]: model["input_modalities"] for model in ok(await client.get("/v1/models"))["data"]}
    assert listed == {NAME: ["text", "image"], SCRIPTED: ["text"]}
    model = ok(await client.get(f"/v1/models/{NAME}", headers={"anthropic-version": "2023-06-01"}))
    assert model["capabilities"]["image_input"]["supported"]
    assert "vision" in ok(await client.post("/api/show", json={"model": NAME}))["capabilities"]
    for path, body in asks(SCRIPTED, [A], QUESTION, 1).items():
        assert (await client.post(path, json=body)).status_code == 400
    for seed in range(6):
        assert (await whole(client, chat(part(noise(seed))))).status == 200


async def test_a_picture_waits_for_a_library_that_fetches_a_known_models_file_anew(stack, folder):
    await stack.redis.hset(f"{keys.MODEL}{NAME}", "embeds", 0)  # As an earlier worker has left it.
    await make_offers(stack.scripts, "library", [Offer(name=NAME)], loadable=[NAME])
    client = await stack.api()
    body = chat(part(A), QUESTION)
    body["messages"] += [{"role": "assistant", "content": "A cat."}, {"role": "user", "content": "Sure?"}]
    asking = asyncio.create_task(client.post(PATH, json=body))
    await stack.until_jobs(waiting=1, running=0)
    await stack.worker_on(folder, name=NAME)
    reply = await asking
    assert reply.status_code == 200 and IGNORED not in reply.headers


async def test_an_answer_about_a_picture_goes_on_at_another_worker(stack, folder):
    first, client = await stack.worker_on(folder, name=NAME), await stack.api()
    body = chat(part(A), QUESTION, max_tokens=2000, ignore_eos=True, temperature=1)
    await stack.worker_on(folder, name=NAME, mmproj="none")
    task, _ = await midway(client, body, chunks=3)
    first.ask(0)
    await stack.worker_on(folder, name=NAME)
    answer = await task
    assert answer.tokens[1] == 2000 and len(set(answer.workers)) == 2
