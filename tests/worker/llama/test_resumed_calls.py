"""The sampler's chain and the grammars of tools, on llama.cpp's sliding-window and recurrent memories."""

import json
import re
from contextlib import closing

import pytest

from benchmarks.stand_ins import Size, write_stand_in
from shared.protocol.events import Delta
from shared.protocol.job import Dry, Grammar, Tool
from shared.settings import WorkerSettings
from tests.support.engine import Bench, job_of, tokens_of
from tests.support.scripted import VOCABULARY
from tests.support.vocabulary import CHATML
from worker.formats.chat import ChatFormat
from worker.llama.context import Context
from worker.llama.model import Model
from worker.serving.generation import GenerationModel

FORMAT = ChatFormat(VOCABULARY, CHATML)
CHAIN = {
    "dry": Dry(multiplier=1, allowed_length=1, breakers=["\n"]),
    "xtc_probability": 0.5,
    "xtc_threshold": 0.005,
    "typical_p": 0.9,
    "top_n_sigma": 3,
}
FLAGS = {"properties": {key: {"type": "boolean"} for key in "abc"}, "required": [*"abc"]}
SET = Tool(name="set", parameters=FLAGS)
GO = Tool(
    name="go", parameters={}, strict=True, input_grammar=Grammar(syntax="regex", source='go "[a-z]{20}"')
)


@pytest.fixture(scope="module", params=["gemma3", "qwen35"])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.gguf"
    write_stand_in(path, request.param, Size(64, layers=6, window_divisor=8), VOCABULARY.size)
    settings = WorkerSettings(slots=4, context=1280, kv_tokens=4096, threads=1)
    with closing(Model(path, 0)) as model, closing(Context(model, settings)) as context:
        yield GenerationModel("tiny", "", context, VOCABULARY, FORMAT)


def call_to(tool, **sampling):
    chat = {
        "tools": [SET, GO],
        "tool_choice": "required",
        "allowed_tools": [tool.name],
        "parallel_calls": False,
    }
    return job_of(chat=chat, **CHAIN, **sampling)


def arguments(events, choice=0):
    deltas = [event for event in events if isinstance(event, Delta) and event.choice == choice]
    return json.loads("".join(piece.arguments for delta in deltas for piece in delta.calls))


def test_arguments_come_in_any_order_and_a_custom_call_is_resumed(model):
    bench, custom = Bench(model), call_to(GO)
    unordered, whole = bench.run(call_to(SET, n=3), custom)
    orders = {"".join(arguments(unordered, choice)) for choice in range(3)}
    assert orders != {"abc"} and all(sorted(order) == [*"abc"] for order in orders)
    assert re.fullmatch('go "[a-z]{20}"', arguments(whole)["input"])

    before = [event for event in whole if isinstance(event, Delta)][:-10]
    (after,) = bench.run(custom, history=before)
    assert tokens_of(before + after) == tokens_of(whole)
    assert arguments(before + after) == arguments(whole)
