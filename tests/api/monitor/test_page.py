"""The live page and /docs in headless Chromium. The tests share one browser, and so one event loop."""

import asyncio
import base64
import io
import json
import time
from dataclasses import replace
from pathlib import Path

import pytest
import pytest_asyncio
from PIL import ExifTags, Image
from playwright.async_api import async_playwright, expect

from shared.protocol.offer import Offer
from shared.redis.catalog import make_offers
from shared.redis.named_keys import KEY_PREFIX, NamedKey, digest_of, put_key
from tests.support.batches import sayings, submit
from tests.support.chat import SCRIPTED, as_tool, ask, until, whole
from tests.support.embedder import EMBEDDINGS, embed
from tests.support.programs import program
from tests.support.scripted import one_token_every, scripted_model
from tests.support.seeing import data_url, file_of, noise, write_seeing_model
from tests.support.stack import Stack
from tests.support.vocabulary import CHATML

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=30_000)

MARKUP = '<img src=x onerror="document.title=1"><b>é</b>'
CITY = {
    "type": "object",
    "properties": {"city": {"const": MARKUP}},
    "required": ["city"],
    "additionalProperties": False,
}
CALL = json.dumps({"name": "locate", "arguments": {"city": MARKUP}}, ensure_ascii=False)
CHAT = "**/v1/chat/completions"
FILL_STORAGE = """() => {
  for (let size = 2 ** 22; size > 100; size /= 2) try { localStorage[size] = "x".repeat(size) } catch {}
}"""
HAND_OVER = """(box, [kind, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], `${kind}.png`, { type: "image/png" }));
  const options = { bubbles: true, clipboardData: data, dataTransfer: data };
  box.dispatchEvent(kind === "paste" ? new ClipboardEvent(kind, options) : new DragEvent(kind, options));
}"""
TYPE_WHILE_ANOTHER_TAB_SAVES = """(box) => {
  const key = `llamarelay.chat.${sessionStorage["llamarelay.open"]}`;
  const theirs = JSON.parse(localStorage[key]);
  Object.assign(theirs, { updated: Date.now() + 1 }).messages.at(-1).content = "four, and its end";
  box.value = "mine";
  box.dispatchEvent(new InputEvent("input", { bubbles: true }));
  dispatchEvent(new StorageEvent("storage", { key, newValue: JSON.stringify(theirs) }));
}"""
COUNT_PICTURES = """async () => {
  const result = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
  const database = await result(indexedDB.open("llamarelay"));
  return result(database.transaction("pictures").objectStore("pictures").count());
}"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    chromium = program("chromium")
    async with async_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = await playwright.chromium.launch(executable_path=chromium, args=[offline, "--disable-gpu"])
        yield await browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def stack():
    stack = Stack()
    yield stack
    await stack.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, stack):
    """It fails the test if a script throws, or if anything is asked of another host.

    Each pod has a port of its own, so each test starts with empty storage.
    """
    page, problems = await browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or problems.append(sent.url))
    page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    yield page
    await page.close()
    assert problems == []


async def visit(page, client):
    await page.goto(str(client.base_url))
    await expect(page.get_by_role("status")).to_have_text("Live")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def sent_by(page, action):
    async with page.expect_request(CHAT) as sent:
        await action
    return (await sent.value).post_data_json


async def say(page, text):
    """Returns the request's body and the answer's element."""
    await expect(page.locator("#send")).to_be_enabled()
    await page.locator("#message").fill(text)
    return await sent_by(page, page.keyboard.press("Enter")), page.locator(".assistant").last


async def answered(page, text):
    body, answer = await say(page, text)
    await expect(answer).to_contain_text("tokens in")
    return body, answer


def texts(body):
    return [message["content"] for message in body["messages"]]


async def clipboard(page):
    return await page.evaluate("navigator.clipboard.readText()")


async def give_key(page, key):
    await page.get_by_label("API key", exact=True).fill(key)
    await page.keyboard.press("Enter")


async def test_markdown_is_formatted_and_can_run_and_fetch_nothing(stack, page):
    await stack.worker(name=MARKUP, template=CHATML + "{# <think> #}")
    await visit(page, await stack.api())
    await expect(page.locator(".model h2")).to_have_text(MARKUP)
    fetched = set()
    page.on("request", lambda sent: fetched.add(sent.url.split("/", 3)[3]))

    markdown = (
        f"3. **a**\n4. b\n\n```py\nx = '<b>'\n```\n\n{MARKUP}\n\n<script>document.title=2</script>\n\n"
        "![own](/health) ![far](http://far.test/a) [run](javascript:document.title=3) <pre><img/src=y>"
    )
    _, answer = await answered(page, f"say <think>{MARKUP}</think>{markdown}")
    await expect(answer.locator(".reasoning div")).to_have_text(MARKUP)
    await expect(answer.locator("ol[start='3'] strong")).to_have_text("a")
    for shown in (MARKUP, "<script>document.title=2</script>", "<pre><img/src=y>"):
        await expect(answer.locator(".markdown")).to_contain_text(shown)
    await expect(answer.locator("a[href][rel='noopener noreferrer']")).to_have_text(["Image: far"])
    await expect(answer.locator("a:not([href])")).to_have_text(["Image: own", "run"])
    assert await page.locator("main :is(img, script)").count() == 0
    assert fetched <= {"status", "v1/batches?limit=100", "v1/chat/completions", "static/icon.svg"}

    await button(answer, "Copy code").click()
    assert await clipboard(page) == "x = '<b>'"
    await page.evaluate("Object.defineProperty(navigator, 'clipboard', {configurable: true})")  # Plain HTTP.
    await button(answer, "Copy").click()
    await page.evaluate("delete navigator.clipboard")
    assert await clipboard(page) == markdown


async def test_conversations_outlive_a_reload_and_can_be_edited_retried_and_deleted(stack, page):
    await stack.worker()
    await stack.worker(name="z")
    await visit(page, await stack.api())
    await page.locator("#model").select_option("z")
    await page.get_by_text("Settings").click()
    await page.get_by_label("System prompt").fill("Be brief")
    await answered(page, "say one")
    await answered(page, "say two")
    await page.locator("#message").fill("a draft")
    await page.reload()
    await expect(page.locator("#model option")).to_have_count(2)
    await expect(page.locator("#model")).to_have_value("z")
    await expect(page.locator("#message")).to_have_value("a draft")
    await expect(page.locator(".text")).to_have_text(["one", "two"])

    body = await sent_by(page, button(page, "Retry").last.click())
    assert (body["model"], texts(body)) == ("z", ["Be brief", "say one", "one", "say two"])
    await expect(page.locator(".assistant").last).to_contain_text("tokens in")
    await button(page, "Edit").first.click()
    await page.get_by_label("Edited text").fill("say three")
    assert texts(await sent_by(page, button(page, "Save and resend").click())) == ["Be brief", "say three"]
    await expect(page.locator(".text")).to_have_text(["three"])
    await button(page, "Undo").click()
    await expect(page.locator(".text")).to_have_text(["one", "two"])

    await button(page, "New chat").click()
    body, _ = await answered(page, "say four")
    assert texts(body) == ["Be brief", "say four"]
    await expect(page.locator("#conversations .title")).to_have_text(["say four", "say one"])
    await page.get_by_label("Search chats").fill("TWO")
    await page.locator("#conversations .title").click()
    await expect(page.locator("#message")).to_have_value("a draft")
    await button(page, "Delete “say one”").click()
    await button(page, "Undo").click()
    await expect(page.locator(".text")).to_have_text(["one", "two"])
    await button(page, "Delete “say one”").click()

    await page.evaluate("localStorage['llamarelay.chat.damaged'] = '{'")
    await page.reload()
    await expect(page.locator("#conversations .title")).to_have_text(["say four"])
    await page.locator("#conversations .title").click()
    await page.locator("#message").evaluate(TYPE_WHILE_ANOTHER_TAB_SAVES)
    await expect(page.locator(".text")).to_have_text(["four, and its end"])
    await expect(page.locator("#message")).to_have_value("mine")
    await page.evaluate(FILL_STORAGE)
    await page.locator("#message").fill("x" * 2000)
    await expect(page.locator("#notice")).to_contain_text("storage is full")


async def test_the_model_is_sent_what_is_on_the_screen(stack, page):
    await stack.worker(**one_token_every(0.1))
    await visit(page, await stack.api())
    await page.locator("#message").fill(f"say {'a' * 900}")
    await page.locator("#send").dblclick()
    await expect(page.locator(".text")).to_contain_text("aaa")
    await button(page, "Stop").click()
    await expect(page.locator(".ending")).to_have_text(["Stopped."])
    await stack.until_jobs(waiting=0, running=0)
    half = await page.locator(".text p").text_content()

    cut_off = ': worker w\ndata: {"choices": [{"delta": {"content": "Half"}}]}\n\n'
    await page.route(CHAT, lambda route: route.fulfill(body=cut_off), times=1)
    _, answer = await say(page, "Go on")
    await expect(answer.locator(".error")).to_have_text("The connection ended before the answer did.")
    await expect(page.locator("#message")).to_have_value("")
    body, _ = await say(page, "say .")
    assert texts(body)[1:] == [half, "Go on", "Half", "say ."]

    await page.route("**/status", lambda route: route.abort())
    await expect(page.get_by_role("status")).to_have_text("The server cannot be reached.")


async def test_schemas_and_calls(stack, page):
    await stack.worker()
    await visit(page, await stack.api())
    await page.get_by_text("Settings").click()
    schema = page.get_by_label("JSON schema")
    for undo in (lambda: page.keyboard.press("Control+z"), button(page, "Undo").click):
        await schema.fill("{")
        await button(page, "Example schema").click()
        assert "population" in await schema.input_value()
        await undo()
        await expect(schema).to_have_value("{")

    await page.locator("#message").fill("Where?")
    await page.locator("#send").click()
    await expect(page.locator("#notice")).to_contain_text("The schema field is not valid JSON")
    await expect(page.locator("#message")).to_have_value("Where?")
    await button(page, "New chat").click()
    await expect(page.locator("#notice")).to_be_empty()

    await schema.fill('{"type": "nonsense"}')
    _, answer = await say(page, "say {")
    await expect(answer.locator(".error")).to_contain_text("response_format")
    await schema.fill(json.dumps(CITY))
    await button(answer, "Retry").click()
    await expect(answer).to_contain_text("tokens in")
    assert json.loads(await answer.locator(".text").text_content()) == {"city": MARKUP}

    await schema.fill("")
    await page.get_by_label("Tools", exact=True).fill('[{"type": "custom", "custom": {"name": "a"}}]')
    await button(answer, "Retry").click()
    await expect(page.locator("#notice")).to_contain_text("only tools of the type function")
    await page.get_by_label("Tools", exact=True).fill(json.dumps([as_tool(CITY, "locate")]))
    await page.get_by_label("Tool choice").select_option("required")
    await page.get_by_label("Max tokens").fill("60")
    _, answer = await answered(page, f"say <tool_call>\n{CALL}\n</tool_call>")
    await expect(answer.locator(".call")).to_contain_text("This call was cut off")

    body, _ = await say(page, "Next")
    assert [message["role"] for message in body["messages"]] == ["user", "assistant", "user", "user"]

    await page.get_by_label("Max tokens").fill("")
    await button(page, "New chat").click()
    await say(page, f"say <tool_call>\n{CALL}\n</tool_call>")
    await expect(page.get_by_placeholder("The result of locate")).to_be_visible()
    body, _ = await say(page, "Sunny")
    *_, called, result = body["messages"]
    (call,) = called["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": MARKUP}
    assert result == {"role": "tool", "tool_call_id": call["id"], "content": "Sunny"}
    assert body["tool_choice"] == "auto"
    await expect(page.locator(".tool")).to_contain_text("Result of locate")


async def test_an_answer_waits_for_a_worker_and_shows_who_wrote_what(stack, page):
    first = await stack.worker(**one_token_every(0.1))
    await stack.worker_for(replace(scripted_model(name="z"), devices={"CPU": 2, "CUDA0": 31}))
    client = await stack.api(declare_model=["absent", SCRIPTED])
    await visit(page, client)
    await make_offers(stack.scripts, "library", [Offer(name="cold")], loadable=["cold"])
    labels = ["absent (no worker)", "cold (not loaded)", SCRIPTED, "z"]
    await expect(page.locator("#model option")).to_have_text(labels)
    await expect(page.locator(".model").last).to_contain_text("Layers: 2 on CPU, 31 on CUDA0")
    await expect(page.locator("#model")).to_have_value(SCRIPTED)

    text = "abc" * 300
    _, answer = await say(page, f"say **{text}**")
    await expect(page.locator("#running")).to_have_text("1")
    await expect(page.locator("#output-rate")).not_to_have_text("0")
    await expect(answer.locator(".text")).to_contain_text(text[:5])
    first_id = await answer.locator(".worker").text_content()
    first.ask(0)
    await expect(answer.locator(".wait")).to_contain_text(f"{first_id} is gone")

    second = await stack.worker()
    await expect(answer).to_contain_text("tokens in")
    await expect(answer.locator(".worker")).to_have_count(2)
    await expect(answer.locator(".wait")).to_have_count(0)
    stretches = await answer.locator("strong .stretch").all_text_contents()
    assert "".join(stretches) == text and len(stretches) == 2

    second.ask(0)
    await expect(page.locator("#model option:checked")).to_have_text(f"{SCRIPTED} (no worker)")
    await expect(page.locator("#model-state")).to_have_text("no worker")
    await expect(page.locator("#model-state")).to_be_visible()
    await page.reload()
    await expect(page.locator("#notice")).to_contain_text(f"{SCRIPTED} has no worker, so z is chosen")
    await expect(page.locator("#model-state")).to_be_hidden()
    await expect(page.locator("#model")).to_have_value("z")
    await page.route("**/status", lambda route: route.fulfill(json={"models": []}))
    await expect(page.locator("#model option")).to_have_text(["z (not served)"])


async def reply_in_parts(page, parts):
    chunks = {worker: {"choices": [{"delta": {"content": text}}]} for worker, text in parts.items()}
    body = "".join(f": worker {worker}\ndata: {json.dumps(chunk)}\n\n" for worker, chunk in chunks.items())
    await page.route(CHAT, lambda route: route.fulfill(body=f"{body}data: [DONE]\n\n"))


async def test_a_takeover_inside_markup_is_marked_at_the_letter(stack, page):
    await stack.worker()
    await visit(page, await stack.api())
    parts = {
        "a": "An **open bo",
        "b": "ld** and a [li",
        "c": "nk](http://far.test)\n\n- one\n- two\n- th",
        "d": "ree\n\n- four\n\nSee [docs](http://far.test/to/set",
        "e": "up) to set it up.",
    }
    await reply_in_parts(page, parts)
    _, answer = await say(page, "Hello")
    await expect(answer.locator("strong .stretch")).to_have_text(["open bo", "ld"])
    await expect(answer.locator("a .stretch")).to_have_text(["li", "nk", "docs"])
    await expect(answer.locator("li .stretch")).to_have_text(["one", "two", "th", "ree", "four"])
    await expect(answer.locator(".stretch").last).to_have_text("to set it up.")


async def test_a_takeover_in_a_url_is_marked_after_the_link_and_one_in_code_at_the_letter(stack, page):
    await stack.worker()
    await visit(page, await stack.api())
    for first, second, marked in [
        ('[docs](http://far.test/to/set "Ti', 'tle") to set it up.', "to set it up."),
        ("[docs](http://far.test/to/set_(up", ")) to set it up.", "to set it up."),
        ("[docs](http://far.test/to/set_(up)", ") to set it up.", "to set it up."),
        ("[docs](<http://far.test/to/set", "up>) to set it up.", "to set it up."),
        ("```\ncalls[i](a", ");\n```", ");"),
    ]:
        await reply_in_parts(page, {"a": first, "b": second})
        _, answer = await say(page, "Hello")
        await expect(answer.locator(".stretch").last).to_have_text(marked)


async def test_on_a_phone_the_chat_fits_and_the_fleet_shows_all_kinds_of_work(stack, page):
    await stack.worker(step_s=0.05)
    await stack.worker(embeds=True)
    client = await stack.api()
    await page.set_viewport_size({"width": 360, "height": 640})
    await visit(page, client)
    await expect(page.locator("#model option")).to_have_text([SCRIPTED])
    await page.get_by_text("Settings").click()
    await page.get_by_label("Tools", exact=True).fill("x" * 500)
    await page.locator("#message").fill("line\n" * 30)
    await page.locator("#send").click()
    for part in ("#model", "#notice", "#send"):
        await expect(page.locator(part)).to_be_in_viewport(ratio=1)
    assert await page.evaluate("document.documentElement.scrollWidth") == 360

    await page.get_by_label("Tools", exact=True).fill("")
    await page.route(CHAT, lambda route: None, times=1)  # It is never answered.
    await say(page, "Hello")
    stop, send = [await page.locator(part).bounding_box() for part in ("#stop", "#send")]
    assert stop["y"] == send["y"]
    await button(page, "Stop").click()

    await page.route("**/status", lambda route: route.abort())
    await expect(page.get_by_role("status")).to_have_text("The server cannot be reached.")
    await button(page, "Fleet").click()
    await expect(page.locator("#output-chart").get_by_text("now")).to_be_in_viewport()  # With no new poll.
    await page.unroute("**/status")
    embedder = page.locator(".model", has_text="embeddings")

    async def work_shows():
        await client.post(EMBEDDINGS, json=embed("x" * 200))
        await asyncio.sleep(0.2)
        return (
            await page.locator("#input-rate").text_content() != "0"
            and "busy" in await embedder.text_content()
        )

    await until(work_shows)
    await expect(embedder).not_to_contain_text("KV")
    await expect(page.locator("#hit-rate")).to_have_text("–")

    replies = [await whole(client, ask("x" * 100, max_tokens=1)) for _ in range(2)]
    rate = replies[1].cached_tokens / (2 * replies[1].tokens[0])
    await expect(page.locator("#hit-rate")).to_have_text(f"{rate:.0%}")

    await submit(client, sayings(400))
    await expect(page.locator("#batches")).to_contain_text("in progress")
    await expect(page.locator("#batches progress")).not_to_have_attribute("value", "0")
    await expect(page.locator("#running")).not_to_have_text("0")


async def test_a_key_serves_the_page_the_usage_a_curl_command_and_the_docs(stack, page):
    await stack.worker()
    client = await stack.api(api_key=["sésame"])
    for name in ("ann", "bob"):
        key = NamedKey(name=name, digest=digest_of(f"{KEY_PREFIX}{name}".encode()), created=1)
        await put_key(stack.scripts, key, replaces=None)
    spent = (await whole(client, ask("say hi"), headers={"x-api-key": f"{KEY_PREFIX}ann"})).tokens
    await page.goto(str(client.base_url))
    await button(page, "Cancel").click()
    await expect(page.get_by_role("status")).to_have_text("An API key is needed.")
    await page.wait_for_timeout(1200)  # The next poll must not ask again.
    await expect(page.get_by_role("dialog")).to_be_hidden()
    await button(page, "Enter key").click()
    await give_key(page, "wrong")
    await expect(page.get_by_text("That key was refused")).to_be_visible()
    await give_key(page, "sésame")
    await expect(page.locator("#usage-rows th")).to_have_text(["ann", "bob"])
    await expect(page.locator("#usage-rows td")).to_have_text(["1", *map(str, spent), "0", "0", "0"])

    text = 'it\'s "$HOME" `id` \\\nJSON\n.'
    await page.locator("#message").fill(f"say {text}")
    await button(page, "Copy as curl").click()
    command = await clipboard(page)
    assert "sésame" not in command
    environment = {"PATH": str(Path(program("curl")).parent), "API_KEY": "sésame"}
    shell = await asyncio.create_subprocess_shell(command, stdout=asyncio.subprocess.PIPE, env=environment)
    assert json.loads((await shell.communicate())[0])["choices"][0]["message"]["content"] == text

    # Swagger UI takes seconds to resolve the whole schema, so it gets one route.
    spec = {"openapi": "3.1.0", "info": {}, "paths": {"/status": {"get": {"responses": {"200": {}}}}}}
    await page.route("**/openapi.json", lambda route: route.fulfill(json=spec))
    async with page.expect_request("**/openapi.json") as sent:
        await page.get_by_role("link", name="API docs").click()
    assert "authorization" in (await sent.value).headers
    await page.locator("[data-path='/status']").click()
    await page.locator(".try-out__btn").click()
    await page.locator(".execute").click()
    await expect(page.locator(".live-responses-table")).to_contain_text(SCRIPTED)


async def test_pictures_are_chosen_pasted_and_dropped_and_outlive_a_reload(stack, page, tmp_path):
    await stack.worker()
    await stack.worker_on(write_seeing_model(tmp_path, "llama"), name="z")
    await visit(page, await stack.api())
    await expect(button(page, "Add picture")).to_be_disabled()
    await page.locator("#model").select_option("z")
    await page.get_by_text("Settings").click()
    await page.get_by_label("Max tokens").fill("3")

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    small, photo = noise(1), Image.new("RGB", (4800, 1200), "red")
    files = {"a.png": file_of(small), "notes.png": b"text", "photo.jpg": file_of(photo, "JPEG", exif=exif)}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    async with page.expect_file_chooser() as chooser:
        await button(page, "Add picture").click()
    await (await chooser.value).set_files([tmp_path / name for name in files])
    await expect(page.locator("#attached img")).to_have_count(2)
    await expect(page.locator("#notice")).to_contain_text("notes.png is not a picture")
    for count, kind in enumerate(("paste", "drop"), 3):
        await page.locator("#message").evaluate(HAND_OVER, [kind, list(files["a.png"])])
        await expect(page.locator("#attached img")).to_have_count(count)
    await button(page, "Remove paste.png").click()
    await button(page, "Remove drop.png").click()
    await page.reload()
    await expect(page.locator("#attached img")).to_have_count(2)

    body, _ = await answered(page, "")
    first, second = (each["image_url"]["url"] for each in texts(body)[0])
    assert first == data_url(small)
    assert Image.open(io.BytesIO(base64.b64decode(second.partition(",")[2]))).size == (1024, 4096)
    await expect(page.locator("#attached img")).to_have_count(0)
    await expect(page.locator("#conversations .title")).to_have_text(["a.png"])

    await page.reload()
    await expect(page.locator(".user img")).to_have_count(2)
    await button(page, "Edit").click()
    await page.get_by_label("Edited text").fill("Which?")
    edited = await sent_by(page, button(page, "Save and resend").click())
    assert texts(edited) == [[*texts(body)[0], {"type": "text", "text": "Which?"}]]

    await page.clock.set_system_time(time.time() + 2 * 86_400)
    await page.reload()
    await expect(page.locator(".user img")).to_have_count(2)
    assert await page.evaluate(COUNT_PICTURES) == 2  # Those that were removed have gone.
