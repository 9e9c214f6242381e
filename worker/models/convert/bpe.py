"""Carry a byte-level BPE tokenizer and its chat template over to GGUF."""

from pathlib import Path
from typing import Any, Literal

from gguf import GGUFWriter, TokenType
from pydantic import BaseModel, NonNegativeInt

from shared.errors import StartupError
from worker.models.convert.settings import Unsupported, parse, read_json

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows pre-tokenizers by name only. Each name stands for these steps and this `ignore_merges`.
_PRE_TOKENIZERS = {
    (("digits", "words and bytes"), False): "smollm",
    (("words and bytes",), False): "gpt-2",
    ((LLAMA3_WORDS, "bytes"), True): "llama-bpe",
}


class _Added(BaseModel):
    id: NonNegativeInt
    content: str
    special: bool = False
    lstrip: Literal[False] = False
    rstrip: Literal[False] = False
    single_word: Literal[False] = False


class _Bpe(BaseModel):
    type: Literal["BPE"] = "BPE"
    byte_fallback: Literal[False] = False
    continuing_subword_prefix: Literal["", None] = None
    end_of_word_suffix: Literal["", None] = None
    ignore_merges: bool = False
    vocab: dict[str, NonNegativeInt]
    merges: list[str | tuple[str, str]]


class _Piece(BaseModel):
    id: str


class _Step(BaseModel):
    """A pre-tokenizer or a post-processor, or a sequence of them."""

    type: str
    pretokenizers: list["_Step"] = []
    processors: list["_Step"] = []
    add_prefix_space: bool = False
    use_regex: bool = True
    individual_digits: bool = False
    pattern: dict[str, str] = {}
    behavior: str = ""
    invert: bool = False
    single: list[dict[str, _Piece]] = []

    def flat(self) -> list["_Step"]:
        if self.type != "Sequence":
            return [self]
        return [step for inner in self.pretokenizers + self.processors for step in inner.flat()]


class _Tokenizer(BaseModel):
    model: _Bpe
    normalizer: None = None
    pre_tokenizer: _Step
    post_processor: _Step = _Step(type="Sequence")
    added_tokens: list[_Added] = []


class _Content(BaseModel):
    content: str


class _Names(BaseModel):
    bos_token: str | _Content | None = None
    eos_token: str | _Content | None = None
    add_bos_token: bool = False
    chat_template: str | list[dict[str, str]] | None = None


class _Ids(BaseModel):
    bos_token_id: int | None = None
    eos_token_id: int | list[int] = []

    @property
    def ends(self) -> list[int]:
        return [self.eos_token_id] if isinstance(self.eos_token_id, int) else self.eos_token_id


def add_tokenizer(writer: GGUFWriter, folder: Path, config: dict[str, Any], size: int) -> None:
    tokenizer = parse(_Tokenizer, read_json(folder / "tokenizer.json"), "tokenizer.json")
    named: dict[str, Any] = {}
    for file in ("special_tokens_map.json", "tokenizer_config.json", "chat_template.json"):
        named |= {key: value for key, value in read_json(folder / file, optional=True).items() if value}
    names = parse(_Names, named, "tokenizer_config.json")
    tokens, types = _vocabulary(tokenizer, size)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer.model.merges]
    )
    ids = parse(_Ids, config, "config.json")
    _add_start(writer, tokens, names, ids, _leading_token(tokenizer))
    generation = parse(
        _Ids, read_json(folder / "generation_config.json", optional=True), "generation_config.json"
    )
    _add_ends(writer, tokens, names, generation.ends or ids.ends)
    if template := _template_file(folder / "chat_template.jinja") or names.chat_template:
        writer.add_chat_template(template)


def _vocabulary(tokenizer: _Tokenizer, size: int) -> tuple[list[str], list[TokenType]]:
    known = {id: (text, TokenType.NORMAL) for text, id in tokenizer.model.vocab.items()}
    for added in tokenizer.added_tokens:
        known[added.id] = (added.content, TokenType.CONTROL if added.special else TokenType.USER_DEFINED)
    if max(known, default=size) >= size:
        raise Unsupported(f"the ids in tokenizer.json do not fit the vocab_size of {size} in config.json")
    # The embedding is often padded beyond the last token.
    entries = [known.get(id, (f"[PAD{id}]", TokenType.UNUSED)) for id in range(size)]
    if len({text for text, _ in entries}) < size:
        raise Unsupported("tokenizer.json gives one token two ids")
    return [text for text, _ in entries], [kind for _, kind in entries]


def _pre_tokenizer(tokenizer: _Tokenizer) -> str:
    steps = tuple(_step_name(step) for step in tokenizer.pre_tokenizer.flat())
    if name := _PRE_TOKENIZERS.get((steps, tokenizer.model.ignore_merges)):
        return name
    raise Unsupported("its pre-tokenizer is not that of SmolLM, GPT-2 or Llama 3")


def _step_name(step: _Step) -> str:
    if step.type == "Digits" and step.individual_digits:
        return "digits"
    if step.type == "ByteLevel" and not step.add_prefix_space:
        return "words and bytes" if step.use_regex else "bytes"
    if step.type == "Split" and step.behavior == "Isolated" and not step.invert:
        return step.pattern.get("Regex", "")
    return ""


def _leading_token(tokenizer: _Tokenizer) -> str | None:
    """The token that the post-processor puts before every text."""
    for step in tokenizer.post_processor.flat():
        if step.type not in ("ByteLevel", "TemplateProcessing"):
            raise Unsupported(f"its tokenizer's post-processor is {step.type}")
        if step.single and (first := step.single[0].get("SpecialToken")):
            return first.id
    return None


def _add_start(writer: GGUFWriter, tokens: list[str], names: _Names, ids: _Ids, leading: str | None) -> None:
    name = leading or names.bos_token
    start = _token_id(tokens, name) if name else ids.bos_token_id
    if start is not None:
        writer.add_bos_token_id(_token_id(tokens, start))
    writer.add_add_bos_token(start is not None and bool(leading or names.add_bos_token))
    writer.add_add_eos_token(False)


def _add_ends(writer: GGUFWriter, tokens: list[str], names: _Names, others: list[int]) -> None:
    named = [names.eos_token] if names.eos_token else []
    ends = list(dict.fromkeys(_token_id(tokens, end) for end in (*named, *others)))
    adders = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    if not 0 < len(ends) <= len(adders):
        raise Unsupported(f"it names {len(ends)} end-of-text tokens, and a GGUF takes 1 to {len(adders)}")
    for add, end in zip(adders, ends, strict=False):
        add(end)


def _token_id(tokens: list[str], token: str | _Content | int) -> int:
    token = token.content if isinstance(token, _Content) else token
    if token not in (range(len(tokens)) if isinstance(token, int) else tokens):
        raise Unsupported(f"its start or end token {token!r} is not in the vocabulary")
    return token if isinstance(token, int) else tokens.index(token)


def _template_file(path: Path) -> str | None:
    try:
        return path.read_text("utf-8-sig") if path.exists() else None
    except UnicodeDecodeError as error:
        raise StartupError(f"{path} is not UTF-8 text.") from error
