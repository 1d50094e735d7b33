"""Groups the lines of a block by shape: the text that is left when every number is replaced by 0.

A log has many lines but few shapes. Once one line of a shape is parsed, the same numbers can be taken from all the
others with array operations.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hpckit.readers.rows import Flags, Indices

Bytes = NDArray[np.uint8]

_PADDING = 4
_PIECE_BYTES, _OVERLAP_BYTES = 1 << 18, 16  # a piece fits the CPU cache


class Place(NamedTuple):
    """A value's position in any line of one shape: from the line's `first` number to its `last`, with byte offsets."""

    first: int
    start_offset: int
    last: int
    end_offset: int


class Shapes:
    """The lines of a block, and their shapes. A line ends at a line feed or a carriage return."""

    def __init__(self, block: bytes) -> None:
        self._bytes = np.frombuffer(b"".join((b"\0" * _PADDING, block, b"\n", b"\0" * 32)), np.uint8)
        if not block.isascii():
            self._bytes = _blank_bar_characters(self._bytes)
        edges, shape_text = _scan(self._bytes)
        self._starts, self._ends = edges[::2].copy(), edges[1::2].copy()
        self._line_ends = _line_ends(self._bytes, b"\r" in block)
        self._line_starts = np.concatenate([[_PADDING], self._line_ends[:-1] + 1])
        self.first_number = np.searchsorted(self._starts, self._line_starts)  # of each line, among all of the block
        encoded = _split_lines(shape_text).dictionary_encode()
        self.keys: list[bytes] = encoded.dictionary.to_pylist()  # the distinct shapes, in order of appearance
        self.shape_of_line: Indices = encoded.indices.to_numpy().astype(np.intp)
        self.first_line_of_shape = np.flatnonzero(np.diff(np.maximum.accumulate(self.shape_of_line), prepend=-1))
        is_line_feed = self._bytes[self._line_ends] == ord("\n")
        self.line_offsets: Indices = np.cumsum(is_line_feed) - is_line_feed  # the line feeds before each line

    def text(self, line: int) -> str:
        return self._bytes[self._line_starts[line] : self._line_ends[line]].tobytes().decode(errors="replace")

    def texts(self, lines: Indices) -> pa.Array:
        return self._slices(self._line_starts[lines], self._line_ends[lines])

    def place(self, line: int, start: int, end: int) -> Place | None:
        """Convert a byte range of a line to a `Place`. Returns None if the range has no digits."""
        start, end = start + self._line_starts[line], end + self._line_starts[line]
        first, last = int(self._ends.searchsorted(start, "right")), int(self._starts.searchsorted(end)) - 1
        if first > last:
            return None
        base = int(self.first_number[line])
        return Place(first - base, int(start - self._starts[first]), last - base, int(end - self._ends[last]))

    def cells(self, first_numbers: Indices, places: Indices, place_of_line: Indices) -> pa.Array:
        """Cut one value from each line in `first_numbers`. Each row of `places` is a `Place`."""
        first, start_offset, last, end_offset = (
            part[0] if (part == part[0]).all() else part.take(place_of_line) for part in places.T
        )
        starts = self._starts.take(first_numbers + first) + start_offset
        return self._slices(starts, np.maximum(self._ends.take(first_numbers + last) + end_offset, starts))

    def bytes_from(self, lines: Indices, nth_number: Indices, width: int) -> Bytes:
        """Return `width` bytes of each line, starting at its `nth_number`."""
        starts = self._starts[self.first_number[lines] + nth_number]
        return np.asarray(np.lib.stride_tricks.sliding_window_view(self._bytes, width)[starts])

    def _slices(self, starts: Indices, ends: Indices) -> pa.Array:
        offsets = np.full(2 * len(starts) + 1, len(self._bytes), np.int32)  # Arrow wants the last one to be no smaller
        offsets[:-1:2], offsets[1::2] = starts, ends
        # Arrow sees the slices and the gaps between them as one array over our memory. Every second item is wanted.
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._bytes)]
        both = pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)
        return pc.take(both, _even_indices(1 << len(offsets).bit_length())[: len(starts)], boundscheck=False)


@cache
def _even_indices(limit: int) -> pa.Array:
    return pa.array(np.arange(0, limit, 2, dtype=np.int32))


def _blank_bar_characters(data: Bytes) -> Bytes:
    """Replace the block and box characters of progress bars (U+2500 to U+25BF) with spaces."""
    starts = np.flatnonzero((data[:-1] == 0xE2) & (data[1:] - np.uint8(0x94) < 3))
    data = data.copy()
    data[starts] = data[starts + 1] = data[starts + 2] = ord(" ")
    return data


def _scan(data: Bytes) -> tuple[Indices, Bytes]:
    """Tokenize a block. Returns the start and end offsets of its numbers in turn, and the block as shapes."""
    edges, pieces = [], []
    for start in range(1, len(data), _PIECE_BYTES):
        before = min(start, _OVERLAP_BYTES)
        in_number, shape = _scan_piece(data[start - before : start + _PIECE_BYTES + _OVERLAP_BYTES])
        in_number, shape = in_number[before - 1 : before + _PIECE_BYTES], shape[before : before + _PIECE_BYTES]
        edges.append(np.flatnonzero(in_number[1:] != in_number[:-1]) + start)
        pieces.append(shape.take(np.flatnonzero(shape != 0)))
    return np.concatenate(edges), np.concatenate(pieces)


def _scan_piece(data: Bytes) -> tuple[Flags, Bytes]:
    """Mark the bytes of numbers, and return the text with 0 for each number and NUL for each byte to drop.

    A decimal point stays, and so do digits that may be part of a name (`top5`, `Acc@1`). Padding becomes one space.
    On boolean arrays, `a > b` is a fast "a and not b".
    """
    digit, lower, minus = data - np.uint8(ord("0")) < 10, data | np.uint8(32), data == ord("-")
    letter, point, space = lower - np.uint8(ord("a")) < 26, data == ord("."), data == ord(" ")
    in_number = digit.copy()
    e_after_digit = np.zeros_like(digit)
    e_after_digit[1:] = (lower[1:] == ord("e")) & digit[:-1]
    signed_exponent = e_after_digit[:-2] & (minus[1:-1] | (data[1:-1] == ord("+"))) & digit[2:]
    in_number[:-2] |= signed_exponent
    minus_sign = minus[1:-1] > (letter[:-2] | digit[:-2] | minus[:-2])
    decimal_point = point[1:-1] & digit[:-2]
    in_number[1:-1] |= signed_exponent | (digit[2:] & (e_after_digit[1:-1] | minus_sign | decimal_point))

    word = (letter | (data == ord("@")) | (data == ord("_"))) > in_number
    word[1:] |= minus[1:] & word[:-1]
    in_name = np.zeros_like(digit)
    in_name[1:] = digit[1:] & word[:-1]
    for _ in range(2):  # up to three digits
        in_name[1:] |= digit[1:] & in_name[:-1]

    dropped = in_number > (in_name | point)
    dropped[:-1] |= space[:-1] & space[1:]
    shape: Bytes = data * (~dropped).view(np.uint8)
    starts_number = dropped[1:] & (in_number[1:] > in_number[:-1])
    shape[1:] |= starts_number.view(np.uint8) * np.uint8(ord("0"))
    return in_number, shape


def _line_ends(data: Bytes, has_returns: bool) -> Indices:
    return np.flatnonzero((data == ord("\n")) | (data == ord("\r")) if has_returns else data == ord("\n"))


def _split_lines(data: Bytes) -> pa.Array:
    offsets = np.concatenate([[0], _line_ends(data, True) + 1]).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
