"""What the engine needs from an output format."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from shared.protocol.events import Delta, Logprob


class Lookahead(Protocol):
    """A copy of a reader's grammar, for a draft to go ahead in. It raises nothing."""

    def allowed(self) -> NDArray[np.bool_] | None: ...

    def follow(self, token: int) -> list[int]:
        """The token and those that are forced after it, or nothing if it may not come next."""


class Reader(Protocol):
    """Steers and reads one choice: its grammar, parser, stop strings and `min_tokens`.

    Its state follows from the tokens given to `accept` alone. A takeover replays those without calling
    `allowed` or `forced` in between. A RelayError from any method fails the job.
    """

    @property
    def reasoning_tokens(self) -> int: ...

    def allowed(self) -> NDArray[np.bool_] | None:
        """Which tokens may come next, or None if all may. The caller does not change the array."""

    def forced(self) -> list[int]:
        """The next tokens where there is no choice, such as the end token after a complete value."""

    def lookahead(self) -> Lookahead | None:
        """None where no grammar holds."""

    def accept(self, token: int, logprob: Logprob | None, delta: Delta) -> None:
        """Add to `delta` what the token settles, and set its `finish` if the choice has ended."""

    def cut(self, delta: Delta) -> None:
        """End at the token limit: add what was held back and can be shown, and set `finish`."""
