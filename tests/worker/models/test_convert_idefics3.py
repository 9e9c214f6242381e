"""A tiny Idefics3 checkpoint. tests/e2e/test_pictures.py has the real one read numbers."""

import json
from contextlib import closing

import numpy as np
import pytest

from tests.support.seeing import noise
from tests.worker.models.builders import CONFIG, llama_weights, write_checkpoint
from worker.llama.model import Model
from worker.llama.projector import Projector, TileShape
from worker.models import cache, fetch
from worker.models.pulled import list_pulled, remove

pytestmark = pytest.mark.usefixtures("home")

WIDTH, SIDE, PATCH = 32, 32, 4
VISION = {
    "hidden_size": WIDTH,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": SIDE,
    "patch_size": PATCH,
}
PREPROCESSOR = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4], "size": {"longest_edge": SIDE}}


def vision_weights():
    rng = np.random.default_rng(0)
    layer = {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
    layer |= {
        "layer_norm1": (WIDTH,),
        "layer_norm2": (WIDTH,),
        "mlp.fc1": (96, WIDTH),
        "mlp.fc2": (WIDTH, 96),
    }
    biased = {"embeddings.patch_embedding": (WIDTH, 3, PATCH, PATCH), "post_layernorm": (WIDTH,)}
    biased |= {f"encoder.layers.0.{name}": shape for name, shape in layer.items()}
    shapes = {f"vision_model.{name}.weight": shape for name, shape in biased.items()}
    shapes |= {f"vision_model.{name}.bias": shape[:1] for name, shape in biased.items()}
    shapes["vision_model.embeddings.position_embedding.weight"] = ((SIDE // PATCH) ** 2, WIDTH)
    shapes["connector.modality_projection.proj.weight"] = (64, 4 * WIDTH)
    return {f"model.{name}": rng.normal(0, 0.3, shape).astype(np.float16) for name, shape in shapes.items()}


def write_idefics3(folder, *, vision=None, extra=None):
    text = {name.replace("model.", "model.text_model."): value for name, value in llama_weights().items()}
    config = {"architectures": ["Idefics3ForConditionalGeneration"], "text_config": CONFIG}
    config |= {"vision_config": VISION | (vision or {}), "scale_factor": 2}
    write_checkpoint(folder, config=config, weights=text | vision_weights() | (extra or {}))
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    return folder


def encode(weights, image):
    """SigLIP and the connector as transformers defines them, on the weights as transformers stores them."""
    w = {".".join(name.split(".")[-2:]): value.astype(np.float64) for name, value in weights.items()}
    grid = SIDE // PATCH

    def linear(x, name):
        return x @ w[f"{name}.weight"].reshape(len(w[f"{name}.bias"]), -1).T + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    pixels = (np.array(image) / 255 - PREPROCESSOR["image_mean"]) / PREPROCESSOR["image_std"]
    patches = pixels.reshape(grid, PATCH, grid, PATCH, 3).transpose(0, 2, 4, 1, 3).reshape(grid**2, -1)
    x = linear(patches, "patch_embedding") + w["position_embedding.weight"]
    h = norm(x, "layer_norm1")
    q, k, v = (linear(h, f"{name}_proj").reshape(-1, 2, 16).transpose(1, 0, 2) for name in "qkv")
    scores = np.exp(q @ k.transpose(0, 2, 1) / 4)
    mixed = scores / scores.sum(-1, keepdims=True) @ v
    x = x + linear(mixed.transpose(1, 0, 2).reshape(-1, WIDTH), "out_proj")
    h = linear(norm(x, "layer_norm2"), "fc1")
    x = x + linear(h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2, "fc2")
    squares = norm(x, "post_layernorm").reshape(grid // 2, 2, grid // 2, 2 * WIDTH).transpose(0, 2, 1, 3)
    return squares.reshape(-1, 4 * WIDTH) @ w["proj.weight"].T


def test_the_projector_computes_what_its_source_does(tmp_path):
    file, image = fetch(f"{write_idefics3(tmp_path / 'm')}:F16"), noise(0, (SIDE, SIDE))
    with closing(Model(file.path)) as model, closing(Projector(file.projector, model, None, 1, None)) as eye:
        cut = eye.cut(image.size, image.tobytes())
        last = max(index for index, part in enumerate(cut.parts) if isinstance(part, TileShape))
        assert cut.encode(last).rows == pytest.approx(encode(vision_weights(), image), abs=0.02)


def test_the_projector_is_fetched_mended_and_removed_with_its_model(hub):
    write_idefics3(hub.root / "org/vlm")
    file = fetch("org/vlm")
    data = file.projector.read_bytes()
    assert fetch(str(file.path)).projector == file.projector
    file.projector.write_bytes(data[:-999])
    assert fetch("org/vlm").projector.read_bytes() == data
    assert [model.name for model in list_pulled()] == ["org/vlm"]
    remove("org/vlm")
    assert not list(cache.root().glob("*.*"))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"vision": {"hidden_act": "relu"}}, "hidden_act"),
        ({"vision": {"patch_size": 5}}, "do not fit together"),
        ({"extra": {"model.vision_model.head.probe": np.ones(4, np.float16)}}, "head.probe has no place"),
    ],
)
def test_another_encoder_is_refused(tmp_path, refusal, changes, reason):
    assert reason in refusal(write_idefics3(tmp_path / "m", **changes))
