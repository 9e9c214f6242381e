import pytest

from shared.errors import RelayError
from shared.protocol.job import Message
from tests.worker.formats.driving import Barred, Run, make_job, own_format, tool
from worker.formats.grammar.validation import validate

TOOLS = [tool("note", {"text": {"type": "string"}})]
CALL = '<tool_call>\n{"name": "note", "arguments": {"text": "rain"}}\n</tool_call>'
BOTH_WAYS = pytest.mark.parametrize("spelled", [False, True])


def start(family="qwen3", *, spelled=False, **fields):
    return Run(own_format(family, spelled=spelled), make_job(**fields))


def spelling(reply):
    return [bytes(entry.piece) for entry in reply.logprobs]


def test_a_stop_string_across_tokens_is_held_back_and_cut_from_the_logprobs():
    reply = start(stop=["he end"], logprobs=0).write("At the en, the end, more").end()
    assert (reply.text, reply.finish, reply.deltas[-1].stop) == ("At the en, t", "stop", "he end")
    assert spelling(reply) == [b"A", b"t", b" the", b" ", b"e", b"n", b", ", b"t"]


def test_the_start_of_a_stop_string_or_delimiter_comes_out_at_the_end():
    assert start(stop=["abc"]).write("x ab").end().text == "x ab"
    assert start(tools=TOOLS).write("x <tool").cut().text == "x <tool"


def test_stop_strings_leave_reasoning_and_calls_alone():
    reply = start(tools=TOOLS, stop=["rain"]).write(f"<think>rain</think>{CALL}").end()
    assert (reply.reasoning, reply.calls, reply.finish) == (
        "rain",
        [("note", {"text": "rain"})],
        "tool_calls",
    )


def test_a_character_that_is_never_completed_goes_with_its_logprobs():
    reply = start(logprobs=0).write(b"a\xf0\x9f\x8c\xa7\xf0\x9fb\xffc\xe6").cut()
    assert reply.text == "a🌧bc"
    assert spelling(reply) == [b"a", b"\xf0", b"\x9f", b"\x8c", b"\xa7", b"b", b"c"]
    assert [entry.logprob for entry in reply.logprobs] == [0, -1, -2, -3, -4, -7, -9]


@pytest.mark.parametrize("nothing", ["", " \n", "\u3000", b"\xe6", "<think>hm", "<think>hm</think>\n"])
def test_a_reply_cannot_end_before_it_has_said_something(nothing):
    assert not start().write(nothing).may_end()


def test_a_reply_cannot_be_whitespace_for_ever():
    with pytest.raises(Barred):
        start().write("\n" * 100)
    assert start().write("a" + "\n" * 100).end().text == "a" + "\n" * 100


def test_min_tokens_and_ignore_eos_hold_off_the_end():
    assert start(min_tokens=0).may_end()
    assert not start(min_tokens=3).write("a  b").may_end()
    assert start(min_tokens=3).write("a b c").may_end()
    assert start(min_tokens=3, stop=["b"]).write("a b c b d").end().text == "a b c "
    assert not start(ignore_eos=True).write("abc").may_end()


def test_framing_goes_but_indentation_stays():
    assert start().write("<think>\nhm\n</think>\n\n    pass\n").end().text == "    pass\n"
    assert start().write(" the word").end().text == "the word"


@BOTH_WAYS
@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS, "tool_choice": "none"}])
def test_no_call_opens_unless_one_may(fields, spelled):
    with pytest.raises(Barred):
        start(spelled=spelled, **fields).write("Sure. <tool_call>")


def test_a_control_token_is_never_allowed_in_a_reply():
    run = start()
    assert not run.reader.allowed()[run.token_table.vocabulary.special_tokens["<|im_start|>"]]
    assert run.write("<|im_start|>").end().text == "<|im_start|>"


@BOTH_WAYS
def test_from_its_delimiter_on_a_call_is_held_to_a_declared_tool(spelled):
    with pytest.raises(Barred):
        start(tools=TOOLS, spelled=spelled).write("Well. " + CALL.replace("note", "nope"))
    with pytest.raises(Barred):
        start(tools=TOOLS, spelled=spelled).write("<tool_call>x")


@pytest.mark.parametrize(
    ("family", "begun"),
    [
        ("qwen3", '<tool_call>\n{"name": "note", "arguments": {"text": "rain'),
        ("qwen3-coder", "<tool_call>\n<function=note>\n<parameter=text>\nrain"),
        ("gemma-4", '<|tool_call>call:note{text:<|"|>rain'),
    ],
)
def test_arguments_stream_and_a_cut_call_ends_in_length(family, begun):
    run = start(family, tools=TOOLS).write(begun)
    assert run.reply.raw_calls == [("note", '{"text": "rain')]
    assert not run.may_end()
    assert (run.cut().finish, run.reply.text) == ("length", "")


def test_a_delimiter_that_a_schema_quotes_is_spelled_out():
    run = start(answer_schema={"const": "</think><|im_end|>"}, reasoning_effort="none")
    reply = run.babble(0, 50, jump=True)
    assert (reply.text, reply.finish) == ('"</think><|im_end|>"', "stop")
    assert not set(reply.tokens[:-1]) & run.token_table.vocabulary.special_ids


