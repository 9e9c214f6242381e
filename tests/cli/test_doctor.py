import json

import pytest
from huggingface_hub import constants
from typer.testing import CliRunner

from cli.doctor.missing_gpu import Host, why_no_gpu
from cli.main import app
from cli.options import as_environment
from shared.errors import StartupError
from shared.settings import WorkerSettings
from tests.worker.models.bert import write_bert
from tests.worker.models.builders import write_checkpoint, write_gguf
from worker.models import fetch

NVIDIA, AMD = frozenset({"NVIDIA"}), frozenset({"AMD"})


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("cli.main.configure_logging", lambda settings: None)
    return lambda *words: CliRunner().invoke(app, ["doctor", *map(str, words)], catch_exceptions=False)


def test_it_shows_the_plan_and_the_format_that_the_options_give(doctor, tmp_path):
    words = [
        fetch(str(write_checkpoint(tmp_path / "m"))).path,
        "--context",
        64,
        "--slots",
        3,
        "--device",
        "none",
    ]
    report = json.loads(doctor(*words, "--family", "qwen3", "--gpu-layers", 9, "--cpu-moe", "--json").stdout)
    assert (report["plan"]["context"], report["plan"]["slots"], report["plan"]["devices"]) == (64, 3, [])
    assert report["format"]["family"] == "qwen3" and not report["format"]["detected"]
    assert "RPC" in report["build"]["backends"] and report["errors"] == []
    assert sum("has no effect" in note for note in report["notes"]) == 2
    result = doctor(*words)
    assert result.exit_code == 0 and "context 64" in result.stdout and "detected: yes" in result.stdout
    assert 'Call     <tool_call>\\n{"name": "get_weather", ' in result.stdout


def test_it_needs_no_model_and_knows_one_for_embeddings(doctor, tmp_path):
    assert json.loads(doctor("--json").stdout)["plan"] is None
    assert "embeddings by mean pooling" in doctor(fetch(str(write_bert(tmp_path / "m"))).path).stdout


@pytest.mark.parametrize(("architecture", "kind"), [("t5", "an encoder-decoder"), ("llada", "a diffusion")])
def test_a_model_that_needs_another_loop_is_refused_by_name(doctor, tmp_path, architecture, kind):
    write_gguf(tmp_path / "m.gguf", arch=architecture)
    result = doctor(tmp_path / "m.gguf")
    assert result.exit_code == 1 and "Build" in result.stdout and f"Error: m is {kind} model" in result.stdout


@pytest.mark.parametrize(
    "words",
    [["--rpc", "host"], ["--rpc", "host:70000"], ["--tensor-split", "0,0"], ["--tensor-split", "1,nan"]],
)
def test_a_bad_value_names_its_option(doctor, words):
    with pytest.raises(StartupError, match=f"^{words[0]}: "):
        doctor(*words)


def test_serve_passes_lists_and_flags_on_and_leaves_defaults_unset(monkeypatch):
    given = WorkerSettings(rpc=["a:1,b:2", "c:3"], tensor_split=["3,1"], cpu_moe=True)
    for name, value in as_environment(given, set(WorkerSettings.model_fields)).items():
        monkeypatch.setenv(name, value)
    child = WorkerSettings()
    assert (child.rpc, child.tensor_split, child.cpu_moe) == (["a:1", "b:2", "c:3"], [3, 1], True)
    assert "slots" not in child.model_fields_set


@pytest.mark.parametrize(
    ("host", "backend", "advice"),
    [
        (Host(), "CPU", "No GPU was found"),
        (Host(NVIDIA), "CUDA", "driver is not loaded"),
        (Host(NVIDIA, True), "CPU", "Install the CUDA toolkit. Run: CMAKE_ARGS=-DGGML_CUDA=on make run"),
        (Host(NVIDIA, True, True, "CUDA_VISIBLE_DEVICES"), "CUDA", "unset CUDA_VISIBLE_DEVICES"),
        (Host(AMD), "CPU", "CMAKE_ARGS=-DGGML_VULKAN=on make run"),
        (Host(AMD), "Vulkan", "--device /dev/dri"),
        (Host(AMD, render_nodes=(False,)), "Vulkan", "usermod -aG render"),
        (Host(AMD, render_nodes=(True,)), "Vulkan", "apt install mesa-vulkan-drivers"),
    ],
)
def test_an_unused_gpu_comes_with_the_command_that_mends_it(host, backend, advice):
    notes = why_no_gpu(host, [backend], ["the driver is old"])
    assert advice in " ".join(notes) and notes[-1] == "llama.cpp says: the driver is old"


def test_cards_are_found_on_the_bus(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Linux")
    for slot, kind, vendor in [("a", "0x030000", "0x1002"), ("b", "0x020000", "0x8086")]:
        (folder := tmp_path / "sys/bus/pci/devices" / slot).mkdir(parents=True)
        (folder / "class").write_text(kind + "\n")
        (folder / "vendor").write_text(vendor + "\n")
    assert Host.here(tmp_path).vendors == AMD
