"""Parses one line of a text log: by a format from `log_formats/` (see docs/logs.md), or else by the general reader.

This imports neither numpy nor Arrow, so that `hpckit status` starts quickly.
"""

import itertools
import re
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from hpckit.model.documents import read_document, read_limited
from hpckit.model.errors import HpckitError
from hpckit.model.limits import MAX_DOCUMENT_BYTES
from hpckit.model.schema import Section, Texts, validate
from hpckit.model.search_path import named_files
from hpckit.model.text import ESCAPE_SEQUENCE_BYTES
from hpckit.readers.rank_labels import CLAIM_PREFILTER, label_spans, parse_claim
from hpckit.readers.reports import (
    BUILT_IN_SOURCES,
    MULTIPLIERS,
    TEXT_COLUMNS,
    Bar,
    LossKind,
    MetricName,
    NumberSpan,
    Report,
    RowKind,
)
from hpckit.readers.splits import SPLIT_WORDS, SPLITS
from hpckit.readers.text.aligned import ROW_PREFILTER, Header, parse_header
from hpckit.readers.text.generic import PREFILTER, make_reports, read_line, seems_to_report_loss
from hpckit.readers.text.noise import end_of_bar
from hpckit.readers.text.pairs import NUMBER, SUFFIX, Pair, find_pairs

Context = str | Header | None  # what a line stands under: a format whose `after` matched, or a table's header

MAX_MATCHED_CHARACTERS = 4000  # by the patterns of formats; the general reader takes the whole line
_MAX_TIMESTAMP_START = 60
_TIMESTAMP = re.compile(r"(?<!\d)20\d\d[-/.]\d\d[-/.]\d\d[ T_-]\d\d:\d\d:\d\d(?:[.,]\d+)?")
_GENERIC_PREFILTER = re.compile(PREFILTER)
_CURSOR_BACK = re.compile(rb"\x08+|\x1b\[\d*[AG]")
_PLAIN_FORMS = {"\xa0": b" ", "\uff1a": b":", "\u2212": b"-"}  # a no-break space, a full-width colon, a minus sign
_CHINESE_WORDS = {
    "loss": "损失值|损失", "acc": "准确率|正确率", "train": "训练", "val": "验证|评估", "test": "测试", "epoch": "轮次",
    "avg": "平均", "best": "最佳|最好|最优", "saving": "保存", "data": "数据|样本|长度|数量|大小|加载",
}  # fmt: skip
_CHINESE = re.compile("|".join(f"(?P<{word}>{forms})" for word, forms in _CHINESE_WORDS.items()).encode())
_FIELD = re.compile(r"(?<!\\)\{([a-z]\w*)?\}", re.ASCII)
_LOOSE_NUMBER = r"(?:[-+0-9.,eEnNaAiIfFtTyY]{1,60})"  # a superset of NUMBER that is valid for RE2
_LITERAL_NUMBER = re.compile(r"(?<![\w@-])\d+")
_SPLIT_BEFORE = re.compile(rf"(?i)(?<![\w./-])({SPLIT_WORDS})[ :|\])>-]*$")
_MAX_MATCHES_PER_LINE = 8
_SPECIAL_FIELDS = {
    "loss": MetricName("loss_mean", loss=LossKind.OF_STEP),
    **{name: MetricName(f"_{name}") for name in ("rank", "local_rank", "total")},
}


@cache
def _compile(pattern: str, exact: bool = True) -> re.Pattern[str]:
    """Turn a format's pattern into a regular expression. If `exact`, `{loss}` becomes a group named `loss`."""

    def number(field: re.Match[str]) -> str:
        return f"(?P<{field[1]}>{NUMBER})" if field[1] else NUMBER

    return re.compile(_FIELD.sub(number if exact else _LOOSE_NUMBER, pattern))


def _validate_pattern(pattern: str) -> str:
    try:
        names = [*_compile(pattern, exact=False).groupindex, *filter(None, _FIELD.findall(pattern))]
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


class Format(Section):
    lines: Annotated[list[LineRule], Field(min_length=1)]
    after: Pattern | None = None
    rename: dict[str, str] = {}
    scale: dict[str, float] = {}
    never_negative: Texts = []
    bar: Bar = ""

    def starts_section(self, text: str) -> bool:
        return bool(self.after and _compile(self.after).search(text, 0, MAX_MATCHED_CHARACTERS))

    def read(self, source: str, text: str, undated: str) -> list[Report] | None:
        """Parse a line, or return None if no rule matches. `undated` is the line with its timestamp blanked."""
        text = text[:MAX_MATCHED_CHARACTERS]
        for rule in self.lines:
            if _compile(rule.match, exact=False).search(text):  # first, because the exact pattern is slow to compile
                matches = list(itertools.islice(_compile(rule.match).finditer(text), _MAX_MATCHES_PER_LINE))
                if matches:
                    return [] if rule.ignore else self._reports(source, rule, matches, undated)
        return None

    def _reports(self, source: str, rule: LineRule, matches: list[re.Match[str]], text: str) -> list[Report]:
        # Forks of a script print its training line for evaluation too, with a word before it.
        if rule.split in (None, "train") and (named := _SPLIT_BEFORE.search(text, 0, matches[0].start())):
            rule = rule.model_copy(update={"split": SPLITS[named[1].lower()]})
        kind = RowKind(
            source, rule.split, bar=self.bar, summary=rule.summary, never_negative=tuple(self.never_negative)
        )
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
        pairs = [Pair(_SPECIAL_FIELDS.get(name, MetricName(name)), _field_span(match, name)) for name in fields]
        starts, columns = {pair.value.start for pair in pairs}, {pair.name.column for pair in pairs}
        for pair in find_pairs(text, {name.lower(): column for name, column in self.rename.items()}):
            if pair.value.start not in starts and (pair.name.column not in columns or pair.name.loss is not None):
                pairs.append(replace(pair, name=replace(pair.name, split=rule.split or pair.name.split)))
        return list(map(self._scaled, pairs))

    def _scaled(self, pair: Pair) -> Pair:
        scale = self.scale.get(pair.name.column.removesuffix("_mean"), pair.value.scale)
        return replace(pair, value=replace(pair.value, scale=scale))


