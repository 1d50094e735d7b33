"""Boils a log of any size down to the lines that bear on how its job ended."""

import itertools
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hpckit.diagnosis.divergence import Divergence
from hpckit.diagnosis.interleaved import Crash, TracebackFollower
from hpckit.diagnosis.matching import Block, Sign, matched_blocks
from hpckit.diagnosis.signatures import Cause, Strength, signatures
from hpckit.model.finding import Evidence
from hpckit.readers.log_lines import clean_line
from hpckit.readers.rank_labels import Label, has_task_labels, label_of_path, split_label

_FIRST_KEPT, _LAST_KEPT = 100, 400  # of each kind of clue, so that a flood of one kind hides no other
_MAX_KINDS = 300
_MAX_FOLLOWED = 300_000  # lines read one by one; after that, only the ends of each block are
_LONGEST_TEXT = 2000
_GLUED_RANK = re.compile(r"\[rank(\d{1,6})\]:(?: |(?=\[[IWEF]))")


@dataclass(frozen=True, slots=True)
class Clue:
    file: Path
    line: int
    progress: int  # how many lines of progress came before it
    label: Label
    text: str  # without the label
    marks: frozenset[str] = frozenset()
    cause: Cause | None = None
    strength: Strength | None = None
    crash: Crash | None = None  # where it is the last line of a traceback

    def has(self, *marks: str) -> bool:
        return not self.marks.isdisjoint(marks)

    @property
    def evidence(self) -> Evidence:
        return Evidence(str(self.file), self.line or None, clean_line(self.text).strip())


@dataclass
class Trail:
    """What one file holds."""

    path: Path
    clues: list[Clue] = field(default_factory=list)
    lines: int = 0
    progress: int = 0
    divergence: Divergence = field(default_factory=Divergence)


def read_trails(files: Sequence[Path]) -> list[Trail]:
    """One for each file that is not empty."""
    trails = []
    for path, of_file in itertools.groupby(matched_blocks(files), key=lambda block: block.path):
        reader = _Reader(path)
        for block in of_file:
            reader.read(block)
        trails.append(reader.finish())
    return trails


class _Reader:
    def __init__(self, path: Path) -> None:
        self._trail = Trail(path)
        self._of_path = label_of_path(path)
        self._tasks = False
        self._tracebacks = TracebackFollower()
        self._kept: dict[object, tuple[list[tuple[int, Clue]], deque[tuple[int, Clue]]]] = {}
        self._count = self._followed = 0

    def read(self, block: Block) -> None:
        trail = self._trail
        lines = trail.lines + 1 + np.cumsum(block.ends_line) - block.ends_line
        progress = block.signs.get("progress", np.empty(0, np.intp))
        flooded = self._followed > _MAX_FOLLOWED
        signs = _by_piece(block, flooded)
        skimmed = range(_FIRST_KEPT, len(block.pieces) - 5 * _LAST_KEPT) if flooded else range(0)
        if signs and not self._tasks:
            self._tasks = has_task_labels([*block.pieces[:150].to_pylist(), *block.pieces[150:][-150:].to_pylist()])
        for index, piece in self._worth_reading(block, signs, skimmed):
            label, text = self._split(piece)
            shown = signs.get(index, [])
            crash, is_source = None, False
            if index not in skimmed:
                crash, is_source = self._tracebacks.follow(label, text, int(lines[index]), shown)
                self._followed += 1
            if crash or (shown and not is_source):
                before = trail.progress + int(np.searchsorted(progress, index))
                self._keep(_clue(Clue(trail.path, int(lines[index]), before, label, text, crash=crash), shown))
        trail.divergence.read(block.pieces, lines)
        trail.lines += int(block.ends_line.sum())
        trail.progress += len(progress)

    def finish(self) -> Trail:
        kept = [each for first, last in self._kept.values() for each in (*first, *last)]
        return replace(self._trail, clues=[clue for _, clue in sorted(kept, key=lambda each: each[0])])

    def _worth_reading(self, block: Block, signs: dict[int, list[Sign]], skimmed: range) -> Iterator[tuple[int, str]]:
        """The pieces that show a sign, and all of them while a traceback is under way."""
        index = 0
        for stop in [*sorted(signs), len(block.pieces)]:
            while index < stop and index not in skimmed and self._tracebacks.under_way:
                texts = block.pieces[index : min(index + 64, stop)].to_pylist()
                yield from enumerate(texts, index)
                index += len(texts)
            if stop < len(block.pieces):
                yield stop, block.pieces[stop].as_py()
            index = stop + 1

    def _split(self, piece: str) -> tuple[Label, str]:
        if len(piece) > _LONGEST_TEXT:
            piece = f"{piece[: _LONGEST_TEXT // 2]} ... {piece[-_LONGEST_TEXT // 2 :]}"
        label, text = split_label(piece, self._tasks)
        if "[rank" in text and (glued := _GLUED_RANK.search(text)):  # after a progress bar, or an unknown prefix
            label, text = replace(label, rank=int(glued[1]), task=None), text[glued.end() :]
        return (self._of_path if label == Label() else label), text

    def _keep(self, clue: Clue) -> None:
        kind: object = (clue.marks, clue.cause and clue.cause.id, clue.strength, clue.crash and clue.crash.kind)
        if kind not in self._kept and len(self._kept) >= _MAX_KINDS:
            kind = None
        first, last = self._kept.setdefault(kind, ([], deque(maxlen=_LAST_KEPT)))
        self._count += 1
        (first if len(first) < _FIRST_KEPT else last).append((self._count, clue))


def _by_piece(block: Block, flooded: bool) -> dict[int, list[Sign]]:
    """Of a sign that floods the block, only the ends are looked at; but every traceback is, up to a point."""
    signs = {sign: found for sign, found in block.signs.items() if sign != "progress"}
    first, last = (_FIRST_KEPT // 10, _LAST_KEPT // 10) if flooded else (_FIRST_KEPT, _LAST_KEPT)
    whole = () if flooded else ("traceback", "aside", "exception")
    ends = [found if sign in whole else np.union1d(found[:first], found[-last:]) for sign, found in signs.items()]
    shown: dict[int, list[Sign]] = {}
    if ends:
        chosen = np.unique(np.concatenate(ends))
        for sign, found in signs.items():
            for index in np.intersect1d(found, chosen, assume_unique=True).tolist():
                shown.setdefault(index, []).append(sign)
    return shown


def _clue(plain: Clue, signs: list[Sign]) -> Clue:
    clue = replace(plain, marks=frozenset(sign for sign in signs if isinstance(sign, str)))
    named = next((sign for sign in signs if isinstance(sign, tuple)), None)
    return replace(clue, cause=signatures().cause(named[0]), strength=named[1]) if named else clue
