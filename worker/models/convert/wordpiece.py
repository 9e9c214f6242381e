"""Carry BERT's WordPiece tokenizer over to GGUF."""

from pathlib import Path
from typing import Literal

from gguf import GGUFWriter, TokenType
from pydantic import BaseModel, NonNegativeInt

from worker.models.convert.settings import Unsupported, parse, read_json

# WordPiece marks the pieces that continue a word, and llama.cpp the pieces that start a word.
_CONTINUES, _STARTS = "##", "\u2581"


class _WordPiece(BaseModel):
    type: Literal["WordPiece"] = "WordPiece"
    continuing_subword_prefix: Literal["##"]
    unk_token: str
    vocab: dict[str, NonNegativeInt]


class _Normalizer(BaseModel):
    """llama.cpp always drops control characters and sets Chinese characters apart."""

    type: Literal["BertNormalizer"]
    clean_text: Literal[True] = True
    handle_chinese_chars: Literal[True] = True
    lowercase: bool = True
    strip_accents: bool | None = None

    @property
    def strips_accents(self) -> bool:
        return self.lowercase if self.strip_accents is None else self.strip_accents


class _PreTokenizer(BaseModel):
    type: Literal["BertPreTokenizer"]


class _Piece(BaseModel):
    id: str
    type_id: Literal[0] = 0


class _PairPiece(BaseModel):
    id: str
    type_id: int = 0


class _PostProcessor(BaseModel):
    type: Literal["TemplateProcessing"]
    single: list[dict[str, _Piece]]
    pair: list[dict[str, _PairPiece]] = []


class _Added(BaseModel):
    id: NonNegativeInt
    content: str
    special: bool = False


class _Tokenizer(BaseModel):
    model: _WordPiece
    normalizer: _Normalizer
    pre_tokenizer: _PreTokenizer
    post_processor: _PostProcessor
    added_tokens: list[_Added] = []


class _Overrides(BaseModel):
    """tokenizer_config.json overrides tokenizer.json in transformers, but not in other libraries."""

    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    tokenize_chinese_chars: Literal[True] = True


def add_tokenizer(
    writer: GGUFWriter, folder: Path, size: int, *, lowercased: bool = False, reads_pairs: bool = False
) -> None:
    tokenizer = parse(_Tokenizer, read_json(folder / "tokenizer.json"), "tokenizer.json")
    _check_agreement(folder, tokenizer.normalizer)
    start, end = _frame(tokenizer.post_processor)
    ids = tokenizer.model.vocab | {added.content: added.id for added in tokenizer.added_tokens}
    special_tokens = [start, end, tokenizer.model.unk_token, *_special(tokenizer.added_tokens)]
    if missing := [token for token in special_tokens if token not in ids]:
        raise Unsupported(f"its special token {missing[0]!r} is not in the vocabulary")
    tokens, types = _vocabulary(ids, set(special_tokens), size)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_bos_token_id(ids[start])
    writer.add_sep_token_id(ids[end])
    writer.add_unk_token_id(ids[tokenizer.model.unk_token])
    if reads_pairs:
        _check_pair(tokenizer.post_processor, start, end)
        # With these, llama-server frames a pair the same way.
        writer.add_add_eos_token(True)
        writer.add_add_sep_token(False)
    if "[MASK]" in ids:  # Never used, but llama.cpp would take it to be token 103.
        writer.add_mask_token_id(ids["[MASK]"])
    writer.add_bool("tokenizer.ggml.normalizer.lowercase", lowercased or tokenizer.normalizer.lowercase)
    writer.add_bool("tokenizer.ggml.normalizer.strip_accents", tokenizer.normalizer.strips_accents)


def _check_agreement(folder: Path, normalizer: _Normalizer) -> None:
    file = "tokenizer_config.json"
    overrides = parse(_Overrides, read_json(folder / file, optional=True), file)
    if overrides.do_lower_case not in (None, normalizer.lowercase):
        raise Unsupported(f"{file} and tokenizer.json disagree on whether text is lowercased")
    if overrides.strip_accents not in (None, normalizer.strips_accents):
        raise Unsupported(f"{file} and tokenizer.json disagree on whether accents are stripped")


def _frame(processor: _PostProcessor) -> tuple[str, str]:
    """The tokens before and after every text."""
    match processor.single:
        case [{"SpecialToken": start}, {"Sequence": _}, {"SpecialToken": end}]:
            return start.id, end.id
    raise Unsupported("its tokenizer does not put one token before a text and one after it")


def _check_pair(processor: _PostProcessor, start: str, end: str) -> None:
    found = [(piece.id, piece.type_id) for entry in processor.pair for piece in entry.values()]
    if found != [(start, 0), ("A", 0), (end, 0), ("B", 1), (end, 1)]:
        raise Unsupported(f"its tokenizer does not read a pair as {start} A {end} and then B {end}")


def _special(added_tokens: list[_Added]) -> list[str]:
    # tokenizers looks for such a word in the normalised text, and llama.cpp in the raw one.
    if words := [added.content for added in added_tokens if not added.special]:
        raise Unsupported(f"its tokenizer has added words, such as {words[0]!r}")
    return [added.content for added in added_tokens]


def _vocabulary(
    ids: dict[str, int], special_tokens: set[str], size: int
) -> tuple[list[str], list[TokenType]]:
    if max(ids.values()) >= size:
        raise Unsupported(f"the ids in tokenizer.json do not fit the vocab_size of {size} in config.json")
    known = {
        id: (text, TokenType.CONTROL) if text in special_tokens else (_respelled(text), TokenType.NORMAL)
        for text, id in ids.items()
    }
    # The embedding is often padded beyond the last token.
    entries = [known.get(id, (f"[PAD{id}]", TokenType.UNUSED)) for id in range(size)]
    if len(known) < len(ids) or len({text for text, _ in entries}) < size:
        raise Unsupported("llama.cpp could not tell two of the tokens in tokenizer.json apart")
    return [text for text, _ in entries], [kind for _, kind in entries]


def _respelled(piece: str) -> str:
    rest = piece.removeprefix(_CONTINUES)
    if rest == piece or not rest:
        return _STARTS + piece
    # A continuation piece that begins with U+2581 keeps its "##", or llama.cpp would start words with it.
    return piece if rest.startswith(_STARTS) else rest
