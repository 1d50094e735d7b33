"""Groups the lines of a block by shape: what is left of them without their numbers.

A log has many lines and few shapes. Python works out what one line of each shape means; this module then fetches
the same numbers from all the others, with array operations only.
"""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hpckit.readers.frames import Numbers
from hpckit.readers.rows import Flags, Indices

Bytes = NDArray[np.uint8]

_PAD = 4
_PIECE, _CONTEXT = 1 << 18, 16
_NUMBER = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


class Place(NamedTuple):
    """Where a value stands in any line of a shape: from one of its numbers to another, give or take some bytes."""

    first: int
    start_offset: int
    last: int
    end_offset: int


class Shapes:
    """A line ends at a line feed or a carriage return. `of_line` indexes `keys`, which are in order of appearance."""

    def __init__(self, block: bytes) -> None:
        self._bytes = np.frombuffer(b"".join((b"\0" * _PAD, block, b"\n", b"\0" * 32)), np.uint8)
        if not block.isascii():
            self._bytes = _without_bars(self._bytes)
        edges, skeleton = _scan(self._bytes)
        self._starts, self._ends = edges[::2].copy(), edges[1::2].copy()
        self._line_ends = _line_ends(self._bytes, b"\r" in block)
        self._line_starts = np.concatenate([[_PAD], self._line_ends[:-1] + 1])
        self._first_number = np.searchsorted(self._starts, self._line_starts)
        encoded = _lines(skeleton).dictionary_encode()
        self.keys: list[bytes] = encoded.dictionary.to_pylist()
        self.of_line: Indices = encoded.indices.to_numpy().astype(np.intp)
        self.examples: Indices = np.flatnonzero(np.diff(np.maximum.accumulate(self.of_line), prepend=-1))

    @cached_property
    def feeds_before(self) -> Indices:
        """For each line, the line feeds before it in this block."""
        is_feed = self._bytes[self._line_ends] == ord("\n")
        feeds: Indices = np.cumsum(is_feed) - is_feed
        return feeds

    def text(self, line: int) -> str:
        return self._bytes[self._line_starts[line] : self._line_ends[line]].tobytes().decode(errors="replace")

    def texts(self, lines: Indices) -> pa.Array:
        return self._slices(
            np.stack([self._line_starts[lines], self._line_ends[lines]], axis=1).astype(np.int32).ravel()
        )

    def place(self, line: int, start: int, end: int) -> Place | None:
        """Of the bytes from `start` to `end` of a line. None if they hold no number."""
        start, end = start + self._line_starts[line], end + self._line_starts[line]
        first, last = int(self._ends.searchsorted(start, "right")), int(self._starts.searchsorted(end)) - 1
        if first > last:
            return None
        base = int(self._first_number[line])
        return Place(first - base, int(start - self._starts[first]), last - base, int(end - self._ends[last]))

    def first_numbers(self, lines: Indices) -> Indices:
        return self._first_number[lines]

    def numbers(self, first_numbers: Indices, places: Indices, of_line: Indices) -> Numbers:
        """One value from each of some lines. `places` has a `Place` in each row, chosen by `of_line`."""
        first, start_offset, last, end_offset = (
            part[0] if (part == part[0]).all() else part.take(of_line) for part in places.T
        )
        offsets = np.empty(2 * len(first_numbers), np.int32)
        offsets[::2] = self._starts.take(first_numbers + first) + start_offset
        offsets[1::2] = np.maximum(self._ends.take(first_numbers + last) + end_offset, offsets[::2])
        texts = self._slices(offsets)
        if (places[:, 0] != places[:, 2]).any():
            texts = pc.replace_substring(texts, ",", "")
        return to_numbers(texts)

    def digits(self, lines: Indices, places: Indices, of_line: Indices, width: int) -> Bytes:
        """The first bytes at each place, less "0", so that only digits are below 10."""
        starts = self._starts[self._first_number[lines] + places[:, 0][of_line]]
        digits: Bytes = np.lib.stride_tricks.sliding_window_view(self._bytes, width)[starts] - np.uint8(ord("0"))
        return digits

    def _slices(self, offsets: NDArray[np.int32]) -> pa.Array:
        """An array of the slices and the gaps between them shares our memory; taking every other one copies."""
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._bytes)]
        both = pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)
        return pc.take(both, _evens(1 << len(offsets).bit_length())[: len(offsets) // 2], boundscheck=False)


@cache
def _evens(limit: int) -> pa.Array:
    return pa.array(np.arange(0, limit, 2, dtype=np.int32))


def to_numbers(texts: pa.Array) -> Numbers:
    """NaN for what is not a number."""
    try:
        numbers = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None).cast(pa.float64())
    values: Numbers = numbers.to_numpy(zero_copy_only=False)
    return values


def _without_bars(data: Bytes) -> Bytes:
    """The block and box characters of progress bars (U+2500 to U+25BF) become spaces."""
    starts = np.flatnonzero((data[:-1] == 0xE2) & (data[1:] - np.uint8(0x94) < 3))
    data = data.copy()
    data[starts] = data[starts + 1] = data[starts + 2] = ord(" ")
    return data


def _scan(data: Bytes) -> tuple[Indices, Bytes]:
    """Where numbers start and end; and the text with each as one mark and its point, and with padding as one space.

    Digits that may be part of a name, as in `top5` and `Acc@1`, stay in the text. Pieces fit the processor's cache.
    """
    edges, pieces = [], []
    for start in range(1, len(data), _PIECE):
        before = min(start, _CONTEXT)
        in_number, marked = _scan_piece(data[start - before : start + _PIECE + _CONTEXT])
        in_number, marked = in_number[before - 1 : before + _PIECE], marked[before : before + _PIECE]
        edges.append(np.flatnonzero(in_number[1:] != in_number[:-1]) + start)
        pieces.append(marked.take(np.flatnonzero(marked != 0)))
    return np.concatenate(edges), np.concatenate(pieces)


def _scan_piece(data: Bytes) -> tuple[Flags, Bytes]:
    digit, lower, minus = data - np.uint8(ord("0")) < 10, data | np.uint8(32), data == ord("-")
    letter, point, space = lower - np.uint8(ord("a")) < 26, data == ord("."), data == ord(" ")
    in_number = digit.copy()
    after_digit_e = np.zeros_like(digit)
    after_digit_e[1:] = (lower[1:] == ord("e")) & digit[:-1]
    signed_exponent = after_digit_e[:-2] & (minus[1:-1] | (data[1:-1] == ord("+"))) & digit[2:]
    in_number[:-2] |= signed_exponent
    signs = minus[1:-1] > (letter[:-2] | digit[:-2] | minus[:-2])  # of flags, `a > b` is "a and not b"
    in_number[1:-1] |= signed_exponent | (digit[2:] & (after_digit_e[1:-1] | signs | (point[1:-1] & digit[:-2])))
    word = (letter | (data == ord("@")) | (data == ord("_"))) > in_number
    word[1:] |= minus[1:] & word[:-1]
    in_name = np.zeros_like(digit)
    in_name[1:] = digit[1:] & word[:-1]
    for _ in range(2):  # up to three digits
        in_name[1:] |= digit[1:] & in_name[:-1]
    hidden = in_number > (in_name | point)
    hidden[:-1] |= space[:-1] & space[1:]
    marked: Bytes = data * (~hidden).view(np.uint8)
    marked[1:] |= (hidden[1:] & (in_number[1:] > in_number[:-1])).view(np.uint8) * np.uint8(ord("0"))
    return in_number, marked


def _line_ends(data: Bytes, has_returns: bool) -> Indices:
    return np.flatnonzero((data == ord("\n")) | (data == ord("\r")) if has_returns else data == ord("\n"))


def _lines(data: Bytes) -> pa.Array:
    offsets = np.concatenate([[0], _line_ends(data, True) + 1]).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
