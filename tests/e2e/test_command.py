import asyncio
import os
import shlex
import signal
import site
import subprocess
import sys
import venv

import httpx
import psutil
import pytest

from tests.support.chat import PATH, ask, until
from tests.support.needs import EMBEDDING_MODEL, MODEL
from tests.support.processes import LLAMARELAY, ROOT
from tests.support.programs import program


def answers(server):
    body = ask("What is the capital of France?", model=MODEL, temperature=0, max_tokens=16)
    return "Paris" in httpx.post(server.url + PATH, json=body, timeout=60).text


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
def test_serve_leaves_no_process_behind(cluster, model_path, ending):
    server = cluster.serve(model_path, name=MODEL, env={"TMPDIR": str(cluster.folder)})
    family = psutil.Process(server.popen.pid).children(recursive=True)
    assert answers(server)
    server.signal(ending)
    assert server.popen.wait(30) == (0 if ending == signal.SIGINT else -signal.SIGKILL)
    survivors = psutil.wait_procs(family, timeout=5)[1]
    assert family and [process for process in survivors if process.status() != psutil.STATUS_ZOMBIE] == []
    assert "Traceback" not in server.log


def test_serve_needs_no_redis_server(cluster, model_path, tmp_path):
    server = cluster.serve(model_path, name=MODEL, env={"PATH": str(tmp_path)})
    assert "queueing in this process" in server.log
    assert answers(server)
    server.signal(signal.SIGINT)
    assert server.popen.wait(30) == 0


@pytest.mark.parametrize("has_redis", [True, False], ids=["redis", "in process"])
def test_serve_greets_with_a_working_line_for_each_model(
    cluster, model_path, embedding_model_path, has_redis
):
    env = {"TMPDIR": str(cluster.folder)} | ({} if has_redis else {"PATH": str(cluster.folder)})
    options = ["--port", "0", "--name", "chat", "--context", "4096", "--health-file", cluster.folder / "well"]
    server = cluster.spawn([*LLAMARELAY, "serve", MODEL, EMBEDDING_MODEL, *options], env=env)
    lines = server.wait_for("/embeddings -d").log.splitlines()
    requests = [shlex.split(line) for line in lines if line.startswith("  curl ")]
    chat, embedding = (httpx.post(url, content=body, timeout=60).json() for _, url, _, body in requests)
    assert chat["model"] == "chat" and chat["choices"][0]["message"]["content"]
    assert embedding["model"] == EMBEDDING_MODEL and len(embedding["data"][0]["embedding"]) == 384
    assert ("queueing in this process" in server.log) != has_redis
    family = psutil.Process(server.popen.pid).children(recursive=True)
    asyncio.run(until((cluster.folder / "well").exists))
    server.signal(signal.SIGINT)
    assert server.popen.wait(30) == 0 and "Traceback" not in server.log
    survivors = psutil.wait_procs(family, timeout=5)[1]
    assert [process for process in survivors if process.status() != psutil.STATUS_ZOMBIE] == []


def test_an_installed_copy_serves_from_a_folder_with_packages_of_the_same_names(
    cluster, model_path, tmp_path
):
    """The copy borrows this environment's dependencies, but not its link to the checkout."""
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT], check=True)
    subprocess.run([*pip, "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl")], check=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(os.linesep.join(site.getsitepackages()))
    for name in ("api", "shared", "worker", "cli"):
        (tmp_path / "project" / name).mkdir(parents=True)
        (tmp_path / "project" / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    assert answers(cluster.serve(MODEL, program=[python.with_name("llamarelay")], cwd=tmp_path / "project"))


def test_pull_prints_the_path_last(cluster, model_path):
    result = subprocess.run(
        [sys.executable, "-m", "cli", "pull", MODEL], cwd=ROOT, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, str(model_path))


@pytest.mark.parametrize(("option", "value"), [("--context", "9000"), ("--family", "klingon")])
def test_a_worker_that_cannot_start_ends_serve_with_its_one_line(cluster, model_path, option, value):
    command = [sys.executable, "-m", "cli", "serve", model_path, "--port", "0", option, value]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and value in line


def test_serve_ends_when_its_private_redis_does(cluster, model_path):
    program("redis-server")
    server = cluster.serve(model_path, env={"TMPDIR": str(cluster.folder)})
    children = psutil.Process(server.popen.pid).children()
    next(child for child in children if "redis" in child.name()).kill()
    assert server.popen.wait(30) == 1
    assert "redis-server has ended" in server.log.splitlines()[-1]