def _field_span(match: re.Match[str], name: str) -> NumberSpan:
    """Locate a field's number. A suffix such as `K` scales it, unless the pattern itself has the suffix."""
    suffix = re.match(SUFFIX, match.string[match.end() :]) if match.end(name) == match.end() else None
    return NumberSpan(*match.span(name), MULTIPLIERS[suffix[0]] if suffix else 1.0)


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


@dataclass(frozen=True)
class ParsedLine:
    """What a line contains. Positions count characters from its start."""

    reports: list[Report]
    label: dict[str, NumberSpan]
    timestamp: NumberSpan | None = None
    starts_section: Context = None
    states_world_size: bool = False
    has_unread_loss: bool = False  # it seems to report a loss, but gave none


def normalize_text(block: bytes) -> bytes:
    """Normalise text: remove escape sequences, mark where the cursor moves back, and translate a few Chinese words."""
    if b"\x08" in block or b"\x1b" in block:
        block = ESCAPE_SEQUENCE_BYTES.sub(b"", _CURSOR_BACK.sub(b"\r", block))
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n")
    if not block.isascii():
        for text, plain in _PLAIN_FORMS.items():
            block = block.replace(text.encode(), plain)
        if b"\xe6" in block or b"\xe8" in block:  # spares the search in a block of progress bars
            block = _CHINESE.sub(lambda word: f" {word.lastgroup} ".encode(), block)
    return block


def parse_line(
    line: str, formats: dict[str, Format], task_labels: bool, section: Context, label_only: bool = False
) -> ParsedLine:
    """Parse a line. `task_labels` is the result of `has_task_labels`."""
    spans, start = label_spans(line, task_labels)
    label = {f"_{name}": NumberSpan(*span) for name, span in spans.items() if name != "host"}
    if label_only:
        return ParsedLine([], label)
    text = undated = line[start:]
    starts_section: Context = next((name for name, each in formats.items() if each.starts_section(text)), None)
    timestamp = None
    match = _TIMESTAMP.search(text, 0, _MAX_TIMESTAMP_START + 40)
    if match and match.start() < _MAX_TIMESTAMP_START:
        undated = text[: match.start()] + "|".rjust(len(match[0])) + text[match.end() :]
        timestamp = NumberSpan(start + match.start(), start + match.end())
    if not starts_section and (header := parse_header(undated)):
        return ParsedLine([], label, starts_section=header)
    reports = _shift(_parse_around_bar(text, undated, formats, starts_section or section), start)
    has_claim = parse_claim(text[:MAX_MATCHED_CHARACTERS]) is not None
    is_unread = all(each.kind.heading for each in reports) and seems_to_report_loss(undated[:MAX_MATCHED_CHARACTERS])
    is_unread = is_unread and all(each.read(name, text, undated) is None for name, each in formats.items())
    return ParsedLine(reports, label, timestamp, starts_section, has_claim, is_unread)


def prefilter_pattern(formats: dict[str, Format]) -> str:
    """Build a pattern that matches every line worth parsing. With a user's format, it may be invalid for RE2."""
    patterns = [pattern for each in formats.values() for pattern in (each.after, *(rule.match for rule in each.lines))]
    loose = [_compile(pattern, exact=False).pattern.removeprefix("^") for pattern in patterns if pattern]
    loose = [re.sub(r"\{[01],\d\d+\}", "*", pattern) for pattern in loose]  # RE2 unrolls counted repeats
    return "|".join(f"(?:{pattern})" for pattern in (PREFILTER, ROW_PREFILTER, CLAIM_PREFILTER, *loose))


def _parse_around_bar(text: str, undated: str, formats: dict[str, Format], section: Context) -> list[Report]:
    """Parse a progress bar separately from a report that was printed directly after it."""
    if end := end_of_bar(text):
        after = _parse(text[end:], undated[end:], formats, section)
        bar = _parse(text[:end], undated[:end], formats, section)
        if any(not report.kind.heading for report in bar + after):
            return bar + _shift(after, end)
    return _parse(text, undated, formats, section)


def _parse(text: str, undated: str, formats: dict[str, Format], section: Context) -> list[Report]:
    for name, each in formats.items():
        if (each.after is None or name == section) and (reports := each.read(name, text, undated)) is not None:
            return reports
    if isinstance(section, Header) and (reports := section.read(undated)) is not None:
        return reports
    return read_line(undated) if _GENERIC_PREFILTER.search(undated) else []


def _shift(reports: list[Report], offset: int) -> list[Report]:
    def shifted(value: NumberSpan) -> NumberSpan:
        return NumberSpan(value.start + offset, value.end + offset, value.scale)

    return [Report(each.kind, {name: shifted(value) for name, value in each.values.items()}) for each in reports]
