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

from tests.support.batches import ok
from tests.support.chat import PATH, exactly
from tests.support.needs import need_redis
from tests.support.processes import ROOT, free_port, run_llamarelay, stop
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
    assert list(cluster.folder.glob("llamarelay-*")) == []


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


def test_a_worker_that_cannot_start_ends_serve_though_another_has_its_name(cluster, tiny):
    url = cluster.redis().url
    cluster.worker(name=NAME)
    result = run_llamarelay("serve", tiny, "--port", "0", "--redis-url", url, "--family", "klingon")
    assert result.returncode == 1 and "klingon" in result.stderr and "Serving" not in result.stdout


def test_a_library_answers_nothing_before_it_knows_its_models(cluster, tiny):
    need_redis()
    config, port = cluster.folder / "models.toml", free_port()
    config.write_text(f'[models.a]\nsource = "{tiny}"\n')
    server = cluster.llamarelay("serve", "--config", config, "--port", port, env={"LLAMARELAY_NAME": ""})
    with httpx.Client(transport=httpx.HTTPTransport(retries=6), timeout=60) as client:
        assert client.get(f"http://127.0.0.1:{port}/v1/models/a").is_success
    assert stop(server) == 0


def upload(server, **options):
    files = {"file": ("in.jsonl", b"{}")}
    return ok(httpx.post(server.url + "/v1/files", data={"purpose": "batch"}, files=files, **options))["id"]


def stored(server, **options):
    return [file["id"] for file in ok(httpx.get(server.url + "/v1/files", **options))["data"]]


def test_files_and_keys_outlive_a_kill_and_a_second_serve_has_its_own(cluster, tiny):
    need_redis()
    first = cluster.serve(tiny, env={"LLAMARELAY_REQUIRE_KEY": "1", "LLAMARELAY_NAME": "earlier"})
    key = {"x-api-key": run_llamarelay("keys", "add", "ann").stdout.strip()}
    file = upload(first, headers=key)
    assert "earlier" in run_llamarelay("status").stdout

    beside = cluster.serve(tiny)
    assert stored(beside, headers=key) == []
    assert "--url" in run_llamarelay("status").stderr
    assert NAME in run_llamarelay("status", "--url", beside.url).stdout
    assert "ann" in run_llamarelay("keys", "list", "--url", first.url).stdout

    first.kill()
    again = cluster.serve(tiny, env={"LLAMARELAY_REQUIRE_KEY": "1"})
    assert stored(again, headers=key) == [file]
    assert [model["id"] for model in ok(httpx.get(again.url + "/v1/models", headers=key))["data"]] == [NAME]


def test_a_data_dir_is_one_serves_and_keeps_no_finished_prompt(cluster, tiny):
    need_redis()
    folder = cluster.folder / ("my data " + "long" * 30)
    server = cluster.serve(tiny, data_dir=folder)
    assert str(folder) in server.log
    assert "in use" in run_llamarelay("serve", tiny, "--port", "0", "--data-dir", folder).stderr
    ok(httpx.post(server.url + PATH, json=exactly(1, "zq7private", model=NAME), timeout=60))
    file = upload(server)
    assert stop(server) == 0
    kept = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert b"zq7private" not in kept and file[:12].encode() in kept


def test_without_redis_it_says_that_nothing_is_kept_and_what_is_lost(cluster, tiny):
    server = cluster.serve(tiny, env={"PATH": ""})
    assert "Nothing is kept" in server.log
    upload(server)
    assert NAME in run_llamarelay("status").stdout
    assert "no redis-server" in run_llamarelay("keys", "add", "ann").stderr
    assert stop(server) == 0
    assert server.log.splitlines()[-1].endswith("nothing was kept. files: 1")
