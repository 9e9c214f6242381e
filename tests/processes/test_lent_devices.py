"""A worker whose model lies on another process, which then fails."""

import signal
import socket

import httpx
import pytest
from huggingface_hub import constants

from cli.device import _address
from shared.settings import DeviceSettings
from tests.support.chat import exactly, midway
from tests.support.processes import run_llamarelay, stop
from tests.worker.llama.lent import lend
from tests.worker.models.builders import TOKENIZER, write_checkpoint
from worker.llama import lender, log
from worker.models import fetch

LETTER = TOKENIZER["model"]["vocab"]["a"]


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "home"))
    return fetch(str(write_checkpoint(tmp_path / "tiny", config={"max_position_embeddings": 2048}))).path


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (signal.SIGKILL, "lost the connection to the device at {}"),
        (signal.SIGSTOP, "the device at {} has not answered in"),
    ],
    ids=["killed", "frozen"],
)
async def test_a_lost_device_ends_its_worker_and_the_answer_moves(cluster, tiny, fault, cause):
    cluster.redis()
    device, pod = lend(cluster, gpu_memory_mb=50), cluster.api()
    worker = cluster.worker(tiny, name="tiny", threads=1, rpc=device.endpoint, rpc_timeout=2)
    async with httpx.AsyncClient(base_url=pod.url, timeout=60) as client:
        task, _ = await midway(client, exactly(1000, model="tiny", logit_bias={LETTER: 100}))
        device.signal(fault)
        cluster.worker(tiny, name="tiny", threads=1)
        outcome = await task
    assert outcome.tokens[1] == 1000 and len(set(outcome.workers)) == 2
    assert worker.popen.wait(30) != 0 and cause.format(device.endpoint) in worker.log


def test_an_idle_worker_notices_too_and_a_taken_device_is_explained(cluster, tiny):
    cluster.redis()
    device = lend(cluster, gpu_memory_mb=50)
    worker = cluster.worker(tiny, threads=1, rpc=device.endpoint)
    second = run_llamarelay("doctor", "--rpc", device.endpoint, "--rpc-timeout", 0.3)
    assert second.returncode == 1 and "serves one worker at a time" in second.stdout
    assert stop(device) == 0
    assert worker.popen.wait(30) != 0 and f"the device at {device.endpoint}" in worker.log


def test_another_address_than_loopback_needs_to_be_allowed():
    result = run_llamarelay("device", "--host", "0.0.0.0")
    assert (
        result.returncode == 1 and "can run code here" in result.stderr and "--allow-remote" in result.stderr
    )


def test_an_allowed_address_gets_a_warning(caplog):
    assert _address(DeviceSettings(host="0.0.0.0", allow_remote=True)) == "0.0.0.0"
    assert "only on a private link" in caplog.text


def test_a_taken_port_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run_llamarelay("device", "--port", taken.getsockname()[1], "--weights-dir", tmp_path)
    (line,) = result.stderr.splitlines()
    assert "cannot listen" in line and "in use" in line


def test_only_weights_that_were_written_whole_outlive_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "listeners", [])
    monkeypatch.setattr(lender, "_LEAST_FREE_DISK_BYTES", 0)
    whole, cut, on_a_full_disk, other = (tmp_path / name for name in ("a" * 16, "b" * 16, "c" * 16, "notes"))
    lender.keep_weights_in(tmp_path)
    for path in (whole, cut, on_a_full_disk, other):
        path.touch()
    log.listeners[0](f"[set_tensor] saved to '{whole}'")
    monkeypatch.setattr(lender, "_LEAST_FREE_DISK_BYTES", 10**30)
    log.listeners[0](f"[set_tensor] saved to '{on_a_full_disk}'")
    assert not on_a_full_disk.exists()
    lender.keep_weights_in(tmp_path)
    assert set(tmp_path.iterdir()) == {whole, other}
