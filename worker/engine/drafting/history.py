"""Each key's last answers, as a text to guess from: an agent makes much the same calls again and again."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple, TypeVar

from worker.engine.drafting.lookup import GAP, as_text
from worker.engine.sequence import Sequence

_ANSWERS = 24
_ANSWER_TOKENS = 1024
_KEYS = 256

K = TypeVar("K")
V = TypeVar("V")


class _Entry(NamedTuple):
    answer: str
    earlier: list[str]
    """The answers that there were when its prompt first came."""


class History:
    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, OrderedDict[int, _Entry]] = OrderedDict()
        """For each owner, by a hash of the prompt. Both have the oldest first."""

    def add(self, sequence: Sequence) -> None:
        if sequence.generation.retention == "none":
            return
        owner = _owner(sequence)
        entries = self._entries.get(owner, OrderedDict())
        answer = as_text(sequence.tokens[sequence.prompt_length :][-_ANSWER_TOKENS:])
        _put_last(entries, _prompt_hash(sequence), _Entry(answer, self._earlier(sequence)), _ANSWERS)
        _put_last(self._entries, owner, entries, _KEYS)

    def text_for(self, sequence: Sequence) -> str:
        return GAP.join(self._earlier(sequence))

    def _earlier(self, sequence: Sequence) -> list[str]:
        """A prompt that comes again gets the same ones, or each run of it would have other drafts."""
        entries = self._entries.get(_owner(sequence), OrderedDict())
        if own := entries.get(_prompt_hash(sequence)):
            return own.earlier
        return [entry.answer for entry in entries.values()]


def _owner(sequence: Sequence) -> Hashable:
    """Speed would tell one key what another was told. And a batch must not push out a chat's answers."""
    return sequence.generation.namespace, sequence.generation.priority


def _prompt_hash(sequence: Sequence) -> int:
    return hash(tuple(sequence.generation.prompts[sequence.prompt_index]))


def _put_last(entries: OrderedDict[K, V], key: K, value: V, limit: int) -> None:
    entries[key] = value
    entries.move_to_end(key)
    if len(entries) > limit:
        entries.popitem(last=False)
