"""What stops a command is one line that names its cause."""

import os
import socket
import subprocess
import sys

import pytest

from tests.support.processes import ROOT, free_port, run_llamarelay
from tests.support.seeing import write_seeing_model


def complaint(*arguments, env=None):
    result = run_llamarelay(*arguments, env=env)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("llamarelay: ")
    return line


@pytest.mark.parametrize("env", [{}, {"PATH": ""}], ids=["this PATH", "no redis-server"])
def test_a_path_that_is_no_model(tmp_path, env):
    path = tmp_path / "model.gguf"
    assert str(path) in complaint("serve", path, "--port", "0", env=env)
    path.write_text("<html>Not found</html>")
    assert "GGUF" in complaint("serve", path, "--port", "0", env=env)


def test_a_model_in_the_variable_is_one_path_whatever_it_holds(tmp_path):
    path = tmp_path / "my model, v2.gguf"
    path.write_text("<html>Not found</html>")
    env = {"LLAMARELAY_MODEL": str(path)}
    assert f"{path} is not a GGUF" in complaint("serve", "--port", "0", env=env)


def test_two_models_of_one_name_are_refused_before_either_is_read(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model.gguf").touch()
    line = complaint("serve", tmp_path / "model", tmp_path / "model.gguf", "--port", "0")
    assert "two models would be named 'model'" in line


def test_a_taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"{port}: Address already in use" in complaint("serve", "model.gguf", "--port", str(port))


@pytest.mark.parametrize("command", [["api", "--port", "0"], ["worker", "model.gguf"]], ids=["api", "worker"])
def test_an_unreachable_redis_is_named_without_its_password(command):
    port = free_port()
    line = complaint(*command, "--redis-url", f"redis://:hunter2@127.0.0.1:{port}")
    assert "cannot reach Redis" in line and str(port) in line and "hunter2" not in line


@pytest.mark.parametrize(
    "url", ["localhost:6379", "redis://:hunter/2@localhost", "redis+sentinel://localhost"]
)
def test_a_malformed_redis_url(url):
    line = complaint("api", "--port", "0", "--redis-url", url)
    assert "URL is not valid" in line and "hunter" not in line


def test_a_bad_setting_is_named_as_it_was_given():
    assert "--slots" in complaint("serve", "model.gguf", "--slots", "0")
    assert "LLAMARELAY_PORT" in complaint("api", env={"LLAMARELAY_PORT": "tcp://somewhere"})
    assert "--redis-url" in complaint("api", "--port", "0")


def test_a_llama_cpp_without_mtmd_says_so_only_for_a_model_that_sees(tmp_path):
    script = """if True:
        import sys
        from shared.settings import WorkerSettings
        from worker.models import fetch
        from worker.loading.load import load
        for mmproj in ("none", None):
            with load(fetch(sys.argv[1]), WorkerSettings(mmproj=mmproj, slots=1, gpu_layers=0)):
                print("loaded")
    """
    command = [sys.executable, "-c", script, write_seeing_model(tmp_path, "llama")]
    env = os.environ | {"MTMD_CPP_LIB": str(tmp_path)}
    result = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
    assert result.stdout == "loaded\n"
    assert "StartupError: this build of llama.cpp lacks mtmd" in result.stderr
