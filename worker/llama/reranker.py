"""What llama.cpp makes of a reranker's file: whether its head gives a score, and how it reads a pair."""

import llama_cpp

from shared.errors import StartupError
from worker.formats.pairs import PairFormat, Separated, Templated
from worker.formats.vocabulary import Vocabulary
from worker.llama.model import Model
from worker.llama.vocabulary import load_frame
from worker.plan.facts import Facts

# For these, llama.cpp returns the softmax over "yes" and "no". For all others, the head's logits.
_ANSWERS_YES_OR_NO = ("qwen3", "qwen3vl")


def check_classifier(facts: Facts, name: str) -> None:
    """llama.cpp would load each of these files, and return numbers that are no scores."""
    if not facts.classifier:
        raise StartupError(f"{name} is a reranker whose file has no classifier. Use another GGUF of it.")
    labels = 2 if facts.architecture in _ANSWERS_YES_OR_NO else 1
    if (found := facts.classifier[-1]) != labels:
        raise StartupError(f"{name} is a classifier with {found} labels, where a reranker has {labels}.")
    if facts.architecture == "bert" and len(facts.classifier) == 1:
        raise StartupError(
            f"{name} lacks BERT's pooler, which llama.cpp's script leaves out, so its scores would be wrong. "
            "Name the repo with the model's safetensors instead."
        )


def load_pair_format(model: Model, vocabulary: Vocabulary) -> PairFormat:
    if template := model.chat_template("rerank"):
        return Templated(vocabulary, template)
    head, tail = load_frame(model.pointer)
    vocab = llama_cpp.llama_model_get_vocab(model.pointer)
    # RoBERTa has two tokens between the texts. WordPiece's one separator is its tail already.
    is_wordpiece = llama_cpp.llama_vocab_type(vocab) == llama_cpp.LLAMA_VOCAB_TYPE_WPM
    adds_separator = llama_cpp.llama_vocab_get_add_sep(vocab) and not is_wordpiece
    middle = [*tail, llama_cpp.llama_vocab_sep(vocab)] if adds_separator else tail
    if not middle or middle[-1] < 0:
        raise StartupError("The model file has no rerank template, and no token to put between two texts.")
    return Separated(vocabulary, head, middle, tail)
