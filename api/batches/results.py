"""The lines of a batch's output and error files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from pydantic_core import to_json

from api.batches.record import Ending
from api.http.errors import error_body
from api.http.json import Json, json_pieces
from shared.errors import RelayError

_NOT_RUN: dict[Ending, Json] = {
    "cancelled": {"code": "batch_cancelled", "message": "The batch was cancelled before this request ended."},
    "expired": {"code": "batch_expired", "message": "The batch expired before this request ended."},
    "failed": {
        "code": "batch_failed",
        "message": "The batch failed before this request ended. See its errors.",
    },
}


def request_id(batch_id: str, number: int) -> str:
    return f"batch_req_{batch_id.removeprefix('batch_')}_{number}"


@dataclass(frozen=True)
class Result:
    batch_id: str
    number: int
    custom_id: str

    def answered(self, body: object) -> Iterator[bytes]:
        return self._line(self._response(200, body), None)

    def failed(self, error: RelayError) -> Iterator[bytes]:
        """Reports the error in both `response` and `error`, since scripts read only one of them."""
        body = error_body(error)
        summary = {"code": error.code or body["error"]["type"], "message": error.message}
        return self._line(self._response(error.status, body), summary)

    def not_run(self, ending: Ending) -> Iterator[bytes]:
        return self._line([b"null"], _NOT_RUN[ending])

    def _response(self, status: int, body: object) -> Iterable[bytes]:
        head = {"status_code": status, "request_id": request_id(self.batch_id, self.number)}
        return chain([to_json(head)[:-1], b',"body":'], json_pieces(body), [b"}"])

    def _line(self, response: Iterable[bytes], error: Json | None) -> Iterator[bytes]:
        head = {
            "id": request_id(self.batch_id, self.number),
            "custom_id": self.custom_id,
            "line": self.number,
        }
        pieces = chain([to_json(head)[:-1], b',"response":'], response, [b',"error":%b}\n' % to_json(error)])
        return map(_on_one_line, pieces)


def _on_one_line(piece: bytes) -> bytes:
    """JSON allows these inside a string, but Python's splitlines() would end the line there."""
    if not piece.isascii():
        for character in "\x85\u2028\u2029":
            piece = piece.replace(character.encode(), b"\\u%04x" % ord(character))
    return piece
