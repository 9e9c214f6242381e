"""What each worker of `serve` is given, and what `make run` passes on."""

import asyncio
import os
import shutil
import subprocess

import numpy as np
import pytest
from gguf import GGUFWriter, PoolingType

from cli import health_file
from cli.serve import cache_plan, memory_plan
from shared.errors import StartupError
from shared.settings import ServeSettings, WorkerSettings
from tests.support.chat import until
from tests.support.processes import ROOT
from worker.loading.prompt_cache import with_disk_tier
from worker.models import ModelFile

GB = 10**9
KV_BYTES = 24 * 8 * (128 + 128) * 2


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Plans for models of 1 GB, in 16 GB. Each is a header, and a hole for its weights."""
    monkeypatch.setattr("worker.llama.devices.usable_memory", lambda: 16 * GB)
    monkeypatch.setattr(cache_plan, "usable_memory", lambda: 16 * GB)

    def file(name):
        writer = GGUFWriter(path := tmp_path / f"{name}.gguf", "any")
        writer.add_context_length(512 if name == "embed" else 65536)
        writer.add_block_count(24)
        writer.add_embedding_length(2048)
        writer.add_head_count(16)
        writer.add_head_count_kv(8)
        if name == "embed":
            writer.add_pooling_type(PoolingType.MEAN)
        writer.add_tensor_info("output.weight", (GB // 4,), np.dtype(np.float32), GB)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        os.truncate(path, GB)
        return ModelFile(path, name, "")

    def plan(names, **options):
        workers = memory_plan.plan(
            {name: file(name) for name in names}, WorkerSettings(gpu_layers=0, **options)
        )
        return [worker.settings for worker in cache_plan.share_ram(workers)]

    return plan


def test_one_model_is_left_to_size_itself(plan):
    assert plan(["chat"], family="qwen") == [WorkerSettings(name="chat", family="qwen", gpu_layers=0)]


def test_what_is_meant_for_a_chat_model_passes_the_embedding_model_by(plan):
    common = {"context": 4096, "slots": 3, "threads": 2}
    own = {"kv_tokens": 8192, "family": "qwen", "chat_template": __file__}
    assert plan(["embed", "chat"], **common, **own) == [
        WorkerSettings(name="embed", gpu_layers=0, **common),
        WorkerSettings(name="chat", gpu_layers=0, **common, **own),
    ]


@pytest.mark.parametrize("count", [2, 5])
def test_default_pools_together_take_a_third_of_what_all_the_weights_leave(plan, count):
    pools = sum(each.kv_tokens for each in plan([f"chat{n}" for n in range(count)])) * KV_BYTES
    assert 0.95 < pools / ((16 - count) * GB / 3) <= 1


def test_an_option_that_cannot_hold_is_refused(plan):
    with pytest.raises(StartupError, match="one chat model, and there are 2"):
        plan(["a", "b"], family="qwen")
    with pytest.raises(StartupError, match="chat: --context 70000 is more than the 65536"):
        plan(["embed", "chat"], context=70000)


def test_a_given_name_is_the_first_models():
    assert memory_plan.names(["org/a", "org/a"], "first") == ["first", "org/a"]
    with pytest.raises(StartupError, match="two models would be named 'org/b'"):
        memory_plan.names(["org/a", "org/b"], "org/b")


async def test_the_health_file_is_as_old_as_that_of_the_stalest_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(health_file, "_POLL_S", 0.005)
    path = tmp_path / "healthy"
    async with health_file.joint_health(path, 2, tmp_path) as (first, second):
        first.touch()
        await asyncio.sleep(0.05)
        assert not path.exists()
        second.touch()
        os.utime(second, (1000, 1000))
        await until(lambda: path.exists() and path.stat().st_mtime == 1000)
        second.touch()
        await until(lambda: path.stat().st_mtime == first.stat().st_mtime)


@pytest.mark.parametrize(
    "models",
    [
        ["org/a:Q4_K_M"],
        ["org/a:Q4_K_M", "org/b"],
        ["folder:Q8_0", "org/b"],
        ["my models/it's, a.gguf"],
        ["my models:Q8_0"],
        ["~/my models"],
    ],
)
def test_make_run_splits_at_spaces_but_not_within_a_path(tmp_path, models):
    for folder in ("folder", "my models", ".venv/bin"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "my models/it's, a.gguf").touch()
    (echo := tmp_path / ".venv/bin/llamarelay").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    echo.chmod(0o755)
    shutil.copy(ROOT / "Makefile", tmp_path)
    command = ["make", "--silent", "--old-file=install", "run", f"MODEL={' '.join(models)}"]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    printed = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert printed.splitlines() == ["serve", *models]


def test_chat_models_divide_the_default_ram_of_the_prompt_cache(plan):
    first, embedder, second = plan(["a", "embed", "b"])
    spare = 13 * GB - (first.kv_tokens + second.kv_tokens) * KV_BYTES
    assert first.cache_ram_mb == second.cache_ram_mb == pytest.approx(spare / 4 / 2 / 1e6, abs=1)
    assert embedder.cache_ram_mb is None
    assert [each.cache_ram_mb for each in plan(["a", "b"], cache_ram_mb=7)] == [7, 7]


def test_the_disk_tier_is_a_default_that_any_option_and_any_trouble_overrides(tmp_path, monkeypatch):
    assert with_disk_tier(ServeSettings()).cache_disk_mb > 0
    for given in (ServeSettings(cache_disk_mb=0), ServeSettings(cache_dir=tmp_path)):
        assert with_disk_tier(given) == given

    def refuse(path):
        raise PermissionError

    monkeypatch.setattr(shutil, "disk_usage", refuse)
    assert cache_plan.describe_disk_tier(with_disk_tier(ServeSettings())) is None


def test_a_draft_model_is_for_one_chat_model(plan):
    with pytest.raises(StartupError, match="--draft-model is for one chat model, and there are 2"):
        plan(["chat", "other"], draft_model="org/small")
