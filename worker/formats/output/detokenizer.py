"""The text of a choice: whole characters only, cut at a stop string, with logprobs that spell it."""

from itertools import groupby

from shared.protocol.events import Delta, Logprob


class Text:
    def __init__(self, stops: list[bytes]) -> None:
        self.visible = False
        """Whether there has been a character that is not whitespace."""
        self.stop: bytes | None = None
        self._stops = stops
        self._ready = b""
        self._incomplete = b""
        self._scores: list[Logprob] = []
        self._token_at: list[int] = []
        """For each byte that the model wrote, the index of its score."""
        self._owners: list[int] = []
        """The same for each byte of `_ready`, then of `_incomplete`."""

    def note(self, size: int, logprob: Logprob) -> None:
        """The model wrote `size` more bytes, which may or may not turn out to be text."""
        self._token_at += [len(self._scores)] * size
        self._scores.append(logprob)

    def add(self, data: bytes, offset: int, *, stoppable: bool) -> None:
        if self.stop is not None:
            return
        if self._scores:
            self._owners += self._token_at[offset : offset + len(data)]
        known = len(self._ready)
        self._take_characters(self._incomplete + data)
        if not self.visible:
            self.visible = bool(self._ready[known:].decode().strip())
        if stoppable and self._stops:
            self._find_stop(known)

    def release(self, delta: Delta, *, settled: bool) -> None:
        """Pass on what no stop string can claim. `settled` says that the parser holds nothing."""
        size = len(self._ready) - self._stop_prefix() if self._stops else len(self._ready)
        # A token gets one entry, so none of it may go before all of it can.
        if not self._scores or (settled and size == len(self._ready) and not self._incomplete):
            self._send(size, delta)

    def flush(self, delta: Delta) -> None:
        self._send(len(self._ready), delta)
        self._incomplete, self._owners = b"", []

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
        if found := [(start + len(stop), start, stop) for start, stop in places if start >= 0]:
            _, start, self.stop = min(found)
            self._ready = self._ready[:start]

    def _stop_prefix(self) -> int:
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
