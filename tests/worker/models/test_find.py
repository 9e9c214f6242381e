import shutil

import pytest

from tests.worker.models.builders import write_gguf
from worker.models import fetch, model_name

pytestmark = pytest.mark.usefixtures("home")


def test_a_file_is_named_after_its_stem(tmp_path, monkeypatch):
    path = write_gguf(tmp_path / "my modèle v1.5:a.GGUF")
    monkeypatch.chdir(tmp_path)
    found = fetch(path.name)
    assert (found.path, found.name, model_name(path.name)) == (path, "my modèle v1.5:a", "my modèle v1.5:a")


def test_a_link_keeps_its_own_name(tmp_path):
    (tmp_path / "model.gguf").symlink_to(write_gguf(tmp_path / "5af571cb"))
    assert fetch(str(tmp_path / "model.gguf")).name == "model"


def test_a_folder_is_named_after_itself_and_takes_a_quant(tmp_path, monkeypatch):
    for name in ("m-Q4_K_M.gguf", "Q8_0/m-Q8_0.gguf", "._m-Q4_K_M.gguf"):
        write_gguf(tmp_path / "mine" / name)
    monkeypatch.chdir(tmp_path / "mine")
    assert (fetch(".").name, fetch(".").path.name) == ("mine", "m-Q4_K_M.gguf")
    assert (fetch("../mine/:q8_0").name, fetch(".:q8_0").path.name) == ("mine:q8_0", "m-Q8_0.gguf")


def test_a_repo_is_named_as_typed_without_the_network(home):
    assert model_name("Qwen/Qwen3-4B-GGUF:q4_k_m") == "Qwen/Qwen3-4B-GGUF:q4_k_m"
    assert not home.exists()


def test_any_part_of_a_split_model_leads_to_the_first(tmp_path, refusal):
    write_gguf(tmp_path / "big.gguf", parts=3)
    found = fetch(str(tmp_path / "big-00002-of-00003.gguf"))
    assert (found.path.name, found.name) == ("big-00001-of-00003.gguf", "big")
    assert "has 3 part(s)" in refusal(shutil.copy(found.path, tmp_path / "renamed.gguf"))
    (tmp_path / "big-00003-of-00003.gguf").unlink()
    assert "big-00003-of-00003.gguf is missing" in refusal(found.path)


@pytest.mark.parametrize("parts", [1, 3])
def test_the_digest_follows_the_weights_and_not_the_place(tmp_path, parts):
    for folder, seed in (("a", 0), ("b", 0), ("tuned", 1)):
        write_gguf(tmp_path / folder / f"{folder}.gguf", seed=seed, parts=parts)
    a, b, tuned = (fetch(str(tmp_path / folder)).digest for folder in ("a", "b", "tuned"))
    assert a == b != tuned


def test_a_file_cut_anywhere_is_refused(tmp_path, refusal):
    path = write_gguf(tmp_path / "m.gguf")
    whole = path.read_bytes()
    for size in [*range(4, 450), len(whole) // 2, len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert "cut short" in refusal(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a GGUF"),
        (b"<!doctype html>", "not a GGUF"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"GGUF\x01\0\0\0" + bytes(64), "version 1"),
        (b"GGUF\x03\0\0\0" + b"\xff" * 64, "damaged"),
        (b"GGUF\x03\0\0\0" + bytes(64), "no weights"),
    ],
)
def test_a_file_that_is_no_model_is_refused(tmp_path, refusal, content, cause):
    (tmp_path / "m.gguf").write_bytes(content)
    assert cause in refusal(tmp_path / "m.gguf")


def test_a_projector_and_an_empty_folder_are_refused(tmp_path, refusal):
    assert "vision projector" in refusal(write_gguf(tmp_path / "mmproj-F16.gguf", arch="clip"))
    assert "neither a GGUF model nor safetensors" in refusal(tmp_path)


@pytest.mark.parametrize(
    "model", ["", "llama3", "llama3:8b", "./a/b", "models/m.gguf", "/a/b", "a/b/c", "a\nb"]
)
def test_a_wrong_name_says_what_model_may_be(refusal, model):
    assert "MODEL is a GGUF file, a folder, or a Hugging Face repo" in refusal(model)
