"""Each key's last answers, as a text to guess from: an agent makes much the same calls again and again."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import TypeVar

from worker.engine.drafting.lookup import GAP, as_text
from worker.engine.sequence import Sequence

# A count of answers, and not of tokens, so that a repeated request never pushes out another's answer.
_ANSWERS = 24
_ANSWER_TOKENS = 1024
_KEYS = 256

K = TypeVar("K")
V = TypeVar("V")


class History:
    def __init__(self) -> None:
        self._answers: OrderedDict[Hashable, OrderedDict[int, str]] = OrderedDict()
        """For each owner, by a hash of the prompt. Both have the oldest first."""

    def add(self, sequence: Sequence) -> None:
        if sequence.generation.retention == "none":
            return
        owner = _owner(sequence)
        answers = self._answers.get(owner, OrderedDict())
        answer = sequence.tokens[sequence.prompt_length :][-_ANSWER_TOKENS:]
        _put_last(answers, _prompt_hash(sequence), as_text(answer), _ANSWERS)
        _put_last(self._answers, owner, answers, _KEYS)

    def text_for(self, sequence: Sequence) -> str:
        """Without the answer to its own prompt, which would give each run of a request other drafts."""
        own, answers = _prompt_hash(sequence), self._answers.get(_owner(sequence), OrderedDict())
        return GAP.join(answer for prompt, answer in answers.items() if prompt != own)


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
