"""Loads and applies the text formats in `log_formats/`. docs/logs.md describes their keys."""

import itertools
import re
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from hpckit.model.documents import read_document, read_limited
from hpckit.model.errors import HpckitError
from hpckit.model.limits import MAX_DOCUMENT_BYTES
from hpckit.model.schema import Section, Texts, validate
from hpckit.model.search_path import named_files
from hpckit.readers.metric_names import TEXT_COLUMNS, LossKind, MetricName
from hpckit.readers.reports import BUILT_IN_SOURCES, Bar, Kind, Report, Value
from hpckit.readers.text.generic import NUMBER, Pair, find_pairs, make_reports

_FIELD = re.compile(r"(?<!\\)\{([a-z]\w*)?\}", re.ASCII)
_LOOSE_NUMBER = r"(?:[-+0-9.,eEnNaAiIfFtTyY]{1,60})"  # a superset of NUMBER that is valid for RE2
_LITERAL_NUMBER = re.compile(r"(?<![\w@-])\d+")
_MAX_MATCHES_PER_LINE = 8
_INTERNAL_COLUMNS = {"rank": "_rank", "local_rank": "_local_rank", "total": "_total"}


def expand(pattern: str, exact: bool = True) -> str:
    """Turn a format's pattern into a regular expression. If `exact`, `{loss}` becomes a group named `loss`."""

    def number(field: re.Match[str]) -> str:
        return f"(?P<{field[1]}>{NUMBER})" if field[1] else NUMBER

    return _FIELD.sub(number if exact else _LOOSE_NUMBER, pattern)


def _validate_pattern(pattern: str) -> str:
    try:
        names = [*re.compile(expand(pattern, exact=False)).groupindex, *filter(None, _FIELD.findall(pattern))]
    except (re.error, RecursionError, OverflowError) as error:
        problem = getattr(error, "msg", error)
        raise ValueError(f"this is not a regular expression: {problem}. Write \\[ for [.") from error
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{{{twice[0]}}} is given twice. Write {{}} for one of them.")
    if taken := [name for name in names if name in TEXT_COLUMNS]:
        raise ValueError(f"the column '{taken[0]}' does not hold a number. Choose another name.")
    # One line is parsed for all that differ from it only in their numbers.
    if number := _LITERAL_NUMBER.search(re.sub(r"\{[\w,]*\}|(?<!\\)\[[^\]]*\]|\\\w", " ", pattern)):
        raise ValueError(f"a pattern cannot ask for the number {number[0]}. Write {{}} for any number.")
    return pattern


Pattern = Annotated[str, AfterValidator(_validate_pattern)]


class LineRule(Section):
    match: Pattern
    split: Literal["train", "val", "test"] | None = None
    summary: bool = False
    ignore: bool = False

    def find(self, text: str) -> list[re.Match[str]]:
        """Find the matches in a line. The loose pattern goes first, because the exact one is slow to compile."""
        return (
            [*itertools.islice(self._exact.finditer(text), _MAX_MATCHES_PER_LINE)] if self._loose.search(text) else []
        )

    @cached_property
    def _loose(self) -> re.Pattern[str]:
        return re.compile(expand(self.match, exact=False))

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
    def _after(self) -> re.Pattern[str] | None:
        return re.compile(expand(self.after)) if self.after else None

    def starts_section(self, text: str) -> bool:
        return bool(self._after and self._after.search(text))

    def read(self, source: str, text: str, undated: str) -> list[Report] | None:
        """Parse a line, or return None if no rule matches. `undated` is the line with its timestamp blanked."""
        for rule in self.lines:
            if matches := rule.find(text):
                return [] if rule.ignore else self._reports(source, rule, matches, undated)
        return None

    def _reports(self, source: str, rule: LineRule, matches: list[re.Match[str]], text: str) -> list[Report]:
        kind = Kind(source, rule.split, bar=self.bar, summary=rule.summary, never_negative=tuple(self.never_negative))
        kind = replace(kind, accuracy_is_fraction="accuracy" in self.scale)
        # There are several matches where the lines of two ranks ran together.
        starts = [0, *(match.start() for match in matches[1:])]
        reports = []
        for match, start, end in zip(matches, starts, [*starts[1:], len(text)], strict=True):
            reports += make_reports(self._pairs(" " * start + text[start:end], match, rule), kind, needs_metric=False)
        return reports

    def _pairs(self, text: str, match: re.Match[str], rule: LineRule) -> list[Pair]:
        """Return the numbers that the pattern names, and any other named ones: forks of a script add fields."""
        fields = [name for name, found in match.groupdict().items() if found is not None]
        pairs = [Pair(_field_name(name), Value(*match.span(name))) for name in fields]
        starts, columns = {pair.value.start for pair in pairs}, {pair.name.column for pair in pairs}
        for pair in find_pairs(text, {name.lower(): column for name, column in self.rename.items()}):
            if pair.value.start not in starts and (pair.name.column not in columns or pair.name.loss is not None):
                pairs.append(replace(pair, name=replace(pair.name, split=rule.split or pair.name.split)))
        return list(map(self._scaled, pairs))

    def _scaled(self, pair: Pair) -> Pair:
        scale = self.scale.get(pair.name.column.removesuffix("_mean"), pair.value.scale)
        return replace(pair, value=replace(pair.value, scale=scale))


def _field_name(column: str) -> MetricName:
    return (
        MetricName("loss_mean", loss=LossKind.OF_STEP)
        if column == "loss"
        else MetricName(_INTERNAL_COLUMNS.get(column, column))
    )


def format_files() -> dict[str, Path]:
    """Find the format files by name, the user's before the shipped ones."""
    return named_files("log_formats")


def load_formats() -> dict[str, Format]:
    formats = {}
    for name, path in format_files().items():
        if name in BUILT_IN_SOURCES:
            raise HpckitError(f"{path}: '{name}' is the name of a built-in source. Give the file another name.")
        formats[name] = _load(path, read_limited(path, MAX_DOCUMENT_BYTES))
    return formats


@lru_cache(256)
def _load(path: Path, _content: bytes) -> Format:
    """Load a format. The content is only part of the cache key."""
    return validate(Format, read_document(path))
