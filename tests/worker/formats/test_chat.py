import pytest

from shared.errors import RelayError, StartupError
from shared.protocol.job import Message, Tool, ToolCall
from tests.support.vocabulary import CHATML, CHATML_SPECIALS, byte_vocabulary
from tests.worker.formats.driving import NAMES, Barred, Run, make_job, own_format, tool
from worker.formats.chat import ChatFormat
from worker.formats.raw import RawReader

TOOLS = [tool("note", {"text": {"type": "string"}})]
ASK = Message(role="user", content="Hi")


def prompt(messages="Hi", template=CHATML, family=None, **fields):
    vocabulary = byte_vocabulary(["<|im_start|>", "<|im_end|>", "<s>"], bos=fields.pop("bos", None))
    tokens = ChatFormat(vocabulary, template, family).prepare(make_job(messages, **fields)).prompt
    return b"".join(vocabulary.pieces[token] for token in tokens).decode()


def test_a_plain_chat_is_just_the_template():
    assert prompt() == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize("template", [CHATML, "{{ bos_token }}" + CHATML])
def test_there_is_one_bos(template):
    assert prompt(template=template, bos="<s>") == "<s>" + prompt()


@pytest.mark.parametrize(
    ("template", "family", "cause"),
    [
        ("{% for %}", None, "does not compile"),
        ("chatml", None, "shows no messages"),
        (CHATML, "gpt-2", "gemma-3, gemma-4"),
    ],
)
def test_an_unusable_template_or_family_stops_the_start(template, family, cause):
    with pytest.raises(StartupError, match=cause):
        ChatFormat(byte_vocabulary(), template, family)


@pytest.mark.parametrize(
    ("param", "fields"),
    [
        ("ignore_eos", {"ignore_eos": True, "answer_schema": {}}),
        ("min_tokens", {"min_tokens": 2, "tools": TOOLS}),
        ("tool_choice", {"tools": TOOLS, "tool_choice": "required", "allowed_tools": []}),
        ("tools", {"tools": [Tool(name="f", parameters={"type": "string"})]}),
        ("response_format", {"answer_schema": {"$dynamicRef": "#node"}}),
        ("chat_template_kwargs", {"template_kwargs": {"messages": []}}),
        ("continue_final_message", {"continue_final": True}),
        (
            "messages",
            {"template": "{{ raise_exception('no') if fail }}" + CHATML, "template_kwargs": {"fail": 1}},
        ),
    ],
)
def test_what_cannot_be_served_is_a_400_that_names_its_field(param, fields):
    with pytest.raises(RelayError) as refusal:
        prompt(**fields)
    assert (refusal.value.status, refusal.value.param) == (400, param)


@pytest.mark.parametrize("template", [None, " "])
def test_a_base_model_starts_and_sends_a_chat_to_completions(template):
    chat_format = ChatFormat(byte_vocabulary(), template)
    with pytest.raises(RelayError, match="/v1/completions") as refusal:
        chat_format.prepare(make_job())
    assert refusal.value.status == 400


def test_a_template_for_tools_serves_the_chats_that_offer_some():
    vocabulary = byte_vocabulary()
    chat_format = ChatFormat(vocabulary, CHATML, tool_template="With tools." + CHATML)
    for fields, is_used in [
        ({}, False),
        ({"tools": TOOLS}, True),
        ({"tools": TOOLS, "tool_choice": "none"}, False),
    ]:
        text = "".join(map(vocabulary.spell, chat_format.prepare(make_job(**fields)).prompt))
        assert text.startswith("With tools.") == is_used


@pytest.mark.parametrize(
    "body", ["{% for _ in range(99999) %}{% set _ = messages[0].role %}{% endfor %}", "{{ 'x' * 99999 }}"]
)
def test_a_template_that_runs_or_writes_without_end_is_a_400(body, monkeypatch):
    monkeypatch.setattr("worker.formats.prompt.template.TIME_LIMIT_S", 0.1)
    template = "{% for _ in range(99999 if endless else 0) %}" + body + "{% endfor %}" + CHATML
    with pytest.raises(RelayError) as refusal:
        prompt(template=template, template_kwargs={"endless": True})
    assert (refusal.value.status, refusal.value.code) == (400, "context_length_exceeded")


