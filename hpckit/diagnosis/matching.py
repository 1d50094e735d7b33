"""Runs every signature over log files with Arrow's RE2, whose time is linear in the text whatever that holds."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hpckit.diagnosis.signatures import STRONGEST_FIRST, Strength, any_of, signatures
from hpckit.readers.log_file import BLOCK_BYTES, blocks

Indices = NDArray[np.intp]
Sign = str | tuple[str, Strength]  # a mark, or a cause and a strength
_COLOUR = r"\x1b\[[0-?]*[ -/]*[@-~]"
# All in one expression would outgrow the memory that RE2 gives its automaton, and run a hundred times slower.
_CAUSE_SIEVES, _MARK_SIEVES = 4, 2
_NO_PROGRESS = ("harmless", "exception", "complaint", "exit", "lost_peer", "stopped", "start")


@dataclass(frozen=True)
class Block:
    """A stretch of one file, in pieces that end at a line feed or at a progress bar's carriage return."""

    path: Path
    pieces: pa.Array
    ends_line: NDArray[np.bool_]
    signs: dict[Sign, Indices]  # the pieces that show each


def matched_blocks(files: Sequence[Path]) -> Iterator[Block]:
    """Small files share a batch, as Arrow compiles its expression anew for every call."""
    batch: list[tuple[Path, bytes]] = []
    size = 0
    for path in files:
        for data in blocks(path):
            batch.append((path, data if data.endswith((b"\n", b"\r")) else data + b"\n"))
            size += len(data)
            if size >= 2 * BLOCK_BYTES:
                yield from _match(batch)
                batch, size = [], 0
    if batch:
        yield from _match(batch)


def matching(pieces: pa.Array, expression: str) -> Indices:
    return np.flatnonzero(pc.match_substring_regex(pieces, expression).to_numpy(zero_copy_only=False))


def _match(batch: list[tuple[Path, bytes]]) -> Iterator[Block]:
    data = b"".join(text for _, text in batch)
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero((codes == ord("\n")) | (codes == ord("\r")) if b"\r" in data else codes == ord("\n"))
    offsets = np.concatenate([[0], ends + 1]).astype(np.int32)
    pieces = pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(data))
    if b"\x1b" in data:
        pieces = pc.replace_substring_regex(pieces, _COLOUR, "")
    pieces = pc.ascii_rtrim_whitespace(pieces)
    signs, ends_line = _signs(pieces), codes[ends] == ord("\n")
    bounds = np.searchsorted(offsets, np.cumsum([0, *(len(text) for _, text in batch)]))
    for (path, _), start, stop in zip(batch, bounds, bounds[1:], strict=False):
        within = {sign: found[slice(*np.searchsorted(found, [start, stop]))] - start for sign, found in signs.items()}
        yield Block(path, pieces[start:stop], ends_line[start:stop], {k: v for k, v in within.items() if len(v)})


def _signs(pieces: pa.Array) -> dict[Sign, Indices]:
    """Few lines show anything, so one pass picks those out before the signatures are told apart."""
    marks, causes = _expressions()
    of_causes, of_marks = _sifted(pieces, causes, _CAUSE_SIEVES), _sifted(pieces, marks, _MARK_SIEVES)
    signs = _told_apart(pieces, of_marks, marks) | _told_apart(pieces, of_causes, causes)
    nothing = np.empty(0, np.intp)
    alarms = np.concatenate([of_causes, *(signs.get(mark, nothing) for mark in _NO_PROGRESS)])
    harmless = signs.pop("harmless", nothing)
    signs = {sign: np.setdiff1d(found, harmless, assume_unique=True) for sign, found in signs.items()}
    progress = matching(pieces, any_of(signatures().marks["progress"]))
    return signs | {"progress": progress[~np.isin(progress, alarms)]}


def _sifted(pieces: pa.Array, expressions: dict[Sign, str], sieves: int) -> Indices:
    each = list(expressions.values())
    return np.unique(np.concatenate([matching(pieces, "|".join(each[start::sieves])) for start in range(sieves)]))


def _told_apart(pieces: pa.Array, chosen: Indices, expressions: dict[Sign, str]) -> dict[Sign, Indices]:
    if not len(chosen):
        return {}
    texts = pieces.take(chosen)
    found = {sign: chosen[matching(texts, expression)] for sign, expression in expressions.items()}
    return {sign: indices for sign, indices in found.items() if len(indices)}


@functools.cache
def _expressions() -> tuple[dict[Sign, str], dict[Sign, str]]:
    known = signatures()
    marks: dict[Sign, str] = {name: any_of(each) for name, each in known.marks.items() if name != "progress"}
    causes: dict[Sign, str] = {
        (cause.id, strength): any_of(getattr(cause, strength))
        for strength in STRONGEST_FIRST
        for cause in known.causes
        if getattr(cause, strength)
    }
    return marks, causes
