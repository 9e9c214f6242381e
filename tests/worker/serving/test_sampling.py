import json

import pytest
from huggingface_hub import constants

from shared.protocol.job import Dry, Sampling
from tests.support.vocabulary import byte_vocabulary
from worker.loading.sampling_defaults import defaults_of
from worker.models import ModelFile
from worker.serving.sampling import SamplingDefaults, completed


def defaults(folder, config, metadata):
    (folder / "generation_config.json").write_text(config)
    return defaults_of(ModelFile(folder / "m.gguf", "m", ""), lambda key: metadata.get(key, "")).model_dump()


def test_each_default_comes_from_the_first_place_that_has_it(tmp_path):
    metadata = {"general.sampling.temp": "0.600000", "general.sampling.min_p": "0.000000"}
    found = defaults(
        tmp_path, "\ufeff" + json.dumps({"temperature": 2, "top_k": 20, "top_p": None}), metadata
    )
    assert found == {"temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0}


@pytest.mark.parametrize("config", ["{", "[1]", '{"top_p": 7, "top_k": "many", "temperature": NaN}'])
def test_what_cannot_be_used_is_logged_and_left_out(tmp_path, caplog, config):
    assert defaults(tmp_path, config, {}) == SamplingDefaults().model_dump()
    assert "cannot be" in caplog.text


def test_a_released_pods_job_is_sampled_as_it_says():
    assert completed(Sampling(seed=1), SamplingDefaults(), byte_vocabulary()) == Sampling(seed=1)


def test_a_breaker_counts_inside_a_token_and_across_tokens():
    sampling = Sampling(seed=1, dry=Dry(multiplier=1, breakers=["\n", "ab"]))
    found = completed(sampling, SamplingDefaults(), byte_vocabulary(words=[".\n"])).dry.breaker_tokens
    assert set(map(tuple, found)) == {(10,), (258,), (97, 98)}


def test_a_converted_repo_gets_the_settings_that_were_downloaded_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    snapshot = tmp_path / "models--a--b/snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "generation_config.json").write_text('{"top_k": 7}')
    assert defaults_of(ModelFile(tmp_path / "m.gguf", "a/b:Q8_0", ""), lambda key: "").top_k == 7
