"""A vocabulary and a template that need no model."""

import re

from worker.formats.vocabulary import Vocabulary

CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CHATML_SPECIALS = ["<|im_start|>", "<|im_end|>"]
ENDS = [
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|return|>", "<|call|>", "</s>"),
    *("<turn|>", "<|tool_response>", "<｜end▁of▁sentence｜>", "<|endoftext|>"),
]


def byte_vocabulary(specials=CHATML_SPECIALS, *, words=(), bos=None):
    """Tokens 0 to 255 are the bytes. Then come the special tokens, then the ordinary `words`."""
    pieces = [bytes([byte]) for byte in range(256)] + [text.encode() for text in [*specials, *words]]
    ids = {piece: token for token, piece in enumerate(pieces)}
    special = re.compile(f"({_longest_first(specials)})")
    word = re.compile(f"{_longest_first(words)}|.".encode(), re.DOTALL)

    def encode(text):
        tokens = []
        for index, part in enumerate(special.split(text)):
            data = part.encode(errors="replace")
            tokens += [ids[piece] for piece in ([data] if index % 2 else word.findall(data))]
        return tokens

    ends = [ids[special.encode()] for special in specials if special in ENDS]
    return Vocabulary(
        pieces,
        special_ids=range(256, 256 + len(specials)),
        end_tokens=ends,
        encode=encode,
        bos=ids[bos.encode()] if bos else None,
        eos=ends[0] if ends else None,
        adds_bos=bos is not None,
    )


def _longest_first(texts):
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
