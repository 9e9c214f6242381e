"""Read a model's sizes from its file's header, layer by layer, by the rules of llama.cpp's loader.

Where an architecture has a rule that is not known here, a layer counts as attending to everything, which is
an upper bound.
"""

import re
from collections import defaultdict
from math import prod
from pathlib import Path
from typing import Any

from shared.errors import StartupError
from worker import gguf_file
from worker.gguf_file import Tensor
from worker.plan.facts import Facts, Layer

EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
"""Matches the names of the tensors that hold experts."""

_POOLINGS = {1: "mean", 2: "cls", 3: "last", 4: "rank"}
_CLASSIFIER = ("cls.weight", "cls.output.weight")
_INPUTS = ("token_embd.", "per_layer_token_embd.", "position_embd.", "token_types.")
_RECURRENT = re.compile(r"\.(ssm_|shortconv\.|time_mix_)")
_KEYS = re.compile(r"\.attn_(k|kv_a_mqa)\.")
_FULL_ATTENTION_FIRST = ("cohere2moe", "laguna", "smallthinker")
# Every nth layer attends to everything, and the others to a window. Most files do not say so themselves.
_WINDOW_PERIODS = {
    **dict.fromkeys(("gemma2", "gpt-oss"), 2),
    **dict.fromkeys(("afmoe", "cohere2", "exaone-moe", "exaone4", "llama4", "olmo2"), 4),
    **dict.fromkeys(("limite", "mellum", "muse-glimmer", *_FULL_ATTENTION_FIRST), 4),
    "gemma3n": 5,
    "gemma3": 6,
    "gemma-embedding": 6,
    "plamo3": 8,
}
_DEFAULT_WINDOWS = {"gemma2": 4096, "llama4": 8192}
_MOST_PICTURE_TOKENS = 4096  # mtmd's limit where a tile is as large as its picture.
_F32 = 4


def read_facts(path: Path) -> Facts:
    try:
        return facts_of(*gguf_file.contents(path))
    except (TypeError, IndexError) as error:
        raise StartupError(f"{path} has sizes in its header that make no sense: {error}") from error


