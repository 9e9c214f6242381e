"""The text of a choice: whole characters only, cut at a stop string, with logprobs that spell it."""

from itertools import groupby

from shared.protocol.events import Delta, Finish, Logprob
from shared.protocol.job import Sampling


class Detokenizer:
    """Applies `stop`, `min_tokens` and `ignore_eos`, for chats and raw completions alike."""

    def __init__(self, sampling: Sampling) -> None:
        self.visible = False
        """Whether there has been a character that is not whitespace."""
        self.stop: bytes | None = None
        """The stop string that has ended the text, if any."""
        self._stops = [stop.encode() for stop in sampling.stop if stop]
        self._min_tokens = sampling.min_tokens
        self._ignore_eos = sampling.ignore_eos
        self._tokens = 0
        self._ready = b""
        self._incomplete = b""
        self._scores: list[Logprob] = []
        self._token_at: list[int] = []
        """For each byte that the model wrote, the index of its score."""
        self._owners: list[int] = []
        """The same for each byte of `_ready`, then of `_incomplete`."""

    def count_token(self) -> None:
        """Count one token towards `min_tokens`."""
        self._tokens += 1

    def may_end(self, *, needs_text: bool = False, text_held: bool = False) -> bool:
        """Whether an end token is allowed. With `needs_text`, tokens count only once text is visible.

        `text_held` says that the parser holds bytes which the end would release as text.
        """
        counted = self._tokens if self.visible or not needs_text else 0
        if text_held:
            counted = max(counted, 1)
        return counted >= self._min_tokens and not self._ignore_eos

    def add_logprob(self, size: int, logprob: Logprob) -> None:
        """Record the logprob of the next token, of `size` bytes. Not all of them need turn out to be text."""
        self._token_at += [len(self._scores)] * size
        self._scores.append(logprob)

    def add(self, data: bytes, offset: int, *, stoppable: bool = True) -> None:
        """`offset` is where `data` begins in the model's output."""
        if self.stop is not None:
            return
        if self._scores:
            self._owners += self._token_at[offset : offset + len(data)]
        known = len(self._ready)
        self._take_characters(self._incomplete + data)
        if not self.visible:
            self.visible = bool(self._ready[known:].decode().strip())
        # Text comes from at least one token, even if the caller has not counted that token.
        if stoppable and self._stops and max(self._tokens, 1) >= self._min_tokens:
            self._find_stop(known)

    def release(self, delta: Delta, *, settled: bool) -> None:
        """Send the text that cannot begin a stop string, or finish if one has matched.

        `settled` says that the parser holds nothing back.
        """
        if self.stop is not None:
            self.finish("stop", delta)
            return
        size = len(self._ready) - self._stop_prefix() if self._stops else len(self._ready)
        # Each token gets one logprob entry, so with logprobs a token's bytes are sent all at once.
        if not self._scores or (settled and size == len(self._ready) and not self._incomplete):
            self._send(size, delta)

    def flush(self, delta: Delta) -> None:
        self._send(len(self._ready), delta)
        self._incomplete, self._owners = b"", []

    def finish(self, reason: Finish, delta: Delta) -> None:
        """Send the remaining text and end the choice. A matched stop string overrides `reason`."""
        self.flush(delta)
        delta.finish = reason
        if self.stop is not None:
            delta.finish = "stop"
            delta.stop = self.stop.decode()

    def _take_characters(self, data: bytes) -> None:
        self._incomplete = b""
        while True:
            try:
                data.decode()
            except UnicodeDecodeError as error:
                self._ready += data[: error.start]
                if error.reason == "unexpected end of data":
                    self._incomplete = data[error.start :]
                    return
                del self._owners[len(self._ready) : len(self._ready) + error.end - error.start]
                data = data[error.end :]
            else:
                self._ready += data
                return

    def _find_stop(self, known: int) -> None:
        places = [(self._ready.find(stop, max(known - len(stop) + 1, 0)), stop) for stop in self._stops]
        found = [(start + len(stop), start, stop) for start, stop in places if start >= 0]
        if found:
            # The stop string that ends first wins, and of two that end together the longer.
            _, start, self.stop = min(found)
            self._ready = self._ready[:start]

    def _stop_prefix(self) -> int:
        """The length of the longest tail of the text that could grow into a stop string."""
        ready, longest = self._ready, 0
        for stop in self._stops:
            start = ready.find(stop[0], max(len(ready) - len(stop) + 1, 0))
            while start >= 0 and not stop.startswith(ready[start:]):
                start = ready.find(stop[0], start + 1)
            if start >= 0:
                longest = max(longest, len(ready) - start)
        return longest

    def _send(self, size: int, delta: Delta) -> None:
        if not size:
            return
        data, self._ready = self._ready[:size], self._ready[size:]
        delta.text += data.decode()
        if self._scores:
            for index, group in groupby(zip(self._owners, data, strict=False), key=lambda pair: pair[0]):
                score = self._scores[index]
                delta.logprobs.append(Logprob([byte for _, byte in group], score.logprob, score.top))
            del self._owners[:size]
