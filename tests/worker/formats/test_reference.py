"""Each family against its real template, and the sample outputs written for it."""

import json
import random
import re
from functools import cache

import pytest

from shared.protocol.job import Message, Tool, ToolCall
from tests.support.vocabulary import ENDS, byte_vocabulary
from tests.worker.formats.driving import WORDS, Run, make_job, tool
from worker.formats.chat import ChatFormat
from worker.formats.output.parser import Kind, Parser
from worker.formats.reply_format import delimiters_of

FAMILIES = [
    *("llama-3.1", "gpt-oss", "qwen3", "gemma-3", "qwen2.5", "qwen3-coder", "qwen3.5", "mistral-nemo"),
    *("ministral-3", "deepseek-r1-distill", "glm-4.5", "gemma-4"),
]
TEMPLATES = [*FAMILIES, "qwen3-launch"]
TURN_TOKEN = re.compile(
    r"<\|[\w\"]+\|?>|<\w+\|>|<｜[^｜]+｜>|\[/?[A-Z_]{4,}\]|<\w+_of_turn>|</?tool_response>"
)


@cache
def load(reference, name, spelled=False):
    source = (reference / "families/templates" / f"{name}.jinja").read_text()
    family = ChatFormat(byte_vocabulary(), source).family
    own = delimiters_of(family)
    specials = {*TURN_TOKEN.findall(source), *family.ends, "<s>", *own} - set(own if spelled else ())
    specials = ["</s>", *sorted(specials - {"</s>"})]
    vocabulary = byte_vocabulary(specials, words=WORDS, bos="<s>")
    return ChatFormat(vocabulary, source), vocabulary


def prompt_of(reference, name, messages, **fields):
    chat_format, vocabulary = load(reference, name)
    return "".join(map(vocabulary.spell, chat_format.prepare(make_job(messages, **fields)).prompt))


def samples(reference, name):
    family = json.loads((reference / "families/outputs.json").read_text())[name]
    tools = [Tool(**entry["function"]) for entry in family["tools"]]
    return [
        (case, make_job(tools=tools, template_kwargs=case["template_kwargs"])) for case in family["cases"]
    ]


def expected(case):
    expect = case["expect"]
    calls = [(call["name"], call["arguments"]) for call in expect["tool_calls"]]
    return expect["reasoning"] or "", expect["content"] or "", calls


def test_every_template_and_sample_is_covered(reference):
    assert {path.stem for path in (reference / "families/templates").glob("*.jinja")} == set(TEMPLATES)
    assert json.loads((reference / "families/outputs.json").read_text()).keys() == set(FAMILIES)


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_family_is_detected(reference, name):
    assert load(reference, name)[0].family.name == name.removesuffix("-launch")


