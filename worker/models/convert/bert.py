"""BERT as an embedding model or a cross-encoder: its settings and its tensors, as llama.cpp names them."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from gguf import GGUFWriter, PoolingType
from pydantic import BaseModel

from worker.models.convert import pipeline, wordpiece
from worker.models.convert.output import Layout, Slot, with_bias
from worker.models.convert.settings import Config, Count, Positive, Unsupported, parse

_POSITIONS = "embeddings.position_ids"


class _Config(Config):
    max_position_embeddings: Count = 512
    type_vocab_size: Count = 2
    layer_norm_eps: Positive = 1e-12
    # llama.cpp computes GELU by the tanh formula, which is within 0.0005 of the exact one.
    hidden_act: Literal["gelu", "gelu_new", "gelu_pytorch_tanh"] = "gelu"
    position_embedding_type: Literal["absolute"] = "absolute"
    is_decoder: Literal[False] = False


class _Classifier(BaseModel):
    id2label: dict[str, str] = {"0": "LABEL_0", "1": "LABEL_1"}


def describe(folder: Path, values: dict[str, Any]) -> tuple[GGUFWriter, Layout]:
    config, around = _config(values), pipeline.read(folder)
    writer = _writer(config, around.pooling)
    wordpiece.add_tokenizer(writer, folder, config.vocab_size, lowercased=around.lowercases)
    # BERT's "pooler" is the first half of a classifier, which sentence-transformers never runs.
    return writer, Layout(_slots(config), unused=(_POSITIONS, "pooler.dense.weight", "pooler.dense.bias"))


def describe_cross_encoder(folder: Path, values: dict[str, Any]) -> tuple[GGUFWriter, Layout]:
    config, labels = _config(values), parse(_Classifier, values, "config.json").id2label
    if len(labels) != 1:
        raise Unsupported(
            f"it is a classifier with {len(labels)} labels, and a reranker has one",
            advice="Use a cross-encoder, such as cross-encoder/ms-marco-MiniLM-L6-v2",
        )
    writer = _writer(config, PoolingType.RANK)
    wordpiece.add_tokenizer(writer, folder, config.vocab_size, reads_pairs=True)
    width = config.hidden_size
    body = [replace(slot, source=f"bert.{slot.source}") for slot in _slots(config)]
    head = with_bias("cls", "bert.pooler.dense", width, width)
    head += with_bias("cls.output", "classifier", 1, width)
    return writer, Layout(body + [replace(slot, exact=True) for slot in head], unused=(_POSITIONS,))


def _config(values: dict[str, Any]) -> _Config:
    config = parse(_Config, values, "config.json")
    if config.hidden_size % config.num_attention_heads:
        raise Unsupported("the sizes of the attention heads in config.json do not fit together")
    return config


def _writer(config: _Config, pooling: PoolingType) -> GGUFWriter:
    writer = GGUFWriter(None, "bert")
    # Not max_seq_length: sentence-transformers truncates there, but our context limit refuses a text.
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_eps(config.layer_norm_eps)
    writer.add_causal_attention(False)
    writer.add_pooling_type(pooling)
    writer.add_token_type_count(config.type_vocab_size)
    return writer


def _slots(config: _Config) -> list[Slot]:
    def table(name: str, source: str, rows: int, *, exact: bool = True) -> Slot:
        return Slot(f"{name}.weight", f"embeddings.{source}.weight", (rows, config.hidden_size), exact=exact)

    slots = [
        table("token_embd", "word_embeddings", config.vocab_size, exact=False),
        table("token_types", "token_type_embeddings", config.type_vocab_size),
        table("position_embd", "position_embeddings", config.max_position_embeddings),
        *with_bias("token_embd_norm", "embeddings.LayerNorm", config.hidden_size),
    ]
    for layer in range(config.num_hidden_layers):
        slots += _layer(config, layer)
    return slots


def _layer(config: _Config, layer: int) -> list[Slot]:
    def slots(name: str, source: str, *shape: int) -> list[Slot]:
        return with_bias(f"blk.{layer}.{name}", f"encoder.layer.{layer}.{source}", *shape)

    width, inner = config.hidden_size, config.intermediate_size
    return [
        *slots("attn_q", "attention.self.query", width, width),
        *slots("attn_k", "attention.self.key", width, width),
        *slots("attn_v", "attention.self.value", width, width),
        *slots("attn_output", "attention.output.dense", width, width),
        *slots("attn_output_norm", "attention.output.LayerNorm", width),
        *slots("ffn_up", "intermediate.dense", inner, width),
        *slots("ffn_down", "output.dense", width, inner),
        *slots("layer_output_norm", "output.LayerNorm", width),
    ]