def projector_bytes(path: Path) -> int:
    """Its weights, and the activations of its largest tile under flash attention."""
    values, tensors = gguf_file.contents(path)

    def number(key: str) -> int:
        return value if isinstance(value := values.get(f"clip.vision.{key}"), int) else 0

    patches = (number("image_size") // max(number("patch_size"), 1)) ** 2
    patches = max(patches, _MOST_PICTURE_TOKENS * number("spatial_merge_size") ** 2)
    activations = patches * (number("feed_forward_length") + 4 * number("embedding_length")) * _F32
    return sum(tensor.size for tensor in tensors) + activations


def facts_of(values: dict[str, Any], tensors: list[Tensor]) -> Facts:
    keys = _Keys(values)
    blocks: dict[int | None, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        block = re.match(r"blk\.(\d+)\.", tensor.name)
        blocks[int(block[1]) if block else None].append(tensor)
    count = min(keys.get("block_count"), gguf_file.MAX_LAYERS)
    layers = tuple(_layer(keys, index, blocks[index]) for index in range(count))
    named = {tensor.name: tensor for tensor in blocks[None]}
    table = named.get("token_embd.weight", Tensor("", (0,), 0))
    is_causal = bool(keys.get("attention.causal", True))
    return Facts(
        architecture=keys.architecture,
        trained_context=keys.get("context_length"),
        layers=layers,
        input_bytes=sum(each.size for each in blocks[None] if each.name.startswith(_INPUTS)),
        output_bytes=sum(each.size for each in blocks[None] if not each.name.startswith(_INPUTS)),
        tied_bytes=table.size if is_causal and "output.weight" not in named else 0,
        vocabulary_size=table.shape[-1],
        width=keys.get("embedding_length"),
        activation_width=_activation_width(keys),
        window=_window(keys) if any(layer.has_window for layer in layers) else 0,
        pooling=pooling_of(values, tensors),
        is_causal=is_causal,
        classifier=tuple(prod(named[name].shape[1:]) for name in _CLASSIFIER if name in named),
    )


def pooling_of(values: dict[str, Any], tensors: list[Tensor]) -> str | None:
    """Most cross-encoders' files name none, and only their head shows what they are."""
    keys = _Keys(values)
    has_head = "bert" in keys.architecture and any(tensor.name in _CLASSIFIER for tensor in tensors)
    return _POOLINGS.get(keys.get("pooling_type"), "rank" if has_head else None)


class _Keys:
    """The metadata under the architecture's name. Any number there may instead be one for each layer."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.architecture = str(values.get("general.architecture", ""))
        self._values = values

    def raw(self, key: str) -> Any:
        return self._values.get(f"{self.architecture}.{key}")

    def get(self, key: str, default: int = 0, layer: int | None = None) -> int:
        """Without a layer, the largest of all layers."""
        value = self.raw(key)
        if isinstance(value, tuple) and value:
            value = max(value) if layer is None else value[min(layer, len(value) - 1)]
        return value if isinstance(value, int) else default


def _layer(keys: _Keys, index: int, tensors: list[Tensor]) -> Layer:
    if index >= keys.get("block_count") - keys.get("nextn_predict_layers"):
        return Layer(0)  # A head for multi-token prediction, which llama.cpp does not load unasked.
    is_recurrent = any(_RECURRENT.search(tensor.name) for tensor in tensors)
    attends = not is_recurrent or any(_KEYS.search(tensor.name) for tensor in tensors)
    has_window = attends and _has_window(keys, index)
    return Layer(
        weight_bytes=sum(tensor.size for tensor in tensors),
        expert_bytes=sum(tensor.size for tensor in tensors if re.search(EXPERTS, tensor.name)),
        kv_width=_kv_width(keys, index, has_window) if attends else 0,
        has_window=has_window,
        state_bytes=_state_width(keys) * _F32 if is_recurrent else 0,
    )


def _window(keys: _Keys) -> int:
    return keys.get("attention.sliding_window", _DEFAULT_WINDOWS.get(keys.architecture, 0))


def _has_window(keys: _Keys, index: int) -> bool:
    pattern = keys.raw("attention.sliding_window_pattern")
    if not _window(keys):
        return False
    if isinstance(pattern, tuple):
        return bool(pattern[index])
    if keys.architecture not in _WINDOW_PERIODS:
        return False
    number = index if keys.architecture in _FULL_ATTENTION_FIRST else index + 1
    return bool(number % (pattern or _WINDOW_PERIODS[keys.architecture]))


def _kv_width(keys: _Keys, index: int, has_window: bool) -> int:
    # The last layers of Gemma 3n and 4 read the keys and values of earlier ones.
    is_shared = index >= keys.get("block_count") - keys.get("attention.shared_kv_layers")
    if is_shared or not keys.get("attention.causal", True):
        return 0
    heads = keys.get("attention.head_count", layer=index)
    head = keys.get("embedding_length") // (heads or 1)
    key, value = keys.get("attention.key_length", head), keys.get("attention.value_length", head)
    if has_window:
        key, value = keys.get("attention.key_length_swa", key), keys.get("attention.value_length_swa", value)
    if keys.get("attention.key_length_mla"):  # Latent attention finds its values in the keys.
        value = 0
    return keys.get("attention.head_count_kv", heads, index) * (key + value)


def _state_width(keys: _Keys) -> int:
    width = keys.get("embedding_length")
    if head := keys.get("wkv.head_size"):
        return width * (keys.get("token_shift_count", 2) + head)
    if taps := keys.get("shortconv.l_cache"):
        return width * (taps - 1)
    history = max(keys.get("ssm.conv_kernel", 4) - 1, 0)
    if head := keys.get("kda.head_dim"):
        return keys.get("attention.head_count") * head * (3 * history + head)
    inner, state = keys.get("ssm.inner_size"), keys.get("ssm.state_size")
    return history * (inner + 2 * keys.get("ssm.group_count") * state) + state * inner


def _activation_width(keys: _Keys) -> int:
    """A feed-forward block holds its gate, its up projection and their product at once."""
    dense = keys.get("feed_forward_length")
    routed = keys.get("expert_used_count") * keys.get("expert_feed_forward_length", dense)
    return max(3 * max(dense, routed), 8 * keys.get("ssm.inner_size"))
