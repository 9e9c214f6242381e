"""What coding agents send: tools of every form, tools that load late, and parts that must be left out."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from api.dialects.chat.request import ChatRequest
from api.dialects.chat.translate import to_chat
from api.dialects.common.request.custom_tools import InputReader
from api.dialects.common.request.media import Media
from api.dialects.common.request.tools import Toolbox
from api.dialects.messages import translate as messages
from api.dialects.messages.request import MessagesRequest
from api.dialects.responses import translate as responses
from api.dialects.responses.history import gather_input
from api.dialects.responses.request import ResponsesRequest
from api.http.body import load_json
from api.http.ignored import Ignored
from tests.support.batches import ok
from tests.support.chat import PATH, SCRIPTED, as_tool, ask, until, whole
from tests.support.dialects import (
    MESSAGES,
    RESPONSES,
    add_up_message,
    events_in,
    message,
    respond,
    stream,
    validator,
)
from tests.support.scripted import scripted_model
from worker.formats.prompt.instructions import write_calls

HEADER = "x-llamarelay-ignored"
TEXT = 'a "b"\n\\ é 🙂'
GOAL = {"type": "function", "name": "get", "parameters": {"type": "object", "properties": {}}}
CHOICE = {"type": "object", "properties": {"a": {"type": "boolean"}}, "required": ["a"]}
GOALS = {"type": "namespace", "name": "goals", "description": "Aims.", "tools": [GOAL]}
PATCH = {"type": "custom", "name": "patch"}
SEARCH = {"type": "tool_search", "execution": "client"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AA=="}}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "k", "name": "read", "input": {}}]}


def calling(*calls):
    return "say " + write_calls(scripted_model().chat.family.calls, list(calls))


def result(*blocks, **fields):
    return {"type": "tool_result", "tool_use_id": "k", "content": list(blocks), **fields}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


async def translated(turns, **fields):
    request = MessagesRequest.model_validate(message(messages=turns, **fields))
    return messages.to_chat(request, Toolbox(Ignored()), Media(Ignored(), lambda: False))


async def turns_of(*items):
    request = ResponsesRequest.model_validate(respond(list(items)))
    chat = responses.to_chat(
        request,
        await gather_input(request, None, Media(Ignored(), lambda: False)),
        Toolbox(Ignored()),
        Media(Ignored(), lambda: False),
    )
    return [(turn.role, turn.name, turn.content) for turn in chat.messages]


async def test_every_recorded_request_of_an_agent_gets_what_is_due(stack, reference):
    await stack.worker(context=16384, slots=1)
    client = await stack.api()
    for text in (reference / "clients/agents.jsonl").read_text().splitlines():
        line = json.loads(text)
        limit = {"max_output_tokens" if line["path"] == RESPONSES else "max_tokens": 4}
        response = await client.post(
            line["path"], json=line["body"] | limit | {"model": SCRIPTED}, headers=line["headers"]
        )
        tools = [tool.get("type") for tool in line["body"].get("tools", [])]
        if tools == ["web_search_20250305"]:
            assert (response.status_code, tools[0] in response.text) == (400, True), line["note"]
            continue
        assert response.status_code == 200, (line["note"], response.text)
        left_out = {"web_search"} & set(tools) | {
            kind for kind in ("image", "input_image") if f'"type": "{kind}"' in json.dumps(line["body"])
        }
        assert set(filter(None, response.headers.get(HEADER, "").split(", "))) == left_out, line["note"]
        if "count_tokens" in line["path"]:
            assert response.json()["input_tokens"] > 0
        elif line["path"] == PATH:
            assert response.text.endswith("data: [DONE]\n\n")
        else:
            assert events_in(response.text)[-1]["type"] in (
                "response.completed",
                "response.incomplete",
                "message_stop",
            )


async def test_each_call_comes_back_in_the_form_of_its_tool_and_can_be_sent_again(client):
    said = calling(("goals__get", {}), ("patch", {"input": TEXT}), ("tool_search", {"query": "x"}))
    body = respond(said, tools=[GOALS, PATCH, SEARCH, GOAL])
    events = await stream(client, RESPONSES, body)
    response = events[-1]["response"]
    expected = [
        {"type": "function_call", "namespace": "goals", "name": "get", "arguments": "{}"},
        {"type": "custom_tool_call", "name": "patch", "input": TEXT},
        {"type": "tool_search_call", "execution": "client", "arguments": {"query": "x"}},
    ]
    background = ok(await client.post(RESPONSES, json=body | {"background": True}))

    async def finished():
        now = ok(await client.get(f"{RESPONSES}/{background['id']}"))
        return now["status"] == "completed" and now

    for reply in (response, ok(await client.post(RESPONSES, json=body)), await until(finished)):
        assert [
            {k: v for k, v in item.items() if k not in ("id", "call_id", "status")}
            for item in reply["output"]
        ] == expected
        assert "llamarelay" not in json.dumps([reply, background])
    assert "".join(e["delta"] for e in events if e["type"] == "response.custom_tool_call_input.delta") == TEXT
    assert [e["item"] for e in events if e["type"] == "response.output_item.done"] == response["output"]

    ids = [item["call_id"] for item in response["output"]]
    results = [
        {"type": "function_call_output", "call_id": ids[0], "output": "none"},
        {"type": "custom_tool_call_output", "call_id": ids[1], "output": "patched"},
        {
            "type": "tool_search_output",
            "call_id": ids[2],
            "tools": [{**GOAL, "name": "late", "parameters": CHOICE}],
        },
    ]
    late = {"tools": body["tools"], "tool_choice": {"type": "function", "name": "late"}}
    stored = ok(
        await client.post(RESPONSES, json=respond(results, previous_response_id=response["id"], **late))
    )
    history = [{"role": "user", "content": said}, *response["output"], *results]
    resent = ok(await client.post(RESPONSES, json=respond(history, **late)))
    assert stored["output"][0]["name"] == resent["output"][0]["name"] == "late"
    assert stored["usage"]["input_tokens"] == resent["usage"]["input_tokens"]
    assert stored["usage"]["input_tokens_details"]["cached_tokens"] >= response["usage"]["input_tokens"]


async def test_a_reply_with_custom_calls_has_openais_shape(client, reference):
    grammar = {"type": "grammar", "syntax": "regex", "definition": "go [0-9]"}
    body = respond(tools=[PATCH | {"format": grammar}, GOALS], tool_choice=PATCH)
    validator(reference, "Response").validate(ok(await client.post(RESPONSES, json=body)))


@pytest.mark.parametrize("place", [0, 1])
async def test_additional_tools_can_be_called_wherever_they_stand(client, place):
    items = [{"role": "user", "content": "Hello"}]
    items.insert(
        place, {"type": "additional_tools", "role": "developer", "tools": [GOALS | {"name": "functions"}]}
    )
    (call, *_) = ok(
        await client.post(RESPONSES, json=respond(items, tool_choice="required", parallel_tool_calls=False))
    )["output"]
    assert (call["namespace"], call["name"]) == ("functions", "get")


async def test_a_tool_that_looks_like_one_in_a_namespace_is_told_apart(client):
    tools = [{**GOAL, "name": "goals__get"}, GOALS]
    for choice in ({"name": "goals__get"}, {"name": "get", "namespace": "goals"}):
        body = respond(tools=tools, tool_choice={"type": "function", **choice})
        (call,) = ok(await client.post(RESPONSES, json=body))["output"]
        assert {key: call[key] for key in ("name", "namespace") if key in call} == choice


async def test_custom_tools_on_chat(client):
    grammar = {"type": "grammar", "grammar": {"syntax": "lark", "definition": 'start: "go \\"" /[0-9]/'}}
    tools = [
        {"type": "custom", "custom": {"name": "patch"}},
        {"type": "custom", "custom": {"name": "go", "format": grammar}},
    ]
    body = ask(calling(("patch", {"input": TEXT})), tools=tools)
    said = ok(await client.post(PATH, json=body))["choices"][0]["message"]
    assert (said["tool_calls"][0]["type"], said["tool_calls"][0]["custom"]) == (
        "custom",
        {"name": "patch", "input": TEXT},
    )
    chunks = await stream(client, PATH, body)
    pieces = [
        call["custom"] for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", [])
    ]
    assert (pieces[0]["name"], "".join(piece["input"] for piece in pieces)) == ("patch", TEXT)

    history = [said, {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "ok"}]
    forced = ask(messages=history, tools=tools, tool_choice={"type": "custom", "custom": {"name": "go"}})
    (call,) = ok(await client.post(PATH, json=forced))["choices"][0]["message"]["tool_calls"]
    assert call["custom"]["input"] in [f'go "{digit}' for digit in range(10)]


@given(st.text(st.sampled_from(TEXT + "\0u")), st.booleans(), st.integers(1, 9))
def test_an_input_is_read_alike_however_it_is_cut(text, escapes, step):
    arguments, reader = json.dumps({"input": text}, ensure_ascii=escapes), InputReader()
    assert "".join(reader.read(arguments[at : at + step]) for at in range(0, len(arguments), step)) == text


async def test_a_hosted_tool_beside_others_changes_nothing_and_is_named(client):
    for path, body, own, hosted in [
        (PATH, ask(max_tokens=5), as_tool({}), {"type": "web_search", "function": 1}),
        (RESPONSES, respond(max_output_tokens=5), GOAL, {"type": "mcp", "tools": "all"}),
        (RESPONSES, respond(max_output_tokens=5), GOAL | {"defer_loading": True}, {"type": "tool_search"}),
        (
            MESSAGES,
            message(max_tokens=5),
            {"name": "f", "input_schema": {}},
            {"type": "bash_20250124", "name": "bash"},
        ),
    ]:
        plain, beside = [
            await client.post(path, json=body | {"tools": tools}) for tools in ([own], [hosted, own])
        ]
        assert (plain.headers.get(HEADER), beside.headers[HEADER]) == (None, hosted["type"])
        sizes = [
            usage.get("total_tokens") or usage["input_tokens"] + usage["cache_read_input_tokens"]
            for usage in (ok(plain)["usage"], ok(beside)["usage"])
        ]
        assert sizes[0] == sizes[1]
        alone = await client.post(path, json=body | {"tools": [hosted]})
        assert alone.status_code == 400 and hosted["type"] in alone.text


async def test_a_type_cannot_break_the_header(client):
    response = await client.post(RESPONSES, json=respond("say a", tools=[GOAL, {"type": "é\r\nx: y"}]))
    assert response.headers[HEADER] == "___x__y"


@pytest.mark.parametrize(
    ("path", "field", "part"),
    [
        (PATH, "messages", {"type": "image_url", "image_url": {"url": "data:,"}}),
        (RESPONSES, "input", {"type": "input_file", "file_data": "AA=="}),
        (MESSAGES, "messages", IMAGE),
        (MESSAGES, "messages", PDF),
    ],
)
async def test_media_is_refused_only_in_the_newest_user_message(client, path, field, part):
    body = {"model": SCRIPTED, "max_tokens": 3, "max_output_tokens": 3, "stream": True}
    later, answer = {"role": "user", "content": "Go on."}, {"role": "assistant", "content": "Hm."}
    for after in ([later], [answer, later]):
        response = await client.post(path, json=body | {field: [user(part), *after]})
        assert (response.status_code, response.headers[HEADER]) == (200, part["type"])
    for after in ([], [{"role": "system", "content": "Be brief."}], [answer]):
        response = await client.post(path, json=body | {field: [later, answer, user(part), *after]})
        assert response.status_code == 400 and f"{field}[2].content[0].type" in response.text


async def test_blocks_are_shown_as_text_or_as_a_note():
    text = {"type": "text", "text": "At seven."}
    blocks = [
        {"type": "document", "title": "Pool", "source": {"type": "text", "data": "Shut."}},
        {"type": "document", "source": {"type": "content", "content": [text, IMAGE]}},
        {"type": "search_result", "source": "book", "title": "Hours", "content": [text]},
    ]
    hosted = {"role": "assistant", "content": [{"type": "web_search_tool_result", "content": {"a": 1}}]}
    chat = await translated([hosted, USE, user(result(*blocks, status="failed"), PDF)])
    assert [turn.content for turn in chat.messages] == [
        "",
        "Error: Title: Pool\nShut.\nAt seven.\n[A picture was left out here: this model cannot see it.]\n"
        "Title: Hours\nSource: book\nAt seven.",
        "[A document was left out here: this model cannot see it.]",
    ]


async def test_a_deferred_tool_waits_for_its_reference_unless_nothing_can_load_it():
    read, late = (
        {"name": "read", "input_schema": {}},
        {"name": "late", "input_schema": {}, "defer_loading": True},
    )
    references = [{"type": "tool_reference", "tool_name": name} for name in ("late", "read", "gone")]
    chat = await translated([USE, user(result(*references))], tools=[read, late])
    assert (chat.tools[1].deferred, chat.messages[-1].loads_tools) == (True, ["late"])
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": late}}
    chat = await translated([user(), {"role": "system", "content": [addition]}], tools=[read])
    assert (chat.tools[1].deferred, chat.messages[-1].loads_tools) == (True, ["late"])
    for fields in (
        {"tools": [late]},
        {"tools": [read, {"type": "tool_search_tool_bm25_20251119"}, late]},
        {"tools": [read, late], "tool_choice": {"type": "tool", "name": "late"}},
    ):
        assert not (await translated([user()], **fields)).tools[-1].deferred


async def test_a_call_loads_a_deferred_tool_whose_reference_is_gone():
    tools = [
        {"name": "search", "input_schema": {}},
        {"name": "read", "input_schema": {}, "defer_loading": True},
    ]
    assert (await translated([USE, user(result())], tools=tools)).messages[0].loads_tools == ["read"]


async def test_a_removed_tool_stays_in_the_prompt_and_cannot_be_called_until_it_is_added():
    tools = [{"name": name, "input_schema": {}} for name in ("read", "write")]
    removal, addition = [
        {"role": "system", "content": [{"type": kind, "tool": {"type": "tool_reference", "name": "write"}}]}
        for kind in ("tool_removal", "tool_addition")
    ]
    chat = await translated([user(), removal], tools=tools)
    assert (len(chat.tools), chat.allowed_tools) == (2, ["read"])
    assert chat.messages[-1].content == "Removed the tool write."
    assert (await translated([user(), removal, addition], tools=tools)).allowed_tools is None


async def test_a_history_that_anthropic_shortened_or_holds_is_never_lost_in_silence(client):
    summary = {"role": "assistant", "content": [{"type": "compaction", "content": "We baked."}]}
    assert (await translated([summary, user()])).messages[0].content == "We baked."
    created = await client.post(MESSAGES, json=message("say a", thread={"type": "create"}))
    assert (created.status_code, created.headers[HEADER]) == (200, "thread")
    for name, kind in (("thread", "continue"), ("compaction", "summarize")):
        response = await client.post(MESSAGES, json=message("say a", **{name: {"type": kind}}))
        assert response.status_code == 400 and f"{name}:" in response.text


async def test_a_subagent_reads_its_task_unless_openai_encrypted_it(client):
    def task(text):
        content = [{"type": "encrypted_content", "encrypted_content": text}]
        return {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": content}

    assert await turns_of(task("Count.")) == [("user", None, "Message from the agent /root:\nCount.")]
    response = await client.post(RESPONSES, json=respond([task("gAAAAABx")], max_output_tokens=2))
    assert response.headers[HEADER] == "encrypted_content"
    ok(await client.post(RESPONSES, json=respond("say a", previous_response_id=ok(response)["id"])))


async def test_an_output_may_name_its_tool_for_its_call():
    output = {"type": "function_call_output", "namespace": "goals", "name": "get", "output": "Done."}
    assert await turns_of(output) == [("tool", "goals__get", "Done.")]


async def test_an_unknown_item_is_left_out_at_the_end_too():
    hosted = [{"type": "local_shell_call"}, {"type": "local_shell_call_output"}]
    assert await turns_of({"role": "user", "content": "Go."}, *hosted) == [("user", None, "Go.")]


def test_chat_keeps_the_text_parts_of_other_apis_and_writes_no_note_in_the_models_own_turn():
    own = [{"type": "thinking", "thinking": "Hm."}, {"type": "output_text", "text": "Yes."}]
    turns = [{"role": "assistant", "content": own}, user({"type": "input_text", "text": "Go."})]
    chat = to_chat(
        ChatRequest.model_validate({"messages": turns}), Toolbox(Ignored()), Media(Ignored(), lambda: False)
    )
    assert [turn.content for turn in chat.messages] == ["Yes.", "Go."]


async def test_thinking_between_tools_is_on_only_after_a_call():
    thinking = {"type": "between_tools"}
    assert (await translated([user()], thinking=thinking)).reasoning_effort == "none"
    assert (await translated([USE, user(result())], thinking=thinking)).reasoning_effort == "medium"


async def test_the_billing_line_is_dropped_and_the_rest_stays():
    line = "x-anthropic-billing-header: cch=1;"
    for system in (f"{line}\nBake.", [{"type": "text", "text": text} for text in (line, "Bake.")]):
        assert (await translated([user()], system=system)).messages[0].content == "Bake."


async def test_a_limit_of_zero_says_nothing_and_caches_the_prompt(client):
    body = message("Warm " * 40, max_tokens=0)
    first, second = (
        ok(await client.post(MESSAGES, json=body)),
        add_up_message(await stream(client, MESSAGES, body)),
    )
    for reply in (first, second):
        assert (reply["content"], reply["stop_reason"], reply["usage"]["output_tokens"]) == (
            [],
            "max_tokens",
            0,
        )
    assert second["usage"]["cache_read_input_tokens"] >= 200


@given(st.text(st.sampled_from("\ud83d\ude42\\ud83"), max_size=8))
def test_only_lone_surrogates_are_replaced(text):
    mended = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert load_json(json.dumps(text).encode(), "It") == mended


async def test_half_an_emoji_inside_the_arguments_of_a_call(client):
    call = {"id": "k", "function": {"name": "tell", "arguments": '{"a": "\\ud83c \\udfff"}'}}
    history = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": "ok"},
        {"role": "user", "content": "Go."},
    ]
    assert (await whole(client, ask(messages=history, tools=[as_tool({})], max_tokens=3))).status == 200
