"""When scripts/install builds llama.cpp, and with which flags. Its pip only notes what it was asked."""

import os
import shutil
import subprocess

import pytest

from tests.support.processes import ROOT


@pytest.fixture
def install(tmp_path):
    def program(path, body):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / path).chmod(0o755)

    def install(*, cards="", **env):
        program("bin/nvidia-smi", f"echo '{cards}'")
        (builds := tmp_path / "builds").write_text("")
        env |= {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "CXX": "true"}
        command = [tmp_path / "scripts/install", "requirements.txt"]
        said = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
        return builds.read_text().split(), said

    program(".venv/bin/pip", 'case "$*" in *llama-cpp-python*) echo "$CMAKE_ARGS" >>builds;; esac')
    program(".venv/bin/python", "")
    program("bin/nvcc", "")
    (tmp_path / ".venv/lib/python/site-packages/llama_cpp_python-1.dist-info").mkdir(parents=True)
    (tmp_path / "requirements.txt").write_text("llama-cpp-python==1\n")
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "scripts").mkdir()
    shutil.copy(ROOT / "scripts/install", tmp_path / "scripts")
    return install


def test_a_venv_that_lacks_a_part_is_rebuilt_once(install):
    first, second = install()[0], install()[0]
    assert "-DGGML_RPC=ON" in first and "-DGGML_CUDA=on" not in first and second == []


def test_a_card_and_the_toolkit_mean_cuda_until_that_is_declined(install):
    flags, said = install(cards="GPU 0: A card")
    assert "-DGGML_CUDA=on" in flags and "Found an NVIDIA card" in said
    assert "-DGGML_CUDA=off" in install(cards="GPU 0: A card", CMAKE_ARGS="-DGGML_CUDA=off")[0]
    assert install(cards="GPU 0: A card")[0] == []