def test_all_that_a_schema_fixes_is_forced():
    schema = {"properties": {"a": {"type": "boolean"}, "b": {"const": 1}}, "required": ["a", "b"]}
    run = start("smollm2", answer_schema=schema)
    for choice in ("f", ""):
        while not run.reply.finish and (forced := run.reader.forced()):
            for token in forced:
                run.accept(token)
        run.write(choice if run.reply.text.endswith(" ") or not choice else f'": {choice}')
    assert (run.reply.text, run.reply.finish) == ('{"a": false, "b": 1}', "stop")


@BOTH_WAYS
def test_reasoning_is_closed_at_its_budget_and_the_schema_binds_only_the_answer(spelled):
    run = start(spelled=spelled, reasoning_budget=4, answer_schema={"const": 1}).write("<think>abcd")
    with pytest.raises(Barred):
        run.write("e")
    reply = run.babble(0, 40, jump=True)
    assert (reply.reasoning, reply.reasoning_tokens, reply.text, reply.finish) == ("abcd", 4, "1", "stop")


def test_smollm2s_empty_list_leads_to_text_and_never_to_an_empty_reply():
    run = start("smollm2", tools=TOOLS).write("<tool_call>[]</tool_call>")
    assert not run.may_end()
    reply = run.write("\nHello").end()
    assert (reply.text, reply.calls, reply.finish) == ("Hello", [], "stop")
    with pytest.raises(Barred):
        start("smollm2", tools=TOOLS, tool_choice="required").write("<tool_call>[]")


def test_llama_can_call_or_answer_when_both_begin_with_a_brace():
    fields = {"tools": TOOLS, "answer_schema": {"properties": {"name": {"type": "string"}}}}
    assert start("llama-3.1", **fields).write('{"name": "note"}').end().text == '{"name": "note"}'
    reply = start("llama-3.1", **fields).write('{"name": "note", "parameters": {"text": ""}}').end()
    assert (reply.text, reply.calls) == ("", [("note", {"text": ""})])


@pytest.mark.parametrize(
    ("written", "value"), [("None", None), ("null", None), ("12", "12"), ("nullx", "nullx")]
)
def test_a_value_between_tags_gets_its_type_from_the_schema(written, value):
    tools = [tool("f", {"a": {"type": ["string", "null"]}})]
    call = f"<tool_call>\n<function=f>\n<parameter=a>\n{written}\n</parameter>\n</function>\n</tool_call>"
    assert start("qwen3-coder", tools=tools).write(call).end().calls == [("f", {"a": value})]


def test_call_ids_follow_from_job_choice_and_index():
    def ids(job_id, choice):
        run = Run(own_format("qwen3"), make_job(tools=TOOLS, id=job_id), choice)
        return [piece.id for piece in run.write(f"{CALL}\n{CALL}").end().pieces if piece.id]

    assert ids("a", 0) == ids("a", 0)
    assert len({*ids("a", 0), *ids("a", 1), *ids("b", 0)}) == 6


def test_a_continued_message_keeps_its_leading_space():
    messages = [Message(role="user", content="Hi"), Message(role="assistant", content="Here is")]
    assert start(messages=messages, continue_final=True).write(" the end").end().text == " the end"


@pytest.mark.parametrize(
    "fields", [{"answer_schema": {"type": "object"}}, {"tools": TOOLS, "tool_choice": "required"}]
)
def test_continuing_from_reasoning_alone_does_not_free_a_model_that_cannot_think(fields):
    messages = [Message(role="user", content="Hi"), Message(role="assistant", reasoning="Hm.")]
    with pytest.raises(Barred):
        start("qwen2.5", messages=messages, continue_final=True, **fields).write("Hello")


def test_tokens_outside_the_grammar_are_an_error_and_not_an_answer():
    for token in (ord("x"), start().token_table.end_token):
        with pytest.raises(RelayError) as failure:
            start("generic", answer_schema={"type": "object"}).write("{").accept(token)
        assert failure.value.status == 500


@pytest.mark.parametrize(
    ("text", "schema"),
    [("1", {"type": "string"}), ("{", {}), (f'"{"a" * 60}!"', {"pattern": "^(a|aa)+$"})],
    ids=["mismatch", "no JSON", "endless pattern"],
)
def test_a_finished_value_that_fails_its_check_is_an_error(text, schema):
    with pytest.raises(RelayError) as failure:
        validate(text, schema, "The answer")
    assert failure.value.status == 500


def test_a_deep_recursive_union_is_checked_in_time_or_given_up(monkeypatch):
    def union(*keys):
        nodes = [{"op": {"const": op}, "of": {"$ref": "#/$defs/d"}} for op in "abc"]
        branches = [{"properties": {key: node[key] for key in keys}} for node in nodes]
        return {"$ref": "#/$defs/d", "$defs": {"d": {"anyOf": branches}}}

    text = '{"op": "c", "of": ' * 30 + "0" + "}" * 30
    validate(text, union("op", "of"), "The answer")
    monkeypatch.setattr("worker.formats.grammar.validation.TIME_LIMIT_S", 0.05)
    with pytest.raises(RelayError, match="could not be checked"):
        validate(text, union("of", "op"), "The answer")


def test_a_cut_in_a_calls_delimiter_is_not_taken_for_the_json_answer():
    job = make_job(tools=[tool("f")], answer_schema={"type": "object"})
    reply = Run(own_format("generic", spelled=True), job).write("<tool").cut()
    assert (reply.text, reply.finish) == ("", "length")
