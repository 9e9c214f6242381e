"""Plans carried out on llama.cpp, on the host, on lent devices, and on this machine's GPU if it has one."""

import logging
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import llama_cpp
import numpy as np
import pytest

from benchmarks.stand_ins import ARCHITECTURES, Size, write_stand_in
from shared.errors import StartupError
from shared.settings import WorkerSettings
from tests.support.conversations import chat, store_in, text
from tests.support.engine import Bench, tokens_of
from tests.support.processes import ROOT, QuickCluster, free_port
from tests.support.scripted import VOCABULARY
from tests.support.vocabulary import CHATML
from tests.worker.llama.lent import lend
from worker.engine.backend import Chunk
from worker.formats.chat import ChatFormat
from worker.llama import ggml, log
from worker.llama.context import Context
from worker.llama.devices import choose, local_devices, survey
from worker.llama.model import Model, OutOfMemory
from worker.loading.allocate import allocate
from worker.loading.starts import Starts
from worker.models import ModelFile
from worker.plan.facts import Device
from worker.plan.fit import plan_memory
from worker.plan.header import read_facts
from worker.plan.placement import Spill
from worker.serving.generation import GenerationModel

pytestmark = pytest.mark.slow

KINDS = ["llama", "gemma3", "gpt-oss", "qwen35"]
SMALL = {"context": 1024, "kv_tokens": 1024, "slots": 2, "threads": 1}


@pytest.fixture(scope="module")
def endpoints(tmp_path_factory):
    with QuickCluster(tmp_path_factory.mktemp("devices")) as cluster:
        yield [lend(cluster, gpu_memory_mb=400).endpoint for _ in range(2)]


@pytest.fixture(autouse=True)
def _hide_the_gpu(request, monkeypatch):
    if "on_gpu" not in request.fixturenames or not request.getfixturevalue("on_gpu"):
        monkeypatch.setattr("worker.llama.devices._local_gpus", list)


@pytest.fixture(params=[False, True], ids=["lent", "gpu"])
def on_gpu(request):
    if request.param and not local_devices():
        pytest.skip("this machine has no GPU")
    return request.param


@pytest.fixture
def one_device(on_gpu, request):
    return (
        {"device": [local_devices()[0].name]} if on_gpu else {"rpc": request.getfixturevalue("endpoints")[:1]}
    )


@pytest.fixture
def devices(on_gpu, request):
    """The GPU, or two lent devices with half of the layers each."""
    if on_gpu:
        return request.getfixturevalue("one_device")
    return {"rpc": request.getfixturevalue("endpoints"), "tensor_split": [1, 1]}


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    def stand_in(architecture, width=64):
        if not (path := folder / f"{architecture}-{width}.gguf").exists():
            write_stand_in(
                path,
                architecture,
                Size(width, layers=6 if width == 64 else 12, window_divisor=4),
                VOCABULARY.size,
            )
        return path

    folder = tmp_path_factory.mktemp("models")
    return stand_in


def allocated(path, **options):
    settings = WorkerSettings(**SMALL | options)
    return allocate(ModelFile(path, "tiny", path.name), read_facts(path), survey(settings), settings)


def logits(context):
    return context.decode([Chunk(0, 0, list(range(40, 90)), 1)])[0].copy()


def assert_it_computes_what_the_host_does(path, allocation):
    with closing(Model(path)) as model, closing(Context(model, WorkerSettings(**SMALL))) as context:
        expected = logits(context)
    is_lent = all(device.endpoint for device in allocation.plan.placement.devices)
    tolerance = 1e-3 if is_lent else 0.05 * expected.std()  # A GPU multiplies in half precision.
    np.testing.assert_allclose(logits(allocation.backend), expected, atol=tolerance)


