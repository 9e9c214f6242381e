from api.dialects.chat.request import ChatRequest
from api.dialects.chat.translate import to_chat, to_sampling
from api.dialects.common.request.media import Media
from api.dialects.common.request.tools import Toolbox
from api.http.ignored import Ignored
from shared.protocol.job import Message, Tool, ToolCall
from tests.support.chat import as_tool, ask


def chat(**fields):
    return to_chat(
        ChatRequest.model_validate(ask(**fields)), Toolbox(Ignored()), Media(Ignored(), lambda: False)
    )


def test_a_history_as_clients_echo_it_loses_nothing():
    call = {"id": "c1", "type": "function", "index": 0, "function": {"name": "f", "arguments": '{"a": 1'}}
    messages = [
        {
            "role": "developer",
            "content": [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}],
        },
        {"role": "user", "content": "Go.", "name": "Ada"},
        {"role": "assistant", "content": None, "reasoning": "Hm.", "tool_calls": [call], "parsed": None},
        {"role": "tool", "tool_call_id": "c1", "content": "done"},
        {"role": "assistant", "refusal": "No.", "reasoning_content": "Why?"},
    ]
    assert chat(messages=messages).messages == [
        Message(role="system", content="One.\nTwo."),
        Message(role="user", content="Go.", name="Ada"),
        Message(role="assistant", reasoning="Hm.", calls=[ToolCall(id="c1", name="f", arguments='{"a": 1')]),
        Message(role="tool", content="done", call_id="c1"),
        Message(role="assistant", content="No.", reasoning="Why?"),
    ]


def test_an_old_function_result_is_tied_to_its_call():
    messages = [
        {"role": "assistant", "function_call": {"name": "f", "arguments": {"é": 1}}},
        {"role": "function", "name": "f", "content": "done"},
    ]
    call, result = chat(messages=messages).messages
    assert call.calls == [ToolCall(id=result.call_id, name="f", arguments='{"é": 1}')]
    assert result.role == "tool"


def test_results_without_ids_find_their_calls_by_name_and_then_in_order():
    calls = [{"function": {"name": name}} for name in ("f", "g", "h")]
    results = [{"role": "tool", "name": name, "content": ""} for name in ("h", "other", None)]
    turn, *answers = chat(messages=[{"role": "assistant", "tool_calls": calls}, *results]).messages
    assert [answer.call_id for answer in answers] == [turn.calls[n].id for n in (2, 0, 1)]


def test_a_schema_counts_in_either_place_and_keeps_both_descriptions():
    def schema(**form):
        return chat(response_format={"type": "json_schema", **form}).answer_schema

    own = {"type": "integer", "description": "Own."}
    assert schema(schema=own) == schema(json_schema={"name": "out"}, schema=own) == own
    assert schema(json_schema={"schema": own, "description": "Own."}) == own
    assert schema(json_schema={"schema": own, "description": "More."})["description"] == "More.\nOwn."
    assert schema(json_schema={"name": "out", "strict": True}) == {"type": "object"}
    assert schema(json_schema={"schema": {}}) == {}
    assert schema(json_schema={"name": "out", "properties": {"a": own}}) == {"properties": {"a": own}}


def test_the_highest_effort_has_two_names():
    assert chat(reasoning_effort="max").reasoning_effort == "xhigh"


def test_a_choice_with_a_null_name_names_nothing():
    assert chat(tool_choice={"type": "none", "name": None}).tool_choice == "none"
    choice = {"type": "function", "name": "a", "function": None}
    assert chat(tools=[as_tool({}, "a")], tool_choice=choice).allowed_tools == ["a"]


def test_a_name_beside_the_function_and_no_parameters():
    tools = [{"type": "function", "name": "run", "function": {"description": "Runs.", "name": None}}]
    parameters = {"type": "object", "properties": {}}
    assert chat(tools=tools).tools == [Tool(name="run", description="Runs.", parameters=parameters)]


def test_a_named_choice_is_exactly_one_call():
    task = chat(tools=[as_tool({}, "a"), as_tool({}, "b")], tool_choice=as_tool(None, "b"))
    assert (task.tool_choice, task.allowed_tools, task.parallel_calls) == ("required", ["b"], False)


def test_allowed_tools_keep_their_mode():
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [as_tool(None, "a")]}}
    task = chat(tools=[as_tool({}, "a"), as_tool({}, "b")], tool_choice=choice)
    assert (task.tool_choice, task.allowed_tools, task.parallel_calls) == ("auto", ["a"], True)


def test_a_prediction_reaches_the_job():
    parts = [{"type": "text", "text": "a = "}, {"type": "text", "text": "1"}]
    assert chat(prediction={"type": "content", "content": parts}).prediction == "a = 1"


def test_every_sampling_field_reaches_the_job():
    fields = {
        "temperature": 0.5,
        "top_p": 0.9,
        "top_k": 7,
        "min_p": 0.1,
        "seed": -3,
        "n": 2,
        "presence_penalty": 0.2,
        "frequency_penalty": -0.3,
        "repetition_penalty": 1.1,
        "max_tokens": 9,
        "min_tokens": 4,
        "ignore_eos": True,
        "stop": ["x"],
        "top_n_sigma": 1.5,
    }
    request = ChatRequest.model_validate(ask(**fields, logit_bias={"5": -1}, logprobs=True, top_logprobs=3))
    assert to_sampling(request).model_dump(exclude_defaults=True) == {
        **fields,
        "logit_bias": {5: -1},
        "logprobs": 3,
    }
