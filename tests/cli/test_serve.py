"""The processes of `llamarelay serve`, on a tiny model with random weights."""

import os
import signal
import site
import subprocess
import sys
import venv

import httpx
import psutil
import pytest
from huggingface_hub import constants

from tests.support.chat import PATH, exactly
from tests.support.needs import need_redis
from tests.support.processes import ROOT, run_llamarelay
from tests.worker.models.builders import write_checkpoint
from worker.models import fetch

NAME = "tiny"


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "home"))  # The converted file goes there.
    monkeypatch.setenv("LLAMARELAY_THREADS", "1")
    monkeypatch.setenv("LLAMARELAY_NAME", NAME)
    return fetch(str(write_checkpoint(tmp_path / NAME))).path


def answers(server):
    reply = httpx.post(server.url + PATH, json=exactly(16, model=NAME), timeout=60).json()
    return reply["usage"]["completion_tokens"] == 16


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
def test_serve_leaves_no_process_behind(cluster, tiny, ending):
    need_redis()
    server = cluster.serve(tiny, env={"TMPDIR": str(cluster.folder)})
    family = psutil.Process(server.popen.pid).children(recursive=True)
    assert answers(server)
    server.signal(ending)
    assert server.popen.wait(30) == (0 if ending == signal.SIGINT else -signal.SIGKILL)
    survivors = psutil.wait_procs(family, timeout=5)[1]
    assert family and [process for process in survivors if process.status() != psutil.STATUS_ZOMBIE] == []
    assert "Traceback" not in server.log


def test_an_installed_copy_serves_from_a_folder_with_packages_of_the_same_names(cluster, tiny, tmp_path):
    """The copy borrows this environment's dependencies, but not its link to the checkout."""
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT], check=True)
    subprocess.run([*pip, "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl")], check=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(os.linesep.join(site.getsitepackages()))
    for name in ("api", "shared", "worker", "cli"):
        (tmp_path / "project" / name).mkdir(parents=True)
        (tmp_path / "project" / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    assert answers(cluster.serve(tiny, program=[python.with_name("llamarelay")], cwd=tmp_path / "project"))


@pytest.mark.parametrize(("option", "value"), [("--context", "9000"), ("--family", "klingon")])
@pytest.mark.parametrize("has_redis", [True, False], ids=["redis", "in process"])
def test_a_worker_that_cannot_start_ends_serve_with_its_one_line(tiny, option, value, has_redis):
    if has_redis:
        need_redis()
    env = {} if has_redis else {"PATH": ""}
    result = run_llamarelay("serve", tiny, "--port", "0", option, value, env=env)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and value in line


def test_serve_ends_when_its_private_redis_does(cluster, tiny):
    need_redis()
    server = cluster.serve(tiny, env={"TMPDIR": str(cluster.folder)})
    children = psutil.Process(server.popen.pid).children()
    next(child for child in children if "redis" in child.name()).kill()
    assert server.popen.wait(30) == 1
    assert "redis-server has ended" in server.log.splitlines()[-1]


def test_a_plain_serve_caches_prompts_in_a_folder_of_its_own_and_says_so(cluster, tiny):
    env = {"LLAMARELAY_CACHE_DISK_MB": "", "XDG_CACHE_HOME": str(cluster.folder / "cache")}
    server = cluster.serve(tiny, env=env)
    (line,) = [line for line in server.log.splitlines() if "--cache-disk-mb 0" in line]
    assert f"{cluster.folder}/cache/llamarelay/prompts, up to " in line
    assert f'cache_dir="{cluster.folder}/cache/llamarelay/prompts"' in server.log
