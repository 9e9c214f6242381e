import os
import re
import subprocess
import time
import tomllib

import httpx
import pytest

from tests.deploy.stages import build, declared, read_stages
from tests.support.chat import LONG_SCHEMA, as_format, ask, whole
from tests.support.processes import ROOT, free_port
from tests.support.programs import output_of


def pins(path):
    return {line.partition(" ;")[0] for line in (ROOT / path).read_text().splitlines()}


def test_hadolint_passes():
    assert output_of("hadolint", "Dockerfile", cwd=ROOT) == ""


@pytest.mark.parametrize("target", ["api", "worker", "worker-cuda", "worker-vulkan"])
def test_no_image_runs_as_root(target):
    assert [rest for keyword, rest in read_stages()[target] if keyword == "USER"] == ["10001:10001"]


@pytest.mark.parametrize(
    ("group", "source"), [("api", "requirements.txt"), ("tracing", "requirements-dev.txt")]
)
def test_an_image_gets_the_versions_that_are_tested(group, source):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    locked = pins(f"deploy/requirements-{group}.txt")
    assert locked <= pins(source), "run `make lock`"
    wanted = {re.match(r"[\w-]+", name)[0] for name in project["dependency-groups"][group]}
    assert wanted <= {pin.partition("==")[0] for pin in locked}, "run `make lock`"
    assert project["dependency-groups"]["tracing"] == project["project"]["optional-dependencies"]["tracing"]


@pytest.mark.parametrize("target", ["worker", "worker-cuda", "worker-vulkan"])
def test_a_worker_is_healthy_only_while_its_file_is_fresh(tmp_path, target):
    image = declared(target, tmp_path)
    path = tmp_path / "tmp/healthy"

    def is_healthy():
        return (
            subprocess.run(image.commands["HEALTHCHECK"], env=image.env, capture_output=True).returncode == 0
        )

    assert not is_healthy()
    path.touch()
    assert is_healthy()
    os.utime(path, (time.time() - 20,) * 2)
    assert not is_healthy()


@pytest.mark.timeout(300)
async def test_the_api_stage_serves_with_only_its_own_packages(tmp_path, cluster, monkeypatch):
    monkeypatch.setenv("PIP_NO_COMPILE", "0")  # pip reads it backwards: this skips the bytecode.
    image, port = build("api", tmp_path), free_port()
    env = {**image.env, "LLAMARELAY_HOST": "127.0.0.1", "LLAMARELAY_PORT": str(port)}
    env |= {"LLAMARELAY_REDIS_URL": cluster.redis().url}

    def run(*command):
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    assert run(*image.commands["HEALTHCHECK"]).returncode == 1
    pod = cluster.spawn(image.commands["ENTRYPOINT"] + image.commands["CMD"], env=env, cwd=tmp_path)
    cluster.worker(step_s=0)
    pod.wait_for("listening on http")
    assert run(*image.commands["HEALTHCHECK"]).returncode == 0
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}") as client:
        outcome = await whole(client, ask(response_format=as_format(LONG_SCHEMA)))
        assert outcome.choices[0].finish == "stop"
        for path in ("/", "/static/main.js", "/static/swagger-ui-bundle.js", "/metrics", "/openapi.json"):
            assert (await client.get(path)).status_code == 200
    assert "test/scripted" in run("llamarelay", "status").stdout
    assert "The API image has no worker" in run("llamarelay", "worker", "model.gguf").stderr
