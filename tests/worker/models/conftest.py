import threading

import pytest
from huggingface_hub import constants, hf_hub_url

from shared.errors import StartupError
from tests.worker.models.builders import write_gguf
from tests.worker.models.stand_in import Hub
from worker.models import fetch


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty Hugging Face cache, with no token and no way to the network."""
    path = tmp_path / "home"
    monkeypatch.setattr(constants, "HF_HOME", str(path))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return path


@pytest.fixture
def refusal():
    """The one line with which `fetch` refuses a model."""

    def refusal(model):
        with pytest.raises(StartupError) as caught:
            fetch(str(model))
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal


@pytest.fixture
def hub(tmp_path, home, monkeypatch):
    with Hub(tmp_path / "hub") as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        # The library works this out from the endpoint once, on import.
        route = constants.HUGGINGFACE_CO_URL_TEMPLATE.partition("/{repo_id}")[2]
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}" + route)
        assert hf_hub_url("org/m", "file").startswith(hub.url)
        write_gguf(hub.root / "org/m/m-Q4_K_M.gguf")
        write_gguf(hub.root / "org/m/mmproj-Q4_K_M.gguf", arch="clip")
        write_gguf(hub.root / "org/m/Q8_0/m-Q8_0.gguf", parts=2)
        yield hub
        hub.shutdown()
