"""Where a later prompt is likely to part from a chat's prompt, found by comparing it with a probe's.

So nothing here depends on what a template looks like.
"""

from collections.abc import Callable

from shared.errors import RelayError
from shared.protocol.job import Chat, Message
from worker.cache.ram import Anchor
from worker.engine.kv.lookup import common_prefix
from worker.engine.kv.marks import MIN_GAP, Boundaries
from worker.formats.vocabulary import Vocabulary

_PROBE = Message(role="user", content="\u2400")
_LONG_MESSAGE = 256
_QUESTION_TOKENS = 48
_TAIL = 64


def find_boundaries(
    chat: Chat, tokens: list[int], render: Callable[[Chat], list[int]], vocabulary: Vocabulary
) -> Boundaries | None:
    if len(tokens) < _TAIL or chat.continue_final:
        return None
    try:
        probe = render(_probe(chat))
    except RelayError:
        return None
    generation_prompt = common_prefix(tokens[:-_TAIL:-1], probe[:-_TAIL:-1])
    turn_end = len(tokens) - max(generation_prompt, 1)
    system_end = min(common_prefix(tokens, probe), turn_end)
    anchors: dict[int, Anchor] = {system_end: "shared"}
    if chat.messages[-1].role != "tool":  # The next user's message may drop all reasoning from here on.
        anchors.setdefault(turn_end, "user")
    # A closing tag of the message itself is no start, and a short message is cheap to compute again.
    starts = (p for p in range(turn_end - MIN_GAP, system_end, -1) if tokens[p] in vocabulary.special_ids)
    message_start = next(starts, system_end)
    is_first_turn = not any(message.role == "assistant" for message in chat.messages)
    if is_first_turn and turn_end - message_start >= _LONG_MESSAGE:
        return Boundaries(
            turn_end, [system_end, message_start, _question_start(tokens, turn_end, vocabulary)], anchors
        )
    return Boundaries(turn_end, [system_end, message_start], anchors)


def _probe(chat: Chat) -> Chat:
    """The same system prompt and tools, with another question."""
    first = next(
        (n for n, message in enumerate(chat.messages) if message.role != "system"), len(chat.messages)
    )
    return chat.model_copy(update={"messages": [*chat.messages[:first], _PROBE]})


def _question_start(tokens: list[int], turn_end: int, vocabulary: Vocabulary) -> int:
    """A long first message is often a document or a picture, and a question that the next one replaces."""
    nearby = range(turn_end - 2, turn_end - _LONG_MESSAGE, -1)
    last_line = next((p for p in nearby if tokens[p] < 0 or b"\n" in vocabulary.pieces[tokens[p]]), turn_end)
    return min(last_line - 2, turn_end - _QUESTION_TOKENS)
