"""The headers of real models, made from their dimensions. Dense weights take Q4_K_M's 4.85 bits."""

from math import prod

from worker.gguf_file import Tensor
from worker.plan.header import facts_of


def tensor(name, *shape, bits=4.85):
    return Tensor(f"{name}.weight", shape, int(prod(shape) * bits / 8))


def model(
    architecture, *, layers, width, ff, heads, kv_heads, head, vocabulary, context, tied=False, more=()
):
    keys = {"block_count": layers, "embedding_length": width, "feed_forward_length": ff}
    keys |= {"context_length": context, "attention.head_count": heads, "attention.head_count_kv": kv_heads}
    keys |= {"attention.key_length": head, "attention.value_length": head, **dict(more)}
    tables = ["token_embd"] if tied else ["token_embd", "output"]
    tensors = [tensor(name, width, vocabulary, bits=6.5) for name in tables]
    if per_layer := keys.get("embedding_length_per_layer_input"):
        tensors.append(tensor("per_layer_token_embd", per_layer * layers, vocabulary, bits=6.5))
    for index in range(layers):
        tensors += _block(keys, index)
    values = {f"{architecture}.{key}": value for key, value in keys.items()}
    return facts_of({"general.architecture": architecture, **values}, tensors)


def _block(keys, index):
    width, ff, block = keys["embedding_length"], keys["feed_forward_length"], f"blk.{index}"
    if experts := keys.get("expert_count"):
        yield tensor(f"{block}.ffn_up_exps", width, 3 * ff, experts, bits=4.25)
    else:
        yield tensor(f"{block}.ffn_up", width, 3 * ff)
    if (inner := keys.get("ssm.inner_size")) and (index + 1) % 4:
        yield tensor(f"{block}.ssm_out", width, 4 * inner)
        return
    kv_heads, windows = keys["attention.head_count_kv"], keys.get("attention.sliding_window_pattern")
    head = keys["attention.key_length_swa" if windows and windows[index] else "attention.key_length"]
    heads = keys["attention.head_count"] + (kv_heads[index] if isinstance(kv_heads, tuple) else kv_heads)
    yield tensor(f"{block}.attn_k", width, 2 * heads * head)


def _gemma4(layers, window, **more):
    pattern = tuple(bool((index + 1) % 6) for index in range(layers))
    keys = {"sliding_window": window, "sliding_window_pattern": pattern, **more}
    keys |= {"key_length_swa": 256, "value_length_swa": 256}
    return {f"attention.{key}": value for key, value in keys.items()}


def _gpt_oss(layers, experts):
    more = {"attention.sliding_window": 128, "expert_count": experts, "expert_used_count": 4}
    sizes = {"width": 2880, "ff": 2880, "heads": 64, "kv_heads": 8, "head": 64}
    return model("gpt-oss", layers=layers, **sizes, vocabulary=201088, context=131072, more=more)


_DELTA_NET = {"ssm.conv_kernel": 4, "ssm.inner_size": 4096, "ssm.state_size": 128, "ssm.group_count": 16}

# fmt: off
MODELS = {
    "llama-3.1-8b": model(
        "llama", layers=32, width=4096, ff=14336, heads=32, kv_heads=8, head=128,
        vocabulary=128256, context=131072,
    ),
    "qwen3-4b": model(
        "qwen3", layers=36, width=2560, ff=9728, heads=32, kv_heads=8, head=128,
        vocabulary=151936, context=40960, tied=True,
    ),
    "qwen3.5-9b": model(
        "qwen35", layers=32, width=4096, ff=12288, heads=16, kv_heads=4, head=256,
        vocabulary=248320, context=262144, more=_DELTA_NET,
    ),
    "gemma-3-12b": model(
        "gemma3", layers=48, width=3840, ff=15360, heads=16, kv_heads=8, head=256,
        vocabulary=262208, context=131072, tied=True, more={"attention.sliding_window": 1024},
    ),
    "gemma-4-e4b": model(
        "gemma4", layers=42, width=2560, ff=10240, heads=8, kv_heads=2, head=512,
        vocabulary=262144, context=131072, tied=True,
        more=_gemma4(42, 512, shared_kv_layers=18) | {"embedding_length_per_layer_input": 256},
    ),
    "gemma-4-31b": model(
        "gemma4", layers=60, width=5376, ff=21504, heads=32, kv_heads=(16, 16, 16, 16, 16, 4) * 10, head=512,
        vocabulary=262144, context=262144, tied=True, more=_gemma4(60, 1024),
    ),
    "gpt-oss-20b": _gpt_oss(24, 32),
    "gpt-oss-120b": _gpt_oss(36, 128),
}
# fmt: on
