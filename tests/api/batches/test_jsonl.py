import pytest
from hypothesis import given
from hypothesis import strategies as st

from api.batches.jsonl import Place, Splitter
from shared.errors import RelayError

ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
# In UTF-16 and UTF-32, some of these hold the bytes of a line's end, or make them with a neighbour.
TEXTS = st.text("aé\u0a05\u0100\u0d0a\u0a00\u010a\u2028\x85\x0c😀", max_size=8).map('{{"{}"}}'.format)


def split(data, size, place=Place()):  # noqa: B008
    splitter, data = Splitter(place), data[place.offset :]
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    return [line for piece in [*pieces, b""] for line in splitter.split(piece)]


@given(
    texts=st.lists(TEXTS | st.just(""), min_size=1, max_size=6),
    encoding=st.sampled_from(ENCODINGS),
    bom=st.sampled_from(["", "\ufeff"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    ends_last=st.booleans(),
    size=st.integers(1, 20),
)
def test_lines_are_the_same_however_saved_cut_and_resumed(texts, encoding, bom, ending, ends_last, size):
    texts = [*texts, "{}"]
    data = (bom + ending.join(texts) + ending * ends_last).encode(encoding)
    lines = split(data, size)
    assert [(line.number, line.utf8().decode()) for line in lines] == list(enumerate(texts, 1))
    for index, line in enumerate(lines):
        assert split(data, size, line.after) == lines[index + 1 :]


def test_a_line_in_another_encoding_names_its_byte():
    first, second = split('{}\n{"café"}\n'.encode("cp1252"), 100)
    assert first.utf8() == b"{}"
    with pytest.raises(RelayError, match=r"not valid UTF-8 at its byte 6 \(0xe9\)"):
        second.utf8()


def test_a_line_that_never_ends_is_not_gathered():
    splitter = Splitter(Place())
    for _ in range(16):
        assert not list(splitter.split(b"x" * 2**20))
    with pytest.raises(RelayError, match="longer than 16 MiB"):
        list(splitter.split(b"x"))
