import errno
import json
import os

import numpy as np
import pytest
from gguf import GGUFReader, LlamaFileType
from llama_cpp import Llama

from tests.worker.models.builders import BYTE_LEVEL, TOKENIZER, llama_weights, write_checkpoint
from worker.loading.sampling_defaults import defaults_of
from worker.models import fetch, listing
from worker.models.convert import output
from worker.serving.sampling import SamplingDefaults

pytestmark = pytest.mark.usefixtures("home")


def converted(folder, **changes):
    return fetch(str(write_checkpoint(folder, **changes)))


def forward(weights, tokens):
    """Llama as transformers defines it, on the weights as transformers stores them."""
    w = {name.split(".")[-2]: value.astype(np.float64) for name, value in weights.items()}
    angles = np.arange(len(tokens))[:, None] * np.tile(100 ** (-np.arange(8) / 8), 2)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w[name]

    def heads(x, name):
        x = (x @ w[name].T).reshape(len(tokens), -1, 16).transpose(1, 0, 2)
        return x.repeat(4 // len(x), axis=0)

    def rotate(x):
        return x * np.cos(angles) + np.concatenate([-x[..., 8:], x[..., :8]], -1) * np.sin(angles)

    x = w["embed_tokens"][tokens]
    h = norm(x, "input_layernorm")
    scores = np.tril(np.exp(rotate(heads(h, "q_proj")) @ rotate(heads(h, "k_proj")).transpose(0, 2, 1) / 4))
    mixed = scores / scores.sum(-1, keepdims=True) @ heads(h, "v_proj")
    x = x + mixed.transpose(1, 0, 2).reshape(-1, 64) @ w["o_proj"].T
    h = norm(x, "post_attention_layernorm")
    gate = h @ w["gate_proj"].T
    x = x + (gate / (1 + np.exp(-gate)) * (h @ w["up_proj"].T)) @ w["down_proj"].T
    return norm(x, "norm") @ w["lm_head"].T


def test_every_quant_is_a_file_of_its_own_and_leaves_nothing_behind(tmp_path):
    folder = write_checkpoint(tmp_path / "m")
    files = {quant: fetch(f"{folder}:{quant.lower()}") for quant in listing.CONVERSIONS}
    for quant, file in files.items():
        assert (
            GGUFReader(file.path).fields["general.file_type"].contents() == LlamaFileType[f"MOSTLY_{quant}"]
        )
    assert set(files["F16"].path.parent.glob("*.*")) == {file.path for file in files.values()}
    assert fetch(str(folder)).path == files["Q8_0"].path


def test_a_smaller_quant_stays_near_the_source_model(tmp_path):
    tokens, path = list(range(3, 250, 20)), fetch(f"{write_checkpoint(tmp_path / 'm')}:Q5_K_M").path
    model = Llama(str(path), n_ctx=64, n_threads=1, logits_all=True, verbose=False)
    model.eval(tokens)
    expected = forward(llama_weights(), tokens)
    assert np.corrcoef(model.scores[: len(tokens)].ravel(), expected.ravel())[0, 1] > 0.98


def test_llama_cpp_computes_what_the_source_model_would(tmp_path):
    tokens = list(range(3, 250, 20))
    model = Llama(str(converted(tmp_path / "m").path), n_ctx=64, n_threads=1, logits_all=True, verbose=False)
    model.eval(tokens)
    expected = forward(llama_weights(), tokens)
    assert np.linalg.norm(model.scores[: len(tokens)] - expected) < 0.05 * np.linalg.norm(expected)


def test_the_form_of_the_source_does_not_change_the_result(tmp_path, monkeypatch):
    plain = converted(tmp_path / "plain").path.read_bytes()
    monkeypatch.setattr(output, "_PIECE_WEIGHTS", 200)
    wide = {name: value.astype(np.float32) for name, value in llama_weights().items()}
    rope = {"rope_theta": None, "rope_parameters": {"rope_type": "default", "rope_theta": 100.0}}
    assert converted(tmp_path / "other", shards=3, weights=wide, config=rope).path.read_bytes() == plain


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(tmp_path, encoding):
    folder = write_checkpoint(tmp_path / "windows")
    for path in folder.glob("*.json"):
        path.write_text(path.read_text("utf-8") + "\r\n", encoding)
    assert fetch(str(folder)).digest == converted(tmp_path / "plain").digest


def test_a_folder_converts_again_only_when_it_changes_or_the_result_is_damaged(tmp_path, capsys):
    first = converted(tmp_path / "m")
    assert fetch(str(tmp_path / "m")) == first
    assert capsys.readouterr().err.count("Converting") == 1
    os.truncate(first.path, 5000)
    assert fetch(str(tmp_path / "m")) == first
    assert converted(tmp_path / "m", weights=llama_weights(seed=1)).digest != first.digest


def test_start_and_end_tokens_and_the_template_are_carried_over(tmp_path):
    single = [{"SpecialToken": {"id": "ab", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    processor = {"type": "TemplateProcessing", "single": single}
    folder = write_checkpoint(tmp_path / "m", tokenizer={"post_processor": processor})
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [7, 257]}))
    (folder / "chat_template.jinja").write_text("the file wins")
    fields = GGUFReader(fetch(str(folder)).path).fields
    keys = ("add_bos_token", "bos_token_id", "eos_token_id", "eot_token_id")
    assert [fields[f"tokenizer.ggml.{key}"].contents() for key in keys] == [True, 256, 257, 7]
    assert fields["tokenizer.chat_template"].contents() == "the file wins"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"config": {"rope_scaling": {"rope_type": "llama3", "factor": 8}}}, "rope_scaling"),
        ({"config": {"rope_scaling": {"type": "linear", "factor": 2}}}, "rope_scaling"),
        ({"config": {"rope_parameters": {"rope_type": "yarn"}}}, "rope_parameters"),
        ({"config": {"hidden_act": "gelu"}}, "hidden_act"),
        ({"config": {"attention_bias": True}}, "attention_bias"),
        ({"config": {"quantization_config": {"bits": 4}}}, "already quantized"),
        ({"config": {"hidden_size": None}}, "lacks hidden_size"),
        ({"config": {"num_hidden_layers": 2}}, "lack model.layers.1"),
        ({"config": {"intermediate_size": 96}}, "has the shape"),
        ({"config": {"vocab_size": 100}}, "vocab_size"),
        ({"tokenizer": {"normalizer": {"type": "NFC"}}}, "normalizer"),
        ({"tokenizer": {"model": TOKENIZER["model"] | {"byte_fallback": True}}}, "byte_fallback"),
        ({"tokenizer": {"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}}}, "pre-tokenizer"),
        ({"tokenizer": {"added_tokens": []}}, "'<end>' is not in the vocabulary"),
        ({"weights": llama_weights() | {"model.norm.bias": np.ones(64, np.float32)}}, "model.norm.bias"),
        ({"weights": llama_weights() | {"model.norm.weight": np.ones(64, np.int8)}}, "is I8"),
        ({"weights": llama_weights() | {"model.norm.weight": np.full(64, np.nan, np.float32)}}, "NaN"),
    ],
)
def test_what_the_converter_does_not_know_is_refused(tmp_path, home, refusal, changes, cause):
    assert cause in refusal(write_checkpoint(tmp_path / "m", **changes))
    assert not list(home.rglob("*.gguf*"))


def test_damaged_sources_are_named(tmp_path, refusal):
    folder = write_checkpoint(tmp_path / "m", shards=2)
    os.truncate(folder / "model-1.safetensors", 5000)
    assert "model-1.safetensors is cut short" in refusal(folder)
    (folder / "model-1.safetensors").unlink()
    assert "model-1.safetensors is missing" in refusal(folder)
    (folder / "config.json").write_text("{,}")
    assert "config.json is not valid JSON" in refusal(folder)


def test_a_disk_that_fills_up_leaves_nothing_behind(tmp_path, home, refusal, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "Not enough disk space" in refusal(write_checkpoint(tmp_path / "m"))
    assert not list(home.rglob("*.gguf*"))


def test_the_models_own_sampling_settings_are_kept(tmp_path):
    folder = write_checkpoint(tmp_path / "m")
    (folder / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 20, "top_p": null}')
    file = fetch(str(folder))
    metadata = Llama(str(file.path), vocab_only=True, verbose=False).metadata
    found = defaults_of(file, lambda key: metadata.get(key, ""))
    assert found == SamplingDefaults(temperature=0.6, top_k=20)
