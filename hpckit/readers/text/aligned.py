"""Reads tables in a text log: rows of bare numbers under a line of titles, aligned with spaces, tabs or bars."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from hpckit.readers.reports import MULTIPLIERS, POSITIONS, MetricName, NumberSpan, Report, RowKind, parse_name
from hpckit.readers.splits import SPLITS
from hpckit.readers.text.generic import make_reports
from hpckit.readers.text.pairs import NUMBER, SUFFIX, Pair, with_implied_splits

ROW_PREFILTER = r"\d[ \t|]+-?\d+[.,]\d"  # must be valid for RE2

_LOGGER_PREFIX = re.compile(r"^.{0,100}?\b(?:INFO|DEBUG)\b[\]:]*(?:root:| -(?= ))?")
_BAR = re.compile(r":? +\d+%(?:\||  ).*")
_WORD, _PHRASE = re.compile(r"[^\s|]+"), re.compile(r"[^\s|]+(?: [^\s|]+)*")
_NOT_A_HEADER = re.compile(r"[=:,;{}\"']|(?<![\w@.(-])\d")
_THRESHOLDS = re.compile(r"@[\d.:]+")  # of `mAP@.5:.95`
_CELL = re.compile(rf"(?P<value>{NUMBER})(?P<suffix>{SUFFIX})?(?:/(?P<total>\d+))?(?P<unit>%|[A-Za-z]{{1,3}})?[*:]?")
_CSV_TITLES = re.compile(r"[\w/@]+(?:, ?[\w/@]+)+\s*")
_DETACHED_UNIT = re.compile(r"(?<=\d) +(?:s|ms|sec|min|[MG]B)(?![^\s|])")
_MAX_HEADER_CHARACTERS = 1000
# The short titles of YOLO and spaCy, and the title that shows that they are meant.
_ABBREVIATIONS = {
    "gpu_mem": {"box": "box_loss", "obj": "obj_loss", "cls": "cls_loss", "total": "total_loss"},
    "images": {"p": "precision", "box(p": "precision", "r": "recall"},
    "#": {"e": "epoch", "#": "step"},
}


class _Title(NamedTuple):
    name: MetricName | None
    start: int
    end: int


@dataclass(frozen=True)
class Header:
    """A table's titles. A single space may be within a title or between two, so there can be two layouts."""

    layouts: tuple[tuple[_Title, ...], ...]
    by_class: bool  # a row for each class, and one for all
    splits: tuple[str, ...] = ()  # a column for each of these, and a row for each metric

    def read(self, text: str) -> list[Report] | None:
        """Parse a row, or return None if the line is not one."""
        body = _DETACHED_UNIT.sub(lambda unit: " " * len(unit[0]), _body(text))
        cells = list(_WORD.finditer(body))
        if self.splits:
            return self._read_metric(body, cells)
        numbers = [_CELL.fullmatch(body, *cell.span()) for cell in cells]
        if sum(map(bool, numbers)) < max(2, 0.6 * len(cells)):
            return None
        label = "" if numbers[0] else cells[0][0].lower()
        if self.by_class and label != "all":
            return []
        titles = self._titles_of(cells)
        if titles is None or (label and label not in SPLITS and not self.by_class):
            return None
        split = "val" if self.by_class else next(filter(None, (SPLITS.get(cell[0].lower()) for cell in cells)), None)
        pairs = [
            pair
            for title, number in zip(titles, numbers, strict=True)
            if title.name and number
            for pair in _pairs(title.name, number)
        ]
        return make_reports(with_implied_splits(pairs), RowKind(split=split, bar="steps" if _BAR.search(text) else ""))

    def _read_metric(self, body: str, cells: list[re.Match[str]]) -> list[Report] | None:
        """Parse a row that has a metric's name, and then its value for each split."""
        label = " ".join(cell[0] for cell in cells[: -len(self.splits)])
        pairs = []
        for split, cell in zip(self.splits, cells[-len(self.splits) :], strict=False):
            name, number = parse_name(f"{split} {label}"), _CELL.fullmatch(body, *cell.span())
            if not (name and name.is_metric and number) or _NOT_A_HEADER.search(label.rstrip(":")):
                return None
            pairs += _pairs(name, number)
        return make_reports(pairs, RowKind()) or None

    def _titles_of(self, cells: list[re.Match[str]]) -> tuple[_Title, ...] | None:
        """Match cells to titles by their number or, if some are empty, by the title that each stands under."""
        for titles in self.layouts:
            if len(titles) == len(cells):
                return titles
        above = [[each for each in self.layouts[0] if each.start < c.end() and c.start() < each.end] for c in cells]
        found = tuple(titles[0] for titles in above if len(titles) == 1)
        return found if len(set(found)) == len(cells) and found[0] == self.layouts[0][0] else None


