import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

from huggingface_hub import constants, hf_hub_download

from tests.worker.models.bert import write_bert
from tests.worker.models.builders import write_checkpoint, write_gguf
from worker.models import fetch, listing


def test_only_the_chosen_quant_and_the_projector_are_downloaded(hub):
    assert fetch("org/m").path.read_bytes() == (hub.root / "org/m/m-Q4_K_M.gguf").read_bytes()
    assert sorted(hub.downloads) == ["m-Q4_K_M.gguf", "mmproj-Q4_K_M.gguf"]
    split = fetch("org/m:q8_0")
    assert (split.name, split.path.name) == ("org/m:q8_0", "m-Q8_0-00001-of-00002.gguf")
    assert hub.downloads[2:] == ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
    for name in ("org/m", "org/m:q8_0", str(split.path)):
        assert fetch(name).projector.name == "mmproj-Q4_K_M.gguf"


def test_a_warm_cache_asks_the_hub_nothing_even_after_a_move(hub, home, tmp_path, monkeypatch):
    digest, requests = fetch("org/m").digest, hub.requests
    monkeypatch.setattr(constants, "HF_HOME", str(home.rename(tmp_path / "moved")))
    assert (fetch("org/m").digest, hub.requests) == (digest, requests)


def test_only_a_refresh_follows_the_repo_and_it_outlives_an_outage(hub):
    old = fetch("org/m")
    write_gguf(hub.root / "org/m/m-Q4_K_M.gguf", seed=1)
    hub.commit = "b" * 40
    assert fetch("org/m") == old
    new = fetch("org/m", refresh=True)
    assert new.digest != old.digest
    hub.status = 503
    assert fetch("org/m") == fetch("org/m", refresh=True) == new


def test_offline_any_spelling_and_another_tools_download_serve(hub, refusal, monkeypatch):
    path = fetch("org/m").path
    write_gguf(hub.root / "org/other/o-Q6_K.gguf")
    other = hf_hub_download("org/other", "o-Q6_K.gguf")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch("org/m:Q4_K_M").path == path
    assert fetch("org/other").path.samefile(other)
    assert "not in the cache, and HF_HUB_OFFLINE" in refusal("org/m:Q8_0")


def test_a_choice_made_offline_is_not_kept_as_the_default(hub):
    fetch("org/m:Q8_0")
    hub.status = 503
    assert "Q8_0" in fetch("org/m").path.name
    hub.status = None
    assert "Q4_K_M" in fetch("org/m").path.name


def test_a_deleted_or_cut_file_is_fetched_again(hub):
    found = fetch("org/m:Q8_0")
    found.path.with_name("m-Q8_0-00002-of-00002.gguf").resolve().unlink()
    assert fetch("org/m:Q8_0") == found
    os.truncate(found.path, 1000)
    assert fetch("org/m:Q8_0") == found


def test_each_failure_of_the_hub_is_one_line(hub, refusal):
    write_gguf(hub.root / "org/gated/m.gguf")
    assert "org/gated is gated" in refusal("org/gated")
    write_gguf(hub.root / "org/forbidden/m.gguf")
    assert "HTTP 403. Check the name and HF_TOKEN" in refusal("org/forbidden")
    assert "no such repo" in refusal("org/absent")
    assert "It has: Q8_0, Q4_K_M." in refusal("org/m:Q5_K_M")
    hub.status = 503
    assert "HTTP 503" in refusal("org/m")
    hub.shutdown()
    hub.server_close()
    assert "not in the cache, and the download from" in refusal("org/m")


def test_a_full_disk_is_seen_before_the_download(hub, refusal, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "Not enough disk space" in refusal("org/m")
    assert hub.downloads == []


def test_weights_that_cannot_convert_are_not_downloaded(hub, refusal):
    write_checkpoint(hub.root / "org/st", config={"architectures": ["Qwen3ForCausalLM"]})
    assert "Qwen3ForCausalLM" in refusal("org/st")
    assert "model.safetensors" not in hub.downloads


def test_an_embedding_repos_other_builds_are_not_downloaded(hub):
    folder = write_bert(hub.root / "org/bert")
    needed = listing.walk(folder)
    for spare in ("onnx/model.onnx", "onnx/config.json", "openvino/model.safetensors", "pytorch_model.bin"):
        (folder / spare).parent.mkdir(exist_ok=True)
        (folder / spare).write_text("another build")
    assert fetch("org/bert").digest == fetch(str(folder)).digest
    assert sorted(hub.downloads) == needed


def test_workers_that_start_together_download_and_convert_once(hub, home):
    folder = write_checkpoint(hub.root / "org/st", shards=2)
    needed = sorted(os.listdir(folder))
    for spare in ("consolidated.safetensors", "pytorch_model.bin"):
        (folder / spare).write_text("another copy of the weights")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_HOME": str(home), "HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", "from worker.models import fetch; print(fetch('org/st'))"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    workers = [subprocess.Popen(command, env=environment, text=True, **pipes) for _ in range(3)]
    printed, logged = zip(*(worker.communicate() for worker in workers), strict=True)
    assert set(printed) == {f"{fetch('org/st')}\n"}
    assert sorted(hub.downloads) == needed
    assert sum("Converting" in log for log in logged) == 1
