import re

import pytest

from cli.library import check_options
from cli.options import variable
from shared.settings import ApiSettings, LibrarySettings, ServeSettings, WorkerSettings
from tests.deploy.compose import read_services
from tests.deploy.stages import read_stages
from tests.support.needs import EMBEDDING_MODEL
from tests.support.processes import ROOT

EXAMPLE = (ROOT / ".env.example").read_text()
DOTENVS = {"none": None, "example": EXAMPLE, "uncommented": re.sub(r"^#(?=\w+=)", "", EXAMPLE, flags=re.M)}
FILES = {
    "cpu": ["compose.yaml"],
    "gpu": ["compose.yaml", "compose.gpu.yaml"],
    "vulkan": ["compose.yaml", "compose.vulkan.yaml"],
}


def settings_of(kind, service, monkeypatch):
    with monkeypatch.context() as patch:
        for name, value in service["environment"].items():
            patch.setenv(name, value)
        return kind()


def test_a_library_gets_its_config_and_no_model(tmp_path, monkeypatch):
    services = read_services(tmp_path, files=["compose.yaml", "compose.library.yaml"], dotenv=None)
    worker = settings_of(LibrarySettings, services["worker"], monkeypatch)
    check_options(worker, has_model=bool(services["worker"]["environment"][variable("model")]))
    assert str(worker.config.parent) in [volume["target"] for volume in services["worker"]["volumes"]]
    assert settings_of(ApiSettings, services["api"], monkeypatch).declare_model == []


@pytest.mark.parametrize("dotenv", DOTENVS)
@pytest.mark.parametrize("files", FILES)
def test_every_combination_is_accepted_by_compose_and_by_the_commands(tmp_path, monkeypatch, files, dotenv):
    services = read_services(tmp_path, files=FILES[files], dotenv=DOTENVS[dotenv])
    api = settings_of(ApiSettings, services["api"], monkeypatch)
    worker = settings_of(WorkerSettings, services["worker"], monkeypatch)
    assert api.declare_model == [worker.name]
    assert (api.host, api.port) == ("0.0.0.0", 8000)

    known = {variable(name) for name in ["model", *ServeSettings.model_fields]}
    for name, grace_s in [("api", api.grace), ("worker", worker.grace)]:
        service = services[name]
        assert {key for key in service["environment"] if key.startswith("LLAMARELAY_")} <= known
        assert int(service["stop_grace_period"].removesuffix("s")) > grace_s + 2
        declared = " ".join(
            rest for word, rest in read_stages()["llama-cuda"] + read_stages()[name] if word == "ARG"
        )
        assert all(argument in declared for argument in service["build"]["args"])
    targets = {"cpu": "worker", "gpu": "worker-cuda", "vulkan": "worker-vulkan"}
    assert services["worker"]["build"]["target"] == targets[files]

    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert [(name, port["host_ip"], port["published"]) for name, (port,) in published.items()] == [
        ("gateway", "127.0.0.1", "8000")
    ]


def test_the_embedder_is_a_worker_on_request_without_the_chat_models_settings(tmp_path, monkeypatch):
    assert "embedder" not in read_services(tmp_path, dotenv=EXAMPLE)
    chat_only = "LLAMARELAY_KV_TOKENS=9000\nLLAMARELAY_FAMILY=qwen\nLLAMARELAY_CHAT_TEMPLATE=/chat.jinja\n"
    chat_only += "LLAMARELAY_ALIAS=qwen\nLLAMARELAY_DRAFT_MODEL=org/small\nLLAMARELAY_MMPROJ=/mmproj.gguf\n"
    chat_only += "LLAMARELAY_ALLOW_PULL=true\n"
    services = read_services(tmp_path, dotenv=DOTENVS["uncommented"] + chat_only)
    embedder, worker = services["embedder"], services["worker"]
    assert embedder["environment"]["LLAMARELAY_MODEL"] == EMBEDDING_MODEL
    assert settings_of(LibrarySettings, embedder, monkeypatch) == LibrarySettings(
        redis_url=worker["environment"]["LLAMARELAY_REDIS_URL"], name="embed", threads=4, log_format="json"
    )
    different = {key for key in embedder | worker if embedder.get(key) != worker.get(key)}
    assert different == {"profiles", "image", "environment"}


@pytest.mark.parametrize("source", ["dotenv", "shell"])
def test_a_key_and_an_address_reach_only_their_own_services(tmp_path, source):
    values = {
        "LLAMARELAY_API_KEY": "a,b",
        "HF_TOKEN": "t",
        "LLAMARELAY_HOST": "0.0.0.0",
        "LLAMARELAY_PORT": "81",
    }
    given = values if source == "shell" else "\n".join(f"{name}={value}" for name, value in values.items())
    services = read_services(tmp_path, **{source: given})
    api, worker = services["api"]["environment"], services["worker"]["environment"]
    assert (api["LLAMARELAY_API_KEY"], api["HF_TOKEN"], api["LLAMARELAY_PORT"]) == ("a,b", "", "8000")
    assert (worker["LLAMARELAY_API_KEY"], worker["HF_TOKEN"]) == ("", "t")
    (port,) = services["gateway"]["ports"]
    assert (port["host_ip"], port["published"], port["target"]) == ("0.0.0.0", "81", 8000)
