"""A choice as Responses and Messages see it: a row of blocks, each opened, grown and closed in turn."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Literal

from api.dialects.common.request.custom_tools import InputReader
from shared.protocol.events import CallDelta, Delta, Logprob

Kind = Literal["reasoning", "text", "call"]


@dataclass(slots=True)
class Block:
    index: int
    kind: Kind
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    status: Literal["in_progress", "completed", "incomplete"] = "in_progress"

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(slots=True)
class BlockChange:
    action: Literal["open", "grow", "close"]
    block: Block
    text: str = ""
    logprobs: list[Logprob] = field(default_factory=list)


class Blocks:
    def __init__(self, custom_tools: Container[str] = ()) -> None:
        """The text of a call to one of `custom_tools` is its input, not its arguments."""
        self._custom_tools = custom_tools
        self._input: InputReader | None = None
        self.all: list[Block] = []
        self._open: Block | None = None

    def read(self, delta: Delta) -> Iterator[BlockChange]:
        """Lazy, so that the caller sees each block in the state that the yielded change left it in."""
        # The rest of an open call was generated before any text in the same delta.
        rest = delta.calls
        if rest and rest[0].id is None:
            yield from self._call(rest[0])
            rest = rest[1:]
        if delta.reasoning:
            yield from self._grow("reasoning", delta.reasoning, [])
        if delta.text:
            yield from self._grow("text", delta.text, delta.logprobs)
        for piece in rest:
            yield from self._call(piece)
        if delta.finish:
            # An immediate stop string leaves no block, but clients expect a text block.
            if not self.all:
                yield from self._begin("text")
            yield from self.close(is_whole=delta.finish != "length")

    def close(self, *, is_whole: bool) -> list[BlockChange]:
        block = self._open
        if block is None:
            return []
        self._open = None
        block.status = "completed" if is_whole else "incomplete"
        return [BlockChange("close", block)]

    def _call(self, piece: CallDelta) -> Iterator[BlockChange]:
        if piece.id and piece.name:
            self._input = InputReader() if piece.name in self._custom_tools else None
            yield from self._begin("call", piece.id, piece.name)
        if text := self._input.read(piece.arguments) if self._input else piece.arguments:
            yield from self._grow("call", text, [])

    def _begin(self, kind: Kind, call_id: str = "", name: str = "") -> Iterator[BlockChange]:
        yield from self.close(is_whole=True)
        self._open = Block(len(self.all), kind, call_id, name)
        self.all.append(self._open)
        yield BlockChange("open", self._open)

    def _grow(self, kind: Kind, text: str, logprobs: list[Logprob]) -> Iterator[BlockChange]:
        if self._open is None or self._open.kind != kind:
            yield from self._begin(kind)
        block = self.all[-1]
        block.pieces.append(text)
        block.logprobs += logprobs
        yield BlockChange("grow", block, text, logprobs)
