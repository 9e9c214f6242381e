"""Tiny random models that see, one for each way in which llama.cpp takes a picture, and pictures for them."""

import base64
import io
from string import ascii_lowercase

import gguf
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.stand_ins import Size, write_stand_in
from tests.support.chat import PATH
from tests.support.dialects import MESSAGES, RESPONSES, text_of
from tests.support.vocabulary import CHATML

WIDTH, PATCH = 64, 4
PROJECTORS = {"llama": "idefics3", "gemma3": "gemma3", "qwen35": "qwen3vl_merger"}
"""Many tiles on plain attention; one whole tile on a sliding window; M-RoPE on a recurrent state."""

_SPECIAL = [
    *("<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"),
    *("<start_of_image>", "<end_of_image>", "<fake_token_around_image>", "<global-img>"),
    *(f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)),
]
_WORDS = ["ĊĊ", *(f"Ġ{letter}" for letter in ascii_lowercase)]
_TOKENS = [*gguf.vocab.bytes_to_unicode().values(), *_WORDS, *_SPECIAL]


def write_seeing_model(folder, architecture):
    """A folder with the model and its projector, as a repo has them."""
    folder.mkdir(parents=True, exist_ok=True)
    donor = gguf.GGUFWriter(folder / "tokenizer", architecture)
    donor.add_tokenizer_model("gpt2")
    donor.add_tokenizer_pre("gpt-2")
    donor.add_token_list(_TOKENS)
    donor.add_token_types([3 if token in _SPECIAL else 1 for token in _TOKENS])
    donor.add_token_merges([" ".join(word) for word in _WORDS])
    donor.add_bos_token_id(_TOKENS.index("<|im_start|>"))
    donor.add_eos_token_id(_TOKENS.index("<|im_end|>"))
    donor.add_chat_template(CHATML)
    _finish(donor)
    write_stand_in(
        folder / "tiny.gguf", architecture, Size(WIDTH, 6, 4), gguf.GGUFReader(folder / "tokenizer")
    )
    write_projector(folder / "mmproj-F32.gguf", PROJECTORS[architecture])
    return folder


def write_projector(path, kind):
    writer, rng = gguf.GGUFWriter(path, "clip"), np.random.default_rng(1)
    side, square = 64, (WIDTH, WIDTH)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(kind)
    writer.add_vision_projection_dim(WIDTH)
    writer.add_vision_image_size(side)
    writer.add_vision_patch_size(PATCH)
    writer.add_vision_embedding_length(WIDTH)
    writer.add_vision_feed_forward_length(2 * WIDTH)
    writer.add_vision_block_count(1)
    writer.add_vision_head_count(1)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    patches = (WIDTH, 3, PATCH, PATCH)
    layers = {
        "v.patch_embd": patches,
        "v.post_ln": (WIDTH,),
        "v.blk.0.ln1": (WIDTH,),
        "v.blk.0.ln2": (WIDTH,),
    }
    layers |= {
        "v.blk.0.attn_out": square,
        "v.blk.0.ffn_up": (2 * WIDTH, WIDTH),
        "v.blk.0.ffn_down": (WIDTH, 2 * WIDTH),
    }
    shapes = {"v.position_embd.weight": ((side // PATCH) ** 2, WIDTH)}
    if kind == "qwen3vl_merger":
        writer.add_vision_spatial_merge_size(2)
        layers |= {"v.blk.0.attn_qkv": (3 * WIDTH, WIDTH), "mm.0": (WIDTH, 4 * WIDTH), "mm.2": square}
        shapes["v.patch_embd.weight.1"] = patches
    else:
        writer.add_vision_projector_scale_factor(2)
        writer.add_vision_preproc_image_size(2 * side)
        layers |= {f"v.blk.0.attn_{name}": square for name in "qkv"}
    if kind == "gemma3":
        shapes |= {"mm.input_projection.weight": square, "mm.soft_emb_norm.weight": (WIDTH,)}
    if kind == "idefics3":
        shapes["mm.model.fc.weight"] = (WIDTH, 4 * WIDTH)
    for name, shape in layers.items():
        shapes[f"{name}.weight"] = shape
        writer.add_tensor(f"{name}.bias", np.zeros(shape[0], np.float32))
    for name, shape in shapes.items():
        weights = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:])) if shape[1:] else np.ones(shape)
        writer.add_tensor(name, weights.astype(np.float32))
    _finish(writer)


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def noise(seed, size=(96, 64)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8))


def sign(text, size=(512, 512)):
    image = Image.new("RGB", size, "white")
    middle, font = (size[0] / 2, size[1] / 2), ImageFont.load_default(min(size) // 3)
    ImageDraw.Draw(image).text(middle, text, "black", font, anchor="mm")
    return image


def file_of(image, form="PNG", **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def base64_of(image):
    return base64.b64encode(image if isinstance(image, bytes) else file_of(image)).decode()


def data_url(image):
    return f"data:image/png;base64,{base64_of(image)}"


def part(image):
    """Of a message in Chat Completions."""
    return {"type": "image_url", "image_url": {"url": data_url(image)}}


def asks(model, images, question, max_tokens):
    """By path, the same greedy request in each dialect."""

    def user(*content):
        return [{"role": "user", "content": list(content)}]

    common, text = {"model": model, "temperature": 0}, {"type": "text", "text": question}
    encoded = list(map(base64_of, images))
    inputs = [{"type": "input_image", "image_url": data_url(image)} for image in images]
    sources = [{"type": "base64", "media_type": "image/png", "data": data} for data in encoded]
    blocks = [{"type": "image", "source": source} for source in sources]
    ollama = {"model": model, "stream": False, "options": {"temperature": 0, "num_predict": max_tokens}}
    return {
        PATH: common | {"messages": user(*map(part, images), text), "max_tokens": max_tokens},
        RESPONSES: common
        | {"input": user(*inputs, text | {"type": "input_text"}), "max_output_tokens": max_tokens},
        MESSAGES: common | {"messages": user(*blocks, text), "max_tokens": max_tokens},
        "/api/chat": ollama | {"messages": [{"role": "user", "content": question, "images": encoded}]},
        "/api/generate": ollama | {"prompt": question, "images": encoded},
    }


def said(reply):
    """The text of a reply in any dialect."""
    if "output" in reply:
        return text_of(reply)
    if "content" in reply:
        return "".join(block["text"] for block in reply["content"])
    if "response" in reply:
        return reply["response"]
    return reply.get("choices", [reply])[0]["message"]["content"]
