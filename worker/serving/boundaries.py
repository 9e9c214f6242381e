"""Where a later prompt is likely to part from a chat's prompt, found by comparing it with a probe's.

So nothing here depends on what a template looks like.
"""

from collections.abc import Callable

from shared.errors import RelayError
from shared.protocol.job import Chat, Message
from worker.engine.kv.lookup import common_prefix
from worker.formats.vocabulary import Vocabulary

_PROBE = Message(role="user", content="\u2400")
_LONG_MESSAGE = 256
_QUESTION_TOKENS = 48
_TAIL = 64


def find_boundaries(
    chat: Chat, tokens: list[int], render: Callable[[Chat], list[int]], vocabulary: Vocabulary
) -> list[int]:
    """Sorted positions. The last is the end of the last message, where the generation prompt begins."""
    if len(tokens) < _TAIL or chat.continue_final:
        return [len(tokens) - 1]
    is_first_turn = not any(message.role == "assistant" for message in chat.messages)
    try:
        probe = render(_probe(chat) if is_first_turn else _bare_probe(chat))
    except RelayError:
        return [len(tokens) - 1]
    generation_prompt = common_prefix(tokens[:-_TAIL:-1], probe[:-_TAIL:-1])
    turn_end = len(tokens) - max(generation_prompt, 1)
    special = vocabulary.special_ids
    message_start = next((p for p in range(turn_end - 1, 0, -1) if tokens[p] in special), 0)
    boundaries = {message_start, turn_end}
    if is_first_turn:
        system_end = min(common_prefix(tokens, probe), turn_end)
        if system_end >= message_start:
            boundaries.remove(message_start)
        boundaries |= {system_end, turn_end}
        if turn_end - max(system_end, message_start) >= _LONG_MESSAGE:
            boundaries.add(_question_start(tokens, turn_end, vocabulary))
    return sorted(boundaries)


def _probe(chat: Chat) -> Chat:
    """The same system prompt and tools, with another question."""
    first = next(
        (n for n, message in enumerate(chat.messages) if message.role != "system"), len(chat.messages)
    )
    return chat.model_copy(update={"messages": [*chat.messages[:first], _PROBE]})


def _bare_probe(chat: Chat) -> Chat:
    """Only the same generation prompt. Earlier turns have marked the system prompt already."""
    update = {
        "messages": [_PROBE],
        "tools": [],
        "tool_choice": "auto",
        "allowed_tools": None,
        "answer_schema": None,
    }
    return chat.model_copy(update=update)


def _question_start(tokens: list[int], turn_end: int, vocabulary: Vocabulary) -> int:
    """A long first message is often a document and then a question, which the next request replaces."""
    nearby = range(turn_end - 2, turn_end - _LONG_MESSAGE, -1)
    last_line = next((p for p in nearby if b"\n" in vocabulary.pieces[tokens[p]]), turn_end)
    return min(last_line - 2, turn_end - _QUESTION_TOKENS)
