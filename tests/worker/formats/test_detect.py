"""Families derived from templates that were made up for these tests, and so are like no known row."""

import logging

import pytest

from shared.errors import StartupError
from tests.support.vocabulary import CHATML, byte_vocabulary
from tests.worker.formats.driving import Run, make_job, template_format, tool
from worker.formats.chat import ChatFormat
from worker.formats.prompt.instructions import write_calls
from worker.formats.prompt.template import Template

TOOLS = [
    tool("note", {"text": {"type": "string"}, "tags": {"type": "array"}, "pin": {"type": "boolean"}}, [])
]
NOTE = {"pin": True, "text": 'it\'s "7"\n<&', "tags": ["a", {"b": None}]}
EACH = "{% for key, value in call.arguments.items() %}"
RAW = "{{ value if value is string else value | tojson }}"


def template(call, opening="", closing=""):
    return (
        "{% if tools %}<|turn|>tools {{ tools | tojson }}<|over|>{% endif %}"
        "{% for message in messages %}<|turn|>{{ message.role }} "
        "{% if message.thought %}<|muse|>{{ message.thought }}<|mused|>{% endif %}{{ message.content }}"
        "{% if message.tool_calls %}" + opening + "{% for made in message.tool_calls %}"
        "{% set call = made.function %}" + call + "{% endfor %}" + closing + "{% endif %}<|over|>{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant {% endif %}"
    )


ELEMENTS = (
    "{% macro xml(value) %}{% if value is mapping %}{% for key, part in value.items() %}"
    "~<{{ key }}>{{ xml(part) }}~</{{ key }}>{% endfor %}{% elif value is string %}{{ value }}"
    "{% elif value is iterable %}{% for part in value %}~<li>{{ xml(part) }}~</li>{% endfor %}"
    "{% else %}{{ value | tojson }}{% endif %}{% endmacro %}"
)
SYNTAXES = {
    "<|do|>get_weather~<city>Paris~</city>~<days>3~</days><|done|>": ELEMENTS
    + template("<|do|>{{ call.name }}{{ xml(call.arguments) }}<|done|>"),
    '<|do|>0:get_weather {"city": "Paris", "days": 3};<|done|>': template(
        "{{ loop.index0 }}:{{ call.name }} {{ call.arguments | tojson }};", "<|do|>", "<|done|>"
    ),
    '<|do|>get_weather#call_0={"city": "Paris", "days": 3}': template(
        "<|do|>{{ call.name }}#{{ made.id }}{{ '=' + call.arguments }}"
    ),
    "<run get_weather><set city>Paris</set><set days>3</set></run get_weather>": template(
        "<run {{ call.name }}>" + EACH + "<set {{ key }}>" + RAW + "</set>{% endfor %}</run {{ call.name }}>"
    ),
    '<|do|>get_weather<k>city<v>"Paris"</v><k>days<v>3</v><|done|>': template(
        "<|do|>{{ call.name }}" + EACH + "<k>{{ key }}<v>{{ value | tojson }}</v>{% endfor %}<|done|>"
    ),
    '<|do|>get_weather(city="Paris", days=3)': template(
        "<|do|>{{ call.name }}("
        + EACH
        + "{{ key }}={{ value | tojson }}{{ ', ' if not loop.last }}{% endfor %})"
    ),
    '{"use": "get_weather", "with": {"city": "Paris", "days": 3}}': template(
        '{"use": "{{ call.name }}", "with": {{ call.arguments | tojson }}}'
    ),
}


@pytest.mark.parametrize("spelled", [False, True], ids=["tokens", "spelled"])
@pytest.mark.parametrize("example", SYNTAXES)
def test_a_new_syntax_is_learnt_with_its_reasoning(example, spelled):
    chat_format = template_format(SYNTAXES[example], spelled=spelled)
    assert (chat_format.family.name, chat_format.example_call()) == ("derived", example)
    calls = [("note", NOTE), ("note", {})]
    run = Run(chat_format, make_job(tools=TOOLS))
    reply = run.write("<|muse|>Hm.<|mused|>" + write_calls(chat_format.family.calls, calls)).end()
    assert (reply.reasoning, reply.text, reply.calls) == ("Hm.", "", calls)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("<|do|>{{ call.arguments | tojson }} by {{ call.name }}", "name before its arguments"),
        (
            "<|do|>{{ call.name }}" + EACH + "<k>{{ key }}<v>{{ value | e }}</v>{% endfor %}<|done|>",
            "derived: ",
        ),
    ],
    ids=["not derived", "disproved"],
)
def test_a_syntax_that_cannot_be_proved_gets_our_prompt_and_a_reason(call, reason, caplog):
    with caplog.at_level(logging.WARNING):
        chat_format = template_format(template(call))
    assert chat_format.family.name == "generic-thinking"
    assert reason in caplog.records[0].fields["reason"]
    run = Run(chat_format, make_job(tools=TOOLS))
    prompt = b"".join(run.token_table.pieces[token] for token in run.prepared.prompt).decode()
    assert "<tool_call>" in prompt
    assert "<|turn|>tools" not in prompt


def test_a_known_row_that_the_template_contradicts_is_not_used():
    example, source = next(reversed(SYNTAXES.items()))
    assert template_format("{# [TOOL_CALLS] [ARGS] #}" + source).example_call() == example


def test_a_named_family_that_the_template_contradicts_is_taught_by_our_prompt():
    chat_format = ChatFormat(byte_vocabulary(), next(iter(SYNTAXES.values())), "qwen3-coder")
    assert (chat_format.family.name, chat_format.family.tools_prompt) == ("qwen3-coder", "plain")
    assert "<function=get_weather>" in chat_format.example_call()


def test_a_tool_use_template_may_take_its_tools_for_granted():
    example, source = next(reversed(SYNTAXES.items()))
    source = source.replace("{% if tools %}", "{% if true %}")
    assert ChatFormat(byte_vocabulary(), CHATML, None, source).example_call() == example


def test_a_template_that_only_python_refuses_to_compile_is_named_as_the_cause():
    with pytest.raises(StartupError, match=r"does not compile \('break' outside loop"):
        template_format("{% break %}" + CHATML)


def test_a_template_that_never_ends_a_call_is_given_one_only_once(monkeypatch, caplog):
    monkeypatch.setattr("worker.formats.prompt.template.TIME_LIMIT_S", 0.1)
    histories, render = [], Template.render

    def spy(self, messages, *more, **options):
        histories.append(str(messages))
        return render(self, messages, *more, **options)

    monkeypatch.setattr(Template, "render", spy)
    endless = "{% for _ in range(99999) %}{% for _ in range(99999) %}{% endfor %}{% endfor %}"
    with caplog.at_level(logging.WARNING):
        assert template_format(template(endless)).family.name == "generic"
    assert "too long" in caplog.records[0].fields["reason"]
    assert sum("tool_calls" in history for history in histories) == 1
