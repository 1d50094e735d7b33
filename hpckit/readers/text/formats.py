"""Text formats are data: a file in `log_formats/` for each. docs/logs.md describes the keys."""

import itertools
import re
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from hpckit.model.documents import read_document, read_limited
from hpckit.model.errors import HpckitError
from hpckit.model.limits import DOCUMENT_BYTES
from hpckit.model.schema import Section, Texts, validate
from hpckit.model.search_path import named_files
from hpckit.readers.metric_names import LossKind, Name
from hpckit.readers.text.generic import NUMBER, Pair, find_pairs, make_reports
from hpckit.readers.text.reports import GENERAL, Bar, Kind, Report, Value

_FIELD = re.compile(r"(?<!\\)\{([a-z]\w*)?\}", re.ASCII)
_ANY = r"(?:[-+0-9.,eEnNaAiIfFtTyY]{1,60})"  # takes all that NUMBER does, and RE2 takes it
_LITERAL_NUMBER = re.compile(r"(?<![\w@-])\d+")
_MAX_IN_A_LINE = 8
_TAKEN = ("run", "attempt", "source", "split", "file")
TABLE_SOURCES = ("csv", "json", "tensorboard")
_PRIVATE = {"rank": "_rank", "local_rank": "_local_rank", "total": "_total"}


def expand(pattern: str, named: bool = True) -> str:
    """`{loss}` is a number that goes into that column, and `{}` one that is skipped."""
    return _FIELD.sub(
        lambda name: f"(?P<{name[1]}>{NUMBER})" if name[1] and named else NUMBER if named else _ANY, pattern
    )


def _checked(pattern: str) -> str:
    try:
        names = [*re.compile(expand(pattern, named=False)).groupindex, *filter(None, _FIELD.findall(pattern))]
    except (re.error, RecursionError, OverflowError) as error:
        problem = getattr(error, "msg", error)
        raise ValueError(f"this is not a regular expression: {problem}. Write \\[ for [.") from error
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{{{twice[0]}}} is given twice. Write {{}} for one of them.")
    if taken := [name for name in names if name in _TAKEN]:
        raise ValueError(f"the column '{taken[0]}' does not hold a number. Choose another name.")
    # One line stands for all that differ from it only in their numbers.
    if number := _LITERAL_NUMBER.search(re.sub(r"\{[\w,]*\}|(?<!\\)\[[^\]]*\]|\\\w", " ", pattern)):
        raise ValueError(f"a pattern cannot ask for the number {number[0]}. Write {{}} for any number.")
    return pattern


Pattern = Annotated[str, AfterValidator(_checked)]


class LineRule(Section):
    match: Pattern
    split: Literal["train", "val", "test"] | None = None
    summary: bool = False
    ignore: bool = False

    def find(self, text: str) -> list[re.Match[str]]:
        """The exact pattern is slow to compile, and most are never needed."""
        return [*itertools.islice(self._exact.finditer(text), _MAX_IN_A_LINE)] if self._loose.search(text) else []

    @cached_property
    def _loose(self) -> re.Pattern[str]:
        return re.compile(expand(self.match, named=False))

    @cached_property
    def _exact(self) -> re.Pattern[str]:
        return re.compile(expand(self.match))


class Format(Section):
    lines: Annotated[list[LineRule], Field(min_length=1)]
    after: Pattern | None = None
    rename: dict[str, str] = {}
    scale: dict[str, float] = {}
    never_negative: Texts = []
    bar: Bar = ""

    @cached_property
    def opening(self) -> re.Pattern[str] | None:
        return re.compile(expand(self.after)) if self.after else None

    def read(self, source: str, text: str, undated: str) -> list[Report] | None:
        """None if the line is not in this format. `undated` is the line with its date and time blanked."""
        rule, matches = next(((each, found) for each in self.lines if (found := each.find(text))), (None, []))
        if rule is None or rule.ignore:
            return None if rule is None else []
        kind = Kind(source, rule.split, bar=self.bar, summary=rule.summary, never_negative=tuple(self.never_negative))
        kind = replace(kind, exact_accuracy="accuracy" in self.scale)
        # Two ranks' lines can run together.
        starts = [0, *(match.start() for match in matches[1:])]
        return [
            report
            for match, start, end in zip(matches, starts, [*starts[1:], len(text)], strict=True)
            for report in make_reports(self._pairs(" " * start + undated[start:end], match, rule), kind, always=True)
        ]

    def _pairs(self, text: str, match: re.Match[str], rule: LineRule) -> list[Pair]:
        """What the pattern names, and then whatever else the line does: forks add fields."""
        named = [
            Pair(_name(name), Value(*match.span(name)))
            for name, found in match.groupdict().items()
            if found is not None
        ]
        rename = {name.lower(): column for name, column in self.rename.items()}
        starts, columns = {pair.value.start for pair in named}, {pair.name.column for pair in named}
        others = [
            replace(pair, name=replace(pair.name, split=rule.split or pair.name.split))
            for pair in find_pairs(text, rename)
            if pair.value.start not in starts and (pair.name.column not in columns or pair.name.loss is not None)
        ]
        return [
            replace(
                pair,
                value=replace(
                    pair.value, scale=self.scale.get(pair.name.column.removesuffix("_mean"), pair.value.scale)
                ),
            )
            for pair in named + others
        ]


def _name(column: str) -> Name:
    return Name("loss_mean", loss=LossKind.OF_STEP) if column == "loss" else Name(_PRIVATE.get(column, column))


def format_files() -> dict[str, Path]:
    """By name; the user's first."""
    return named_files("log_formats")


def load_formats() -> dict[str, Format]:
    formats = {}
    for name, path in format_files().items():
        if name in ("api", "probe", GENERAL, *TABLE_SOURCES):
            raise HpckitError(f"{path}: '{name}' is a source of hpckit's own. Give the file another name.")
        formats[name] = _load(path, read_limited(path, DOCUMENT_BYTES))
    return formats


@lru_cache(256)
def _load(path: Path, _content: bytes) -> Format:
    return validate(Format, read_document(path))
