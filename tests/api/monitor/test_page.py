"""The live page in headless Chromium."""

import json

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.chat import SCRIPTED, as_tool
from tests.support.programs import program
from tests.support.vocabulary import CHATML

MARKUP = '<img src=x onerror="document.title=1"><b>é&amp;</b>'
CITY = {
    "type": "object",
    "properties": {"city": {"const": MARKUP}},
    "required": ["city"],
    "additionalProperties": False,
}

expect.set_options(timeout=30_000)


@pytest.fixture
async def page():
    """It fails the test if a script throws, or if anything is asked of another host."""
    chromium, problems = program("chromium"), []
    async with async_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = await playwright.chromium.launch(executable_path=chromium, args=[offline, "--disable-gpu"])
        page = await browser.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or problems.append(sent.url))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        yield page
        await browser.close()
    assert problems == []


async def say(page, text):
    """Returns the request's body and the answer's element."""
    await expect(page.get_by_role("button", name="Send")).to_be_visible()
    await page.get_by_label("Message").fill(text)
    async with page.expect_request("**/v1/chat/completions") as sent:
        await page.keyboard.press("Enter")
    return (await sent.value).post_data_json, page.locator(".assistant").last


async def test_the_playground_streams_text_reasoning_schemas_and_calls_as_text(stack, page):
    await stack.worker(name=MARKUP, template=CHATML + "{# <think> #}")
    await stack.worker(name="0 embeds", embeds=True)
    await page.goto(str((await stack.api()).base_url))
    await expect(page.locator(".model h2")).to_have_text(["0 embeds", MARKUP])
    await expect(page.locator("#model option")).to_have_text([MARKUP])

    _, answer = await say(page, f"say <think>Hm {MARKUP}</think>So {MARKUP}")
    await expect(answer).to_contain_text("tokens in")
    await expect(answer.locator(".reasoning div")).to_have_text(f"Hm {MARKUP}")
    await expect(answer.locator(".text")).to_have_text(f"So {MARKUP}")

    await page.get_by_text("System prompt, schema").click()
    await page.get_by_label("JSON schema").fill("{")
    await page.get_by_label("Message").fill("Where?")
    await page.get_by_role("button", name="Send").click()
    await expect(page.locator("#problem")).to_contain_text("The schema field is not valid JSON")

    await page.get_by_label("JSON schema").fill('{"type": "nonsense"}')
    _, answer = await say(page, "Where?")
    await expect(answer.locator(".error")).to_contain_text("response_format")
    await expect(page.get_by_label("Message")).to_have_value("Where?")

    await page.get_by_label("JSON schema").fill(json.dumps(CITY))
    body, answer = await say(page, "say {")
    await expect(answer).to_contain_text("tokens in")
    assert json.loads(await answer.locator(".text").text_content()) == {"city": MARKUP}
    assert [message["role"] for message in body["messages"]] == ["user", "assistant", "user"]

    await page.get_by_role("button", name="New chat").click()
    await page.get_by_label("JSON schema").fill("")
    await page.get_by_label("Tools", exact=True).fill(json.dumps([as_tool(CITY, "locate")]))
    await page.get_by_label("Tool choice").select_option("required")
    call = json.dumps({"name": "locate", "arguments": {"city": MARKUP}}, ensure_ascii=False)
    _, answer = await say(page, f"say <tool_call>\n{call}\n</tool_call>")
    await expect(page.get_by_placeholder("The result of locate")).to_be_visible()
    name, _, arguments = (await answer.locator(".call").text_content()).partition(" ")
    assert (name, json.loads(arguments)) == ("locate", {"city": MARKUP})
    assert await page.locator("main img").count() == 0

    body, _ = await say(page, "Sunny")
    _, called, result = body["messages"]
    assert result == {"role": "tool", "tool_call_id": called["tool_calls"][0]["id"], "content": "Sunny"}
    assert body["tool_choice"] == "auto"


async def test_with_a_key_the_fleet_and_a_takeover_can_be_watched(stack, page):
    first = await stack.worker(step_s=0.03)
    await page.goto(str((await stack.api(api_key=["sésame"])).base_url))
    await page.get_by_label("API key", exact=True).fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("That key was refused")).to_be_visible()
    await page.get_by_label("API key", exact=True).fill("sésame")
    await page.keyboard.press("Enter")
    await expect(page.locator(".model h2")).to_have_text(SCRIPTED)
    await page.reload()
    await expect(page.locator("#workers")).to_have_text("1")

    text = "0123456789" * 90
    (first_id,) = await stack.workers()
    _, answer = await say(page, f"say {text}")
    await expect(answer.locator(".worker")).to_have_text([first_id])
    await expect(page.locator("#running")).to_have_text("1")
    await expect(page.locator("#rate")).not_to_have_text("0")
    await expect(page.locator("#chart polygon")).to_have_count(1)

    await stack.worker()
    (second_id,) = (await stack.workers()).keys() - {first_id}
    first.ask(0)
    await expect(answer).to_contain_text("tokens in")
    await expect(answer.locator(".worker")).to_have_text([first_id, second_id])
    stretches = await answer.locator(".text span").all_text_contents()
    assert "".join(stretches) == text and len(stretches) == 2 and all(stretches)


async def test_a_request_can_be_stopped_and_a_lost_connection_is_never_a_success(stack, page):
    await page.goto(str((await stack.api(declare_model=[SCRIPTED])).base_url))
    await expect(page.get_by_text("No worker is ready")).to_be_visible()
    _, answer = await say(page, "Hello")
    await stack.until_jobs(waiting=1, running=0)
    await page.get_by_role("button", name="Stop").click()
    await expect(answer).to_have_text("Stopped.", use_inner_text=True)
    await stack.until_jobs(waiting=0, running=0)

    cut_off = ': worker w\ndata: {"choices": [{"delta": {"content": "Half"}}]}\n\n'
    await page.route("**/v1/chat/completions", lambda route: route.fulfill(body=cut_off))
    _, answer = await say(page, "Hello")
    await expect(answer.locator(".error")).to_have_text("The connection ended before the answer did.")
    await page.route("**/status", lambda route: route.abort())
    await expect(page.get_by_role("status")).to_have_text("The server cannot be reached.")