def assert_the_plan_is_what_llama_cpp_allocates(path, **options):
    settings = WorkerSettings(threads=1, **options)
    plan = plan_memory(read_facts(path), survey(settings), settings)
    lines, reported = [], Counter()
    log.listeners.append(lines.append)
    with closing(Model(path, plan.placement)) as model, closing(Context(model, settings, plan.capacity)):
        log.listeners.remove(lines.append)
    planned = {
        each.device.endpoint or each.device.name: each.usage.total_bytes for each in plan.placement.shares
    }
    buffers = re.findall(r"(\w+)(?:\[(\S+)\])? \w+ buffer size = ([\d.]+) MiB", "\n".join(lines))
    for name, endpoint, mib in buffers:
        reported[endpoint or (name if name in planned else "")] += float(mib) * 2**20
    assert planned | {"": plan.placement.host.total_bytes} == pytest.approx(dict(reported), rel=0.1)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_plans_bytes_are_llama_cpps(stand_in, architecture):
    assert_the_plan_is_what_llama_cpp_allocates(stand_in(architecture, 256))


@pytest.mark.parametrize("architecture", KINDS)
def test_the_plans_bytes_are_llama_cpps_on_each_device(stand_in, devices, architecture):
    assert_the_plan_is_what_llama_cpp_allocates(stand_in(architecture, 256), kv_tokens=16384, **devices)


@pytest.mark.parametrize("kv_type", ["f16", "q8_0", "q4_0"])
def test_the_plans_bytes_are_llama_cpps_for_a_real_model(model_path, kv_type):
    assert_the_plan_is_what_llama_cpp_allocates(model_path, kv_type=kv_type, kv_tokens=4096)


@pytest.mark.parametrize("architecture", KINDS)
def test_devices_compute_the_same_and_their_cache_tiers_work(stand_in, devices, architecture, tmp_path):
    path, job = stand_in(architecture), chat(text(600, "system"), "Go.", temperature=0)

    def bench(context):
        store = store_in(tmp_path, write_through=True)
        return Bench(GenerationModel("tiny", "", context, VOCABULARY, ChatFormat(VOCABULARY, CHATML), store))

    with allocated(path, **devices) as split:
        used = [device.endpoint or device.name for device in split.plan.placement.devices]
        assert used == devices.get("rpc", devices.get("device"))
        assert_it_computes_what_the_host_does(path, split)
        split.backend.clear(0)
        first = bench(split.backend)
        (cold,) = first.run(job)
        first.run(chat(text(900, "other"), "Go."))
        (from_ram,) = first.run(job)
        assert first.engine.stats().ram_hit_tokens_total > 400
        first.model.store.disk.flush(30)
    with allocated(path, **devices | {"tensor_split": [1, 5][: len(used)]}) as other:
        second = bench(other.backend)
        (from_disk,) = second.run(job)
        assert second.engine.stats().disk_hit_tokens_total > 400
    assert tokens_of(cold) == tokens_of(from_ram) == tokens_of(from_disk)


def test_experts_run_on_the_host(stand_in, one_device, caplog):
    path = stand_in("gpt-oss")
    with caplog.at_level(logging.DEBUG), allocated(path, cpu_moe=True, **one_device) as split:
        assert split.plan.placement.spill == Spill(layers=0, expert_layers=6)
        assert_it_computes_what_the_host_does(path, split)
    assert (
        len(set(re.findall(r"blk\.(\d)\.ffn_up_exps\.weight .*overridden to (?:CPU|\w+_Host)", caplog.text)))
        == 6
    )


def test_a_device_that_is_too_small_spills(stand_in, one_device, caplog):
    path = stand_in("llama", 256)
    with allocated(path, gpu_memory_mb=40, **one_device) as split:
        assert 0 < split.plan.placement.spill.layers < 12
        assert_it_computes_what_the_host_does(path, split)
    assert "of 12 layers run on the CPU" in caplog.text


def test_a_plan_that_fails_in_the_warm_up_is_followed_by_a_smaller_one(stand_in, endpoints, monkeypatch):
    pools = []

    def warm_up(context):
        pools.append(context.capacity.kv_tokens)
        if len(pools) < 3:
            raise OutOfMemory("no room")

    monkeypatch.setattr(Context, "warm_up", warm_up)
    with allocated(stand_in("llama"), rpc=endpoints[:1], gpu_memory_mb=60, kv_tokens=None, slots=32) as found:
        assert pools[0] > pools[1] > pools[2] == found.backend.capacity.kv_tokens


