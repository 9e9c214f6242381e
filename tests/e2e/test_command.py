import asyncio
import shlex
import signal
import subprocess
import sys

import httpx
import psutil
import pytest

from tests.support.chat import PATH, ask, until
from tests.support.needs import EMBEDDING_MODEL, MODEL, need_redis
from tests.support.processes import LLAMARELAY, ROOT


def answers(server):
    body = ask("What is the capital of France?", model=MODEL, temperature=0, max_tokens=16)
    return "Paris" in httpx.post(server.url + PATH, json=body, timeout=60).text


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
    if has_redis:
        need_redis()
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


def test_pull_prints_the_path_last(cluster, model_path):
    result = subprocess.run(
        [sys.executable, "-m", "cli", "pull", MODEL], cwd=ROOT, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, str(model_path))