def test_a_suppressed_token_is_never_allowed_or_forced():
    vocabulary = byte_vocabulary([*CHATML_SPECIALS, "<tool_call>"], words=["note"])
    vocabulary.suppressed = frozenset(vocabulary.encode("<tool_call>note"))
    suppressed = list(vocabulary.suppressed)
    assert not RawReader(vocabulary, make_job().sampling).allowed()[suppressed].any()
    chat_format = ChatFormat(vocabulary, CHATML)
    assert not Run(chat_format, make_job(tools=TOOLS)).reader.allowed()[suppressed].any()
    reply = Run(chat_format, make_job(tools=TOOLS, tool_choice="required")).babble(0, 80, jump=True)
    assert reply.pieces[0].name == "note"
    assert vocabulary.suppressed.isdisjoint(reply.tokens)


def test_the_schema_is_shown_briefly_ahead_of_the_users_text():
    properties = {"title": {"title": "Title", "type": "string", "description": "Short"}}
    schema = {"properties": properties, "required": ["title"], "additionalProperties": False}
    shown, _ = prompt(answer_schema=schema).split("<|im_start|>user")
    assert '{"properties": {"title": {"type": "string", "description": "Short"}}}' in shown


def test_a_template_without_a_system_role_gets_it_in_the_first_user_turn():
    template = "{{ raise_exception('no') if messages[0].role == 'system' }}" + CHATML
    assert prompt([Message(role="system", content="Be brief."), ASK], template) == prompt("Be brief.\n\nHi")


def test_a_late_system_message_stays_in_place_where_the_template_allows():
    first = [ASK, Message(role="assistant", content="Hello")]
    later = [*first, Message(role="system", content="Be brief."), ASK]
    assert prompt(later).startswith(prompt([ASK]) + "Hello<|im_end|>\n<|im_start|>system\nBe brief.")


def test_a_deferred_tool_is_shown_and_callable_only_once_it_is_loaded():
    tools = [*TOOLS, tool("gong").model_copy(update={"deferred": True})]
    loaded = [ASK, *[Message(role="user", content="More", loads_tools=["gong", "unknown"])] * 2]
    assert prompt(tools=tools) == prompt(tools=TOOLS)
    assert prompt(loaded, tools=tools).partition("More")[2].count("gong.") == 1
    assert "<tool_call>" in prompt(loaded, tools=tools[1:])
    call = '<tool_call>\n{"name": "gong", "arguments": {}}\n</tool_call>'
    assert Run(own_format("generic"), make_job(loaded, tools=tools)).write(call).end().calls == [("gong", {})]
    with pytest.raises(Barred):
        Run(own_format("generic"), make_job(tools=tools)).write(call)


def test_a_continued_message_is_left_open():
    messages = [ASK, Message(role="assistant", content="Well, ")]
    assert prompt(messages, continue_final=True) == prompt() + "Well, "


def test_a_template_that_always_opens_reasoning_is_closed_for_effort_none():
    template = CHATML.replace("assistant\n", "assistant\n<think>\n")
    assert prompt(template=template, reasoning_effort="none").endswith("<think>\n\n</think>\n\n")
    run = Run(ChatFormat(byte_vocabulary(), template), make_job())
    reply = run.write("hm</think>Yes").end()
    assert (reply.reasoning, reply.text) == ("hm", "Yes")


@pytest.mark.parametrize("name", [name for name in NAMES if name != "gpt-oss"])
def test_a_call_that_we_write_into_history_is_what_the_model_would_write(name):
    call = ToolCall(id="a", name="note", arguments='{"text": "rain"}')
    history = [ASK, Message(role="assistant", calls=[call]), Message(role="tool", content="ok", call_id="a")]
    first, second = (prompt(messages, family=name, tools=TOOLS) for messages in ([ASK], history))
    assert second.startswith(first)
    written = second.removeprefix(first).partition("<|im_end|>")[0]
    assert Run(own_format(name), make_job(tools=TOOLS)).write(written).end().calls == [
        ("note", {"text": "rain"})
    ]


def test_a_prompt_that_cannot_fit_is_refused_before_it_is_tokenized():
    chat_format = ChatFormat(byte_vocabulary(), CHATML)
    assert chat_format.prepare(make_job("<" * 1000), context=1100).prompt
    with pytest.raises(RelayError) as refusal:
        chat_format.prepare(make_job("<" * 100_000), context=1100)
    assert refusal.value.code == "context_length_exceeded"
