"""Reads a multipart form as it arrives. Starlette's own reader would first spool the file to disk."""

from collections.abc import AsyncIterator

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request

from api.files.store import CHUNK_BYTES
from api.http.body import body_chunks
from api.http.errors import refuse
from shared.errors import RelayError

MAX_FILE_BYTES = 200 * 1024 * 1024
_MAX_OTHER_BYTES = 64 * 1024
_MAX_FILENAME = 255


class MultipartForm:
    """A form with a part named `file`. Other fields may follow the file, so `fields` is complete last."""

    def __init__(self, request: Request) -> None:
        self.fields: dict[str, str] = {}
        self.filename: str | None = None
        self.size = 0
        self._request = request
        self._file = bytearray()
        self._header_name, self._header_value, self._value = bytearray(), bytearray(), bytearray()
        self._name = ""
        self._is_complete = False

    async def chunks(self) -> AsyncIterator[bytearray]:
        """The file's content."""
        if int(self._request.headers.get("content-length", 0)) > MAX_FILE_BYTES + _MAX_OTHER_BYTES:
            raise _too_large()
        try:
            parser, received = self._parser(), 0
            async for data in body_chunks(self._request):
                parser.write(data)
                received += len(data)
                if self.size > MAX_FILE_BYTES:
                    raise _too_large()
                if received - self.size > _MAX_OTHER_BYTES:
                    raise _malformed(
                        f"it holds more than {_MAX_OTHER_BYTES >> 10} KiB beside the part named file"
                    )
                while len(self._file) >= CHUNK_BYTES:
                    yield self._file[:CHUNK_BYTES]
                    del self._file[:CHUNK_BYTES]
        except FormParserError as error:
            raise _malformed(str(error)[:200]) from None
        if not self._is_complete:
            raise _malformed("it ends before its last boundary")
        if self._file:
            yield self._file

    def _parser(self) -> MultipartParser:
        kind, options = parse_options_header(self._request.headers.get("content-type"))
        if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
            raise _malformed("its Content-Type is another, or has no boundary")
        return MultipartParser(
            options[b"boundary"],
            {
                "on_header_field": lambda data, start, end: self._header_name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._header_value.extend(data[start:end]),
                "on_header_end": self._on_header_end,
                "on_part_data": self._on_part_data,
                "on_part_end": self._on_part_end,
                "on_end": self._on_end,
            },
        )

    def _on_header_end(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            _, options = parse_options_header(bytes(self._header_value))
            self._name = options.get(b"name", b"").decode(errors="replace")
            if self._name == "file":
                if self.filename is not None:
                    raise refuse("file", "must be given once")
                self.filename = options.get(b"filename", b"").decode(errors="replace")[:_MAX_FILENAME]
        self._header_name.clear()
        self._header_value.clear()

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._name == "file":
            self._file += data[start:end]
            self.size += end - start
        else:
            self._value += data[start:end]

    def _on_part_end(self) -> None:
        if self._name != "file":
            self.fields[self._name] = self._value.decode(errors="replace")
        self._name = ""
        self._value.clear()

    def _on_end(self) -> None:
        self._is_complete = True


def _too_large() -> RelayError:
    message = f"The file is larger than {MAX_FILE_BYTES >> 20} MiB. Split it into several batches."
    return RelayError(413, message, param="file", code="file_too_large")


def _malformed(reason: str) -> RelayError:
    message = (
        f"The body must be multipart/form-data, as from `curl -F purpose=batch -F file=@FILE`, but {reason}."
    )
    return RelayError(400, message, code="invalid_form")
