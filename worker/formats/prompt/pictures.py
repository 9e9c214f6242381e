"""Carries pictures through a chat template, each as one character that no text can hold."""

import re
from collections.abc import Mapping
from functools import partial

from shared.errors import RelayError
from shared.protocol.job import Chat
from worker.formats.vocabulary import Vocabulary

Pictures = Mapping[str, list[int]]
"""The tokens of each of a chat's pictures, by its digest."""
NO_PICTURES: Pictures = {}

# Lone surrogates, up to the one before the vocabulary's escape.
_FIRST = 0xDC00
_MARK = re.compile("([\udc00-\udffe])")


def with_marks(chat: Chat, pictures: Pictures) -> Chat:
    if not pictures:
        return chat
    marks = {digest: chr(_FIRST + number) for number, digest in enumerate(pictures)}
    return chat.model_copy(update={"messages": [message.with_text_for(marks) for message in chat.messages]})


def encode_marked(
    text: str, chat: Chat, pictures: Pictures, vocabulary: Vocabulary, kept_for: str | None
) -> list[int]:
    encode = partial(vocabulary.encode, param="messages", kept_for=kept_for)
    if not pictures:
        return encode(text)
    digests = list(pictures)
    first, *rest = _MARK.split(text)
    shown = [digests[ord(mark) - _FIRST] for mark in rest[::2]]
    if set(chat.digests) - set(shown) or (rest and not rest[-1]):
        message = "The model's chat template leaves out a picture, or ends with one."
        raise RelayError(400, message, param="messages")
    tokens = encode(first)
    for digest, following in zip(shown, rest[1::2], strict=True):
        tokens += pictures[digest]
        if following:
            tokens += encode(following, continues=True)
    return tokens