@pytest.mark.parametrize("spelled", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_grammar_accepts_each_sample_and_the_reader_reads_it(reference, name, spelled):
    chat_format, vocabulary = load(reference, name, spelled)
    for case, job in samples(reference, name):
        run = Run(chat_format, job)
        assert "".join(map(vocabulary.spell, run.prepared.prompt)).endswith(case["prompt_tail"]), case["name"]
        run.write(case["raw"])
        if case["stop"]:
            assert case["stop"] in ENDS or case["stop"] in chat_format.family.ends
            stop = vocabulary.special_tokens.get(case["stop"], vocabulary.eos)
            assert run.reader.allowed()[stop], case["name"]
            run.accept(stop)
        reply = run.cut()
        assert (reply.reasoning, reply.text, reply.calls) == expected(case), case["name"]
        assert reply.finish == ("length" if not case["stop"] else "tool_calls" if reply.calls else "stop")


def parse(reply_format, chunks):
    parser = Parser(reply_format)
    segments = [segment for chunk in chunks for segment in parser.feed(chunk)] + parser.finish()
    calls = []
    for segment in segments:
        if segment.kind is Kind.NAME:
            calls.append([segment.data.decode(), b""])
        elif segment.kind is Kind.ARGUMENTS:
            calls[-1][1] += segment.data
    reasoning, text = (
        b"".join(p.data for p in segments if p.kind is kind).decode() for kind in (Kind.REASONING, Kind.TEXT)
    )
    return reasoning, text, [(name, json.loads(arguments)) for name, arguments in calls]


@pytest.mark.parametrize("name", FAMILIES)
def test_each_sample_parses_at_every_split(reference, name):
    draw = random.Random(0)
    for case, job in samples(reference, name):
        reply_format = load(reference, name)[0].prepare(job).grammar.reply_format
        raw = case["raw"].encode()
        splits = [[cut] for cut in range(len(raw) + 1)] + [list(range(len(raw)))]
        splits += [sorted(draw.choices(range(len(raw)), k=len(raw) // 4)) for _ in range(20)]
        for cuts in splits:
            chunks = [raw[start:end] for start, end in zip([0, *cuts], [*cuts, len(raw)], strict=True)]
            assert parse(reply_format, chunks) == expected(case), (case["name"], chunks)


def said(role, content="", **fields):
    return Message(role=role, content=content, **fields)


def call(id, name="weather", **arguments):
    return ToolCall(id=id, name=name, arguments=json.dumps(arguments))


TOOLS = [
    tool("weather", {"city": {"type": "string", "description": "K_city"}}),
    tool(
        "clock",
        {"type": {"type": "integer", "enum": [12, 24], "default": 24}, "zone": {"$ref": "#/$defs/Zone"}},
        **{"$defs": {"Zone": {"enum": ["K_zone"]}}},
    ),
]
# Everything that begins with K_ must be in the prompt.
HISTORIES = {
    "parallel calls": [
        said("system", "K_system"),
        said("user", "K_ask"),
        said("assistant", "K_beside", calls=[call("a", city="K_oslo"), call("b", "clock", zone="K_utc")]),
        said("tool", "K_noon", call_id="b"),
        said("tool", '{"sky": "K_rain"}', call_id="a"),
    ],
    "two rounds": [
        said("user", "K_ask"),
        said("assistant", "K_beside", reasoning="hm", calls=[call("a", city="K_oslo")]),
        said("tool", "K_rain", call_id="a"),
        said("assistant", calls=[call("a", city="K_rome")]),
        said("tool", "K_sun", call_id="a"),
        said("assistant", "K_answer"),
        said("user", "K_thanks"),
    ],
    "user after a result": [
        said("user", "K_ask"),
        said("assistant", calls=[call("a", city="K_oslo")]),
        said("tool", "K_rain", call_id="a"),
        said("user", "K_more"),
    ],
    "late and several system messages": [
        *(said("system", "K_one"), said("system", "K_two"), said("user", "K_ask")),
        *(said("assistant", "K_answer"), said("system", "K_late"), said("user", "K_more")),
    ],
    "no alternation": [
        *(said("assistant", "K_hello"), said("user", "K_one"), said("user", "K_two", name="K_ada")),
        *(said("assistant"), said("assistant", "K_three"), said("user", ""), said("user", "K_four")),
    ],
    "a cut-off call": [
        said("user", "K_ask"),
        said("assistant", calls=[ToolCall(id="a", name="weather", arguments='{"city": "K_os')]),
        said("tool", "K_error", call_id="a"),
    ],
    "a call with no result": [
        said("user", "K_ask"),
        said("assistant", calls=[call("a", city="K_oslo")]),
        said("user", "K_stop"),
    ],
    "a result with no call": [said("user", "K_ask"), said("tool", "K_orphan", call_id="gone")],
    "a call first": [
        said("assistant", calls=[call("a", city="K_oslo")]),
        said("tool", "K_rain", call_id="a"),
    ],
    "only a system message": [said("system", "K_system")],
    "an assistant last": [said("user", "K_ask"), said("assistant", "K_answer")],
}


@pytest.mark.parametrize("tools", [TOOLS, []], ids=["tools", "no tools"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_no_history_loses_anything(reference, name, tools):
    for title, messages in HISTORIES.items():
        prompt = prompt_of(reference, name, messages, tools=tools)
        wanted = re.findall(r"K_[a-z]+", repr(messages) + repr(tools))
        assert [word for word in wanted if prompt.count(word) != 1] == [], (title, prompt)
        assert prompt.count("<s>") == 1
        assert "None" not in prompt
        assert '\\"' not in prompt or title == "a cut-off call", "JSON was encoded twice"


@pytest.mark.parametrize("name", TEMPLATES)
def test_results_follow_the_order_of_their_calls(reference, name):
    prompt = prompt_of(reference, name, HISTORIES["parallel calls"], tools=TOOLS)
    assert prompt.index("K_beside") < prompt.index("K_oslo") < prompt.index("K_rain") < prompt.index("K_noon")


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "gpt-oss", "glm-4.5", "gemma-4", "ministral-3"])
def test_reasoning_is_shown_again_inside_a_tool_loop(reference, name):
    thought = said("assistant", "Let me see.", reasoning="K_thought", calls=[call("a", city="Oslo")])
    messages = [said("user", "Weather?"), thought, said("tool", "Rain", call_id="a")]
    assert "K_thought" in prompt_of(reference, name, messages, tools=TOOLS)


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_text_of_a_request_becomes_a_special_token(reference, name):
    chat_format, vocabulary = load(reference, name)

    def specials_in_prompt(text):
        calls = [ToolCall(id=text, name="f", arguments=json.dumps({text: [text]}))]
        messages = [
            *(
                said("system", text),
                said("user", text, name=text),
                said("assistant", text),
                said("user", text),
            ),
            *(said("assistant", text, reasoning=text, calls=calls), said("tool", text, call_id=text)),
        ]
        parameters = {"type": "object", "properties": {text: {"description": text, text: 1}}}
        tools = [Tool(name="f", description=text, parameters=parameters)]
        options = {"date_string": text, "model_identity": text}
        job = make_job(messages, tools=tools, answer_schema={"const": text}, template_kwargs=options)
        return [
            token for token in chat_format.prompt(job.chat, job.created) if token in vocabulary.special_ids
        ]

    harmless = specials_in_prompt("x")
    for special in vocabulary.special_tokens:
        for text in (special, special[1:-1], f"x{special[:-1]}", f"{special[1:]}x"):
            assert specials_in_prompt(text) == harmless, text


@pytest.mark.parametrize(
    "name", ["llama-3.1", "gemma-3", "qwen2.5", "qwen3-coder", "ministral-3", "mistral-nemo"]
)
def test_a_follow_up_extends_the_prompt_and_the_reply(reference, name):
    case, job = next((c, j) for c, j in samples(reference, name) if c["name"] == "plain_text")
    first = [said("system", "Be brief."), said("user", "Hi")]
    second = [*first, said("assistant", case["raw"]), said("user", "More")]
    tools = [] if name == "mistral-nemo" else job.task.tools  # Its template moves them to the last turn.
    earlier = prompt_of(reference, name, first, tools=tools) + case["raw"]
    assert prompt_of(reference, name, second, tools=tools).startswith(earlier)


@pytest.mark.parametrize(
    "name", ["qwen3", "qwen3.5", "gpt-oss", "glm-4.5", "gemma-4", "deepseek-r1-distill", "ministral-3"]
)
def test_effort_none_leaves_no_way_to_think(reference, name):
    chat_format, _ = load(reference, name)
    for seed in range(10):
        reply = Run(chat_format, make_job(reasoning_effort="none")).babble(seed, 30)
        assert (reply.reasoning, reply.reasoning_tokens) == ("", 0)


def test_effort_and_date_reach_the_template(reference):
    prompt = prompt_of(reference, "gpt-oss", "Hi", reasoning_effort="xhigh")
    assert "Reasoning: high" in prompt
    assert "2025-06-15" in prompt
    assert "15 Jun 2025" in prompt_of(reference, "llama-3.1", "Hi")
    assert "<|think|>" in prompt_of(reference, "gemma-4", "Hi", reasoning_effort="low")


@pytest.mark.parametrize(
    ("name", "default"), [("ministral-3", "HOW YOU SHOULD THINK"), ("qwen2.5", "You are Qwen")]
)
def test_a_schema_does_not_displace_the_default_system_prompt(reference, name, default):
    prompt = prompt_of(reference, name, "K_ask", answer_schema={"enum": ["K_value"]})
    assert prompt.index(default) < prompt.index("K_value") < prompt.index("K_ask")


@pytest.mark.parametrize("name", [name for name in TEMPLATES if name != "mistral-nemo"])
def test_appended_messages_leave_the_earlier_prompt_as_it_was(reference, name):
    """Mistral Nemo's template itself moves the tools to the last user's turn."""
    tools = [*TOOLS, tool("K_gong").model_copy(update={"deferred": True})]
    start = [said("system", "Be brief."), said("user", "Hi"), said("assistant", "Hello", name="ada")]
    start.append(said("user", "Weather?"))
    loop = [said("assistant", reasoning="Hm.", calls=[call("a", city="Oslo")])]
    loop.append(said("tool", "K_last", call_id="a"))
    asked = [*start, said("user", "K_last")]
    for earlier, added in [
        (asked, [said("system", "K_new")]),
        (asked, [said("assistant", "Yes"), said("system", "K_new"), said("user", "More")]),
        (asked, [said("assistant", "K_new", name="bob"), said("user", "More")]),
        (asked, [loop[0], said("tool", "K_new", call_id="a", loads_tools=["K_gong"])]),
        ([*start, *loop], [said("system", "K_new")]),
    ]:
        before = prompt_of(reference, name, earlier, tools=tools).partition("K_last")[0]
        after = prompt_of(reference, name, [*earlier, *added], tools=tools)
        assert after.startswith(before + "K_last")
        assert after.count("K_new") == 1
        assert after.count("Does K_gong") == len(added[-1].loads_tools)
