"""Every template in llama.cpp's source that writes calls, against what it writes itself."""

import json
import re

import pytest

from shared.protocol.job import Grammar, Message, Picture, ToolCall
from tests.worker.formats.driving import Barred, Run, make_job, tool
from tests.worker.formats.test_properties import REQUESTS, check, check_any_reply, check_replay, fold
from tests.worker.formats.test_reference import HISTORIES, TOOLS
from worker.formats.prompt.instructions import write_calls
from worker.formats.reply_format import Phase

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]  # The first run fetches the templates.

WEATHER = tool("get_weather", {"days": {"type": "integer"}, "city": {"type": "string"}}, ["city"])
PARIS = {"city": "Paris", "days": 3}


@pytest.fixture(scope="module")
def own_syntax(source_formats):
    return {name: found for name, found in source_formats.items() if not found.family.name.startswith("gen")}


def prompt_of(chat_format, messages, **fields):
    tokens = chat_format.prompt(make_job(messages, **fields).chat, 0)
    return b"".join(chat_format.vocabulary.pieces[token] for token in tokens).decode()


def after_reasoning(chat_format, **fields):
    """A run in which the model has thought, if it can."""
    run = Run(chat_format, make_job(reasoning_effort="high", **fields))
    family, reply_format = chat_format.family, run.prepared.grammar.reply_format
    if reply_format.may_think or reply_format.start is Phase.REASONING:
        run.write(family.thinking.open if reply_format.may_think else "")
        run.write("Hm." + family.thinking.close + (family.channels.start if family.channels else ""))
        assert run.reply.reasoning == "Hm."
    return run


def test_all_are_served_in_their_own_syntax(source_templates, own_syntax):
    reads_calls = re.compile(r"""[.'"]tool_calls\b""")
    writers = {name for name, source in source_templates.items() if reads_calls.search(source)}
    assert len(writers) >= 62
    assert writers - own_syntax.keys() == set()


def test_no_prompt_contradicts_the_grammar(source_formats):
    """A call in the history stands in the prompt just as the grammar has the model write it."""
    call = ToolCall(id="call_0", name="get_weather", arguments=json.dumps(PARIS))
    history = [Message(role="user", content="Hi"), Message(role="assistant", calls=[call])]
    history.append(Message(role="tool", content="Rain", call_id="call_0"))
    for name, chat_format in source_formats.items():
        example = chat_format.example_call()
        assert example in prompt_of(chat_format, history, tools=[WEATHER]), name
        reply = after_reasoning(chat_format, tools=[WEATHER]).write(example).end()
        assert (reply.text, reply.calls) == ("", [("get_weather", PARIS)]), name


def test_an_answer_comes_without_its_wrapping_and_calls_may_follow_it(own_syntax):
    for name, chat_format in own_syntax.items():
        family = chat_format.family
        answer, closing = (family.channels.answer if family.channels else "") + "Sure.", family.closing
        ending = closing.end or "" if closing else ""
        for fields in ({}, {"tools": [WEATHER]}):
            assert after_reasoning(chat_format, **fields).write(answer + ending).end().text == "Sure.", name
        plain = Run(chat_format, make_job(reasoning_effort="none")).write(answer + ending).end()
        assert (plain.reasoning, plain.text) == ("", "Sure."), name
        calls = write_calls(family.calls, [("get_weather", PARIS)])
        if closing and closing.calls_open is not None:
            calls = closing.calls_open + calls.removeprefix(family.calls.open)
        elif closing or not calls.startswith(family.calls.trigger or "no trigger"):
            continue
        reply = after_reasoning(chat_format, tools=[WEATHER]).write(answer + calls).end()
        assert (reply.text, reply.calls) == ("Sure.", [("get_weather", PARIS)]), name


def test_a_custom_tools_grammar_holds_in_each_syntax(own_syntax):
    grammar = Grammar(syntax="lark", source='start: ("+" /.*/ "\\n")+')
    edit = tool("edit", {"input": {"type": "string"}}).model_copy(update={"input_grammar": grammar})
    for name, chat_format in {
        found.family.calls.arguments: (n, found) for n, found in own_syntax.items()
    }.values():
        good, bad = ({"input": text} for text in ("+a \"b\" 'c' \\n <d>\n+\n", "+a\n-b\n"))
        calls = [write_calls(chat_format.family.calls, [("edit", given)]) for given in (good, bad)]
        run = after_reasoning(chat_format, tools=[edit], tool_choice="required")
        assert run.write(calls[0]).end().calls == [("edit", good)], name
        with pytest.raises(Barred):
            after_reasoning(chat_format, tools=[edit], tool_choice="required").write(calls[1])


def test_no_history_loses_anything(own_syntax):
    lost = []
    for title, messages in HISTORIES.items():
        wanted = re.findall(r"K_[a-z]+", repr(messages) + repr(TOOLS))
        for name, chat_format in own_syntax.items():
            prompt = prompt_of(chat_format, messages, tools=TOOLS)
            lost += [(name, title, word) for word in wanted if word not in prompt]
    assert lost == []


def test_pictures_pass_through_each_template_in_their_order(source_formats):
    def showing(role, digest, **fields):
        return Message(role=role, content="ab", pictures=[Picture(at=1, digest=digest)], **fields)

    call = ToolCall(id="call_0", name="get_weather", arguments=json.dumps(PARIS))
    messages = [showing("user", "x"), Message(role="assistant", calls=[call])]
    messages += [showing("tool", "y", call_id="call_0"), showing("user", "x")]
    chat = make_job(messages, tools=[WEATHER]).chat
    for name, chat_format in source_formats.items():
        tokens = chat_format.prompt(chat, 0, {"x": [-1], "y": [-2]})
        places = [index for index, token in enumerate(tokens) if token < 0]
        assert [tokens[index] for index in places] == [-1, -2, -1], name
        assert {chat_format.vocabulary.pieces[tokens[index - 1]][-1:] for index in places} == {b"a"}, name


@pytest.mark.parametrize("part", range(4))
def test_the_derived_families_have_the_same_properties(source_formats, part):
    """One template stands for all whose replies have the same syntax."""
    derived = {
        (family.calls, family.channels, family.closing): chat_format
        for chat_format in source_formats.values()
        if (family := chat_format.family).name == "derived"
    }
    assert len(derived) > 20
    for seed, chat_format in list(enumerate(derived.values()))[part::4]:
        check_any_reply(chat_format, [seed])
        run = Run(chat_format, make_job(**REQUESTS["one call"]))
        check_replay(run.fresh(), seed)
        # A jump picks one of several end tokens, and a draw may pick another.
        jumped, stepped = (run.fresh().babble(seed, 80, jump=jump) for jump in (True, False))
        assert (jumped.deltas[:-1], jumped.finish) == (stepped.deltas[:-1], stepped.finish)
        reply = next(
            r for seed in range(99) if (r := run.fresh().babble(seed, 400, jump=True)).finish != "length"
        )
        check(reply, chat_format.family, REQUESTS["one call"])
        output = b"".join(run.token_table.pieces[token] for token in reply.tokens[:-1])
        reply_format = run.prepared.grammar.reply_format
        assert fold(reply_format, [bytes([byte]) for byte in output]) == fold(reply_format, [output])
