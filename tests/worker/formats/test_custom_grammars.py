"""Grammars that a request brings: for a custom tool's input, and for the answer."""

import json
import re

import pytest

from shared.errors import RelayError
from shared.protocol.events import Delta
from shared.protocol.job import Complete, Grammar
from tests.worker.formats.driving import NAMES, Barred, Run, make_job, own_format, tool
from worker.formats.prompt.instructions import write_calls

PATCH = """
start: "*** Begin" LF file+ "*** End" LF?
file: "*** Add: " /(.+)/ LF line+
line: "+" /(.*)/ LF -> added
%import common.LF
"""
ESCAPED_WORDS = ("\\n", '\\"', ");\\", '\\n"}', ': "*', ">*", "n+", "d\n", "d</", 'd"')


def custom(syntax, source):
    grammar = Grammar(syntax=syntax, source=source)
    return tool("edit", {"input": {"type": "string"}}).model_copy(update={"input_grammar": grammar})


def call_with(name, declared, text):
    chat_format = own_format(name, more_words=ESCAPED_WORDS)
    run = Run(chat_format, make_job(tools=[declared], tool_choice="required"))
    return run.write(write_calls(chat_format.family.calls, [("edit", {"input": text})])).end().calls


@pytest.mark.parametrize("name", NAMES)
def test_a_patch_goes_through_every_syntax_and_nothing_else_does(name):
    declared = custom("lark", PATCH)
    patch = '*** Begin\n*** Add: é.py\n+print("a\\n");\t# </b> <\n+\n+\x01\n*** End'
    for text in (patch, patch + "\n"):
        assert call_with(name, declared, text) == [("edit", {"input": text})]
    for text in ("", "x", patch[:-1], patch + "x", patch + "\n\n", patch.replace("+\n", "-\n")):
        with pytest.raises(Barred):
            call_with(name, declared, text)


@pytest.mark.parametrize("name", NAMES)
def test_any_input_matches_and_a_replay_goes_on_alike(name):
    pattern = r'[*"\\\n<]{1,3}(\t|d\n|東)?'
    job = make_job(tools=[custom("regex", pattern)], tool_choice="required", parallel_calls=False)
    first = Run(own_format(name, more_words=ESCAPED_WORDS), job.model_copy())
    finished = 0
    for seed in range(8):
        reply = first.fresh().babble(seed, 200, jump=bool(seed % 2))
        if reply.finish == "tool_calls":
            finished += 1
            assert re.fullmatch(pattern, reply.calls[0][1]["input"])
        replayed = first.fresh()
        for token in reply.tokens[: -seed - 1]:
            replayed.accept(token)
        assert replayed.babble(seed, 200).tokens == reply.tokens
    assert finished


@pytest.mark.parametrize(
    ("syntax", "source", "good", "bad"),
    [
        ("regex", r"^\d{2}/\w+?$", "12/ab", "12/"),
        ("regex", r"\s*a", " \n a", " "),
        ("regex", r"(?i)yes|no", "YES", "y"),
        ("lark", 'start: "(" NUMBER+ ")"\n%import common.NUMBER\n%ignore " "', "( 1 2)", "()"),
        ("lark", 'start: "<think>" /[a-z<]/ // <b>', "<think><", "<think>"),
        ("gbnf", 'root ::= word "s"\r\nword ::= [a-z]+ # a stem', "asses", "as!"),
        (
            "gbnf",
            'root ::= start Start\nstart ::= "\\u00e9\\x41\\[" .\nStart ::= [\\u4e00-\\u9fff]',
            "éA[\n東",
            "é",
        ),
        ("gbnf", 'root ::= "(" root* ")"', "(()())", "(()"),
    ],
)
def test_an_answer_follows_its_grammar_to_the_byte(syntax, source, good, bad):
    job = make_job(answer_grammar=Grammar(syntax=syntax, source=source), stop=[good[0]])
    for name, header in [
        ("generic", ""),
        ("qwen3", "<think>hm</think>"),
        ("gpt-oss", "<|channel|>final<|message|>"),
    ]:
        reply = Run(own_format(name), job).write(header + good).end()
        assert (reply.text, reply.finish) == (good, "stop")
        with pytest.raises(Barred):
            Run(own_format(name), job).write(header + bad).end()


def test_blank_lines_after_reasoning_are_not_part_of_the_answer():
    job = make_job(answer_grammar=Grammar(syntax="lark", source='start: "a" "b"\n%ignore " "'))
    assert Run(own_format("qwen3"), job).write("<think>hm</think>\n\na b").end().text == "a b"


@pytest.mark.parametrize("name", ["generic", "gpt-oss"])
@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"answer_grammar": Grammar(syntax="regex", source=" no")}, " no"),
        ({"answer_schema": {"const": {"a": 1}}}, json.dumps({"a": 1})),
    ],
)
def test_a_completion_is_held_too(name, fields, text):
    task = Complete(kind="complete", prompts=["Hi"], **fields)
    (reader,) = own_format(name).completion_readers(make_job().model_copy(update={"task": task}), task)
    delta = Delta(0)
    while not delta.finish:
        reader.accept(int(reader.allowed().argmax()), None, delta)
    assert (delta.text, delta.finish) == (text, "stop")


@pytest.mark.parametrize(
    ("syntax", "source"),
    [
        *(("regex", source) for source in ("(", "(?=a)b", "[^\\s\\S]", "a" * 300_000)),
        *(("lark", source) for source in ("", "start: a", "start: <[0]>", 'start[stop="x"]: /.*/', "{")),
        *(("gbnf", source) for source in ("", "root ::= a", 'root ::= "', "root ::= " + "(" * 5000)),
    ],
    ids=lambda value: value[:20],
)
def test_a_grammar_that_does_not_compile_is_a_400(syntax, source):
    jobs = {
        "tools": make_job(tools=[custom(syntax, source)]),
        "grammar": make_job(answer_grammar=Grammar(syntax=syntax, source=source)),
    }
    for param, job in jobs.items():
        with pytest.raises(RelayError, match="grammar does not compile") as refusal:
            own_format("generic").prepare(job)
        assert (refusal.value.status, refusal.value.param) == (400, param)