def parse_header(text: str) -> Header | None:
    """Parse a line of titles, of which one is a metric and another says which step, epoch or class a row is of."""
    if len(text) > _MAX_HEADER_CHARACTERS:
        return None
    body = text.replace(",", "|") if _CSV_TITLES.fullmatch(text) else _body(text)
    if _NOT_A_HEADER.search(_THRESHOLDS.sub("", body)):
        return None
    splits = [SPLITS.get(word.lower(), "") for word in _WORD.findall(body)]
    splits = splits[1:] if splits and not splits[0] else splits
    if len(set(splits)) == len(splits) > 1 and all(splits):
        return Header((), False, tuple(splits))
    phrases, words = _titles(_PHRASE, body), _titles(_WORD, body)
    by_class = body.lower().strip(" |").startswith(("class ", "classes "))
    layouts = [phrases] if _has_key_and_metric(phrases, by_class) else []
    # Any sentence has single spaces, so there most of the words must be known.
    known = sum(
        bool(name and (name.is_metric or name.is_shared or name.column in ("lr", "time"))) for name, *_ in words
    )
    if _has_key_and_metric(words, by_class) and (layouts or known > 0.7 * len(words)):
        layouts.append(words)
    return Header(tuple(layouts), by_class) if layouts else None


def _body(text: str) -> str:
    """Remove a progress bar from the end of a line, and blank a logger's prefix."""
    return _LOGGER_PREFIX.sub(lambda prefix: " " * len(prefix[0]), _BAR.sub("", text))


def _titles(pattern: re.Pattern[str], body: str) -> tuple[_Title, ...]:
    found = list(pattern.finditer(body))
    spelled_out = next((_ABBREVIATIONS[key] for each in found if (key := each[0].lower()) in _ABBREVIATIONS), {})
    return tuple(_Title(parse_name(spelled_out.get(each[0].lower(), each[0])), *each.span()) for each in found)


def _has_key_and_metric(titles: tuple[_Title, ...], by_class: bool) -> bool:
    names = [title.name for title in titles if title.name]
    has_key = by_class or any(name.column in (*POSITIONS, "_global_step", "episode") for name in names)
    return len(titles) > 1 and has_key and any(name.is_metric for name in names)


def _pairs(name: MetricName, cell: re.Match[str]) -> list[Pair]:
    is_accuracy = name.column.startswith("accuracy")
    is_percent = is_accuracy and (cell["unit"] == "%" or "%" in name.text)
    multiplier = 1.0 if "mem" in name.column else MULTIPLIERS.get(cell["suffix"], 1.0)
    value = NumberSpan(*cell.span("value"), 0.01 if is_percent else name.scale * multiplier)
    if cell["total"] and name.column in ("step", "accuracy"):
        total = Pair(MetricName("_out_of" if is_accuracy else "_total"), NumberSpan(*cell.span("total")))
        return [Pair(name, value, is_accuracy), total]
    if cell["unit"] == "ms":
        value = replace(value, scale=1e-3)
    return [Pair(name, value, is_percent)]
