import pytest
from huggingface_hub import constants

from shared.errors import StartupError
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