def test_a_start_after_a_death_plans_smaller_and_the_next_does_not(stand_in, monkeypatch, tmp_path):
    def pool():
        with allocated(stand_in("llama"), context=None, kv_tokens=None) as found:
            return found.backend.capacity.kv_tokens

    def die(context):
        """Leaves the start's file as a killed process would: there, and with no lock on it."""
        (mark,) = tmp_path.glob("llamarelay/starts/*")
        assert Starts(f"{stand_in('llama').name} []").deaths == 0
        mark.with_name(mark.name + "-dead").touch()

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(Context, "warm_up", die)
        usual = pool()
    assert [pool(), pool()] == [usual // 2, usual]


def test_saved_state_is_named_by_its_type_and_by_flash_attention(stand_in):
    for kv_type in ("f16", "q8_0"):
        with allocated(stand_in("llama"), kv_type=kv_type) as found:
            assert found.backend.state_format.endswith(f", {kv_type}, flash attention on")


def test_a_window_that_the_header_does_not_show_still_limits_the_batch(stand_in, monkeypatch):
    monkeypatch.setattr("worker.plan.header._WINDOW_PERIODS", {})
    monkeypatch.setattr("worker.plan.fit.batch_tokens_on", lambda devices: 2048)
    with allocated(stand_in("gemma3")) as found:
        assert (found.plan.capacity.batch_tokens, found.backend.capacity.batch_tokens) == (2048, 512)


def test_only_the_cards_that_are_named_are_asked_for_their_memory(monkeypatch):
    def properties(index):
        asked.append(index)
        return ggml.Properties(b"CUDA%d" % index, b"A card", 0, 0, ggml.GPU)

    asked = []
    monkeypatch.setattr("worker.llama.devices._local_gpus", lambda: [0, 1, 2])
    monkeypatch.setattr(ggml, "device_name", lambda index: b"CUDA%d" % index)
    monkeypatch.setattr(ggml, "properties", properties)
    (card,) = survey(WorkerSettings(device=["cuda1"])).devices
    assert (card.name, card.free_bytes) == ("CUDA1", 0)  # A full card reports 0 of 0, and is no host memory.
    assert survey(WorkerSettings(device=["none"])).devices == ()
    with pytest.raises(StartupError, match="CUDA0, CUDA1, CUDA2, none"):
        survey(WorkerSettings(device=["CUDA3"]))
    assert asked == [1]


def test_a_build_elsewhere_brings_its_own_ggml(tmp_path):
    """Were the installed ggml asked for its devices, that build's GPU would go unseen."""
    shutil.copytree(Path(llama_cpp.__file__).with_name("lib"), tmp_path / "lib")
    script = """
import ctypes, llama_cpp
from worker.llama import ggml
own = llama_cpp.llama_cpp._lib.ggml_backend_reg_count
print(len({ctypes.cast(each, ctypes.c_void_p).value for each in (own, ggml.backend_count)}))
"""
    env = os.environ | {"LLAMA_CPP_LIB_PATH": str(tmp_path / "lib")}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, cwd=ROOT, text=True) == "1\n"


def test_an_absent_device_is_named():
    endpoint = f"127.0.0.1:{free_port()}"
    with pytest.raises(StartupError, match=f"cannot use --rpc {endpoint} .*Failed to connect"):
        survey(WorkerSettings(rpc=[endpoint]))


def test_a_device_under_two_names_counts_once(endpoints):
    names = [endpoints[0], endpoints[0].replace("127.0.0.1", "localhost")]
    assert [device.endpoint for device in survey(WorkerSettings(rpc=names)).devices] == names[:1]


def test_devices_are_chosen_as_llama_cpp_would_unless_they_are_named():
    lent, card = Device("RPC0", 1, 1, endpoint="a:1"), Device("Vulkan1", 1, 1)
    integrated = Device("Vulkan0", 1, 1, shares_host_memory=True)
    assert choose([lent, integrated, card], []) == [lent, card]
    assert choose([lent, integrated], []) == [lent, integrated]
    assert choose([lent, integrated, card], ["vulkan1", "Vulkan0"]) == [card, integrated]
    assert choose([card], ["none"]) == []
    with pytest.raises(StartupError, match="--device CUDA0 is not one of: Vulkan1, none"):
        choose([card], ["CUDA0"])
