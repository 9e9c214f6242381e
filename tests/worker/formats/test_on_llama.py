"""What a model's file says about its format, on llama.cpp with each kind of memory and random weights."""

from contextlib import contextmanager

import gguf
import pytest

from benchmarks.stand_ins import Size, write_stand_in
from shared.errors import RelayError
from shared.protocol.events import Delta
from shared.protocol.job import Complete
from shared.settings import WorkerSettings
from tests.support.vocabulary import CHATML
from tests.worker.formats.driving import Reply, make_job, tool
from tests.worker.formats.test_detect import EACH, RAW, template
from worker.loading.load import load
from worker.models import fetch
from worker.serving.prepare import prepare

pytestmark = pytest.mark.slow

TOKENS = [*gguf.vocab.bytes_to_unicode().values(), "Ġa", "Ġb", "<|turn|>", "<|do|>", "<|done|>", "<|over|>"]
SUPPRESSED = [TOKENS.index("Ġa"), TOKENS.index("<|done|>")]
TAGS = template("<|do|>{{ call.name }}" + EACH + "<k>{{ key }}<v>" + RAW + "</v>{% endfor %}<|done|>")
each_memory = pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen35"])


@contextmanager
def served(folder, architecture, templates=None):
    donor = gguf.GGUFWriter(folder / "donor.gguf", architecture)
    donor.add_tokenizer_model("gpt2")
    donor.add_tokenizer_pre("gpt-2")
    donor.add_token_list(TOKENS)
    donor.add_token_types([3 if token.startswith("<|") else 1 for token in TOKENS])
    donor.add_token_merges(["Ġ a", "Ġ b"])
    donor.add_bos_token_id(TOKENS.index("<|turn|>"))
    donor.add_eos_token_id(TOKENS.index("<|over|>"))
    donor.add_array("tokenizer.ggml.suppress_tokens", SUPPRESSED)
    if templates:
        donor.add_chat_template([{"name": name, "template": text} for name, text in templates.items()])
    donor.write_header_to_file()
    donor.write_kv_data_to_file()
    donor.close()
    path = folder / "model.gguf"
    write_stand_in(path, architecture, Size(64, 4, 8), gguf.GGUFReader(folder / "donor.gguf"))
    settings = WorkerSettings(context=1024, threads=1, cache_disk_mb=0, gpu_layers=0)
    with load(fetch(str(path)), settings) as model:
        yield model


def answer(model, job):
    engine, log = model.engine(), []
    engine._add(prepare(model, job, [], log.extend)[0])
    while not engine._is_idle():
        engine._step()
    deltas = [event for event in log if isinstance(event, Delta)]
    return Reply([token for delta in deltas for token in delta.tokens], deltas)


@each_memory
def test_a_base_model_completes_without_its_suppressed_tokens(tmp_path, architecture):
    wanted = {SUPPRESSED[0]: 100, TOKENS.index("Ġb"): 50}
    job = make_job(max_tokens=8, logit_bias=wanted)
    with served(tmp_path, architecture) as model:
        completion = job.model_copy(update={"task": Complete(kind="complete", prompts=["Once"])})
        assert answer(model, completion).text == " b" * 8
        with pytest.raises(RelayError, match="no chat template"):
            answer(model, job)


@each_memory
def test_a_call_comes_in_the_syntax_of_the_tool_use_template(tmp_path, architecture):
    weather = tool("get_weather", {"city": {"const": "Paris"}, "days": {"enum": [3]}}, strict=True)
    job = make_job(tools=[weather], tool_choice="required", parallel_calls=False, reasoning_effort="none")
    with served(tmp_path, architecture, {"default": CHATML, "tool_use": TAGS}) as model:
        reply = answer(model, job)
        written = b"".join(model.vocabulary.pieces[token] for token in reply.tokens).decode()
    assert reply.calls == [("get_weather", {"city": "Paris", "days": 3})]
    assert written.strip() == "<|do|>get_weather<k>city<v>Paris</v><k>days<v>3</v><|done|><|over|>"
    assert set(SUPPRESSED).isdisjoint(reply.tokens)
