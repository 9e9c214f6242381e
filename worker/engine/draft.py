"""Guesses the next tokens of an answer that is copying from the prompt or from a client's prediction.

The guesses are decoded with the last token, in one step. Each token is still sampled as usual, and a guess
counts only where it equals the sample, so drafting saves steps and leaves the distribution as it is.
"""

from array import array

# A prompt's phrases recur in any answer, and on a CPU a wrong guess costs a third of a step or more.
# A prediction is there to be copied, so less evidence will do.
_PROMPT_MATCH, _PREDICTION_MATCH = 8, 3
# With the last token these make 4, 8 and 16, which fill llama.cpp's tiles.
_SHORTEST, _LONGEST = 3, 15
_WIDTH = array("i").itemsize


class Drafter:
    def __init__(self, prompt: list[int], prediction: list[int]) -> None:
        self._sources = [(_pack(prediction), _PREDICTION_MATCH), (_pack(prompt), _PROMPT_MATCH)]
        self._length = _SHORTEST

    def propose(self, answer_tail: list[int]) -> list[int]:
        """What follows the longest end of the answer that a source has too."""
        tail = _pack(answer_tail)
        for source, least in self._sources:
            if len(answer_tail) >= least and _find(source, tail[-least * _WIDTH :]) >= 0:
                for length in range(len(tail), 0, -_WIDTH):
                    if (start := _find(source, tail[-length:])) >= 0:
                        return array("i", source[start + length :][: self._length * _WIDTH]).tolist()
        return []

    def learn(self, all_were_right: bool) -> None:
        self._length = min(2 * self._length + 1, _LONGEST) if all_were_right else _SHORTEST


def _pack(tokens: list[int]) -> bytes:
    """As bytes, a list can be searched at the speed of C."""
    return array("i", tokens).tobytes()


def _find(source: bytes, needle: bytes) -> int:
    start = source.find(needle)
    while start > 0 and start % _WIDTH:
        start = source.find(needle, start + 1)
    return start
