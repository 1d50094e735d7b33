"""Finds the named numbers in a line of text.

The result must not depend on the digits of a number, because one line stands for all lines of the same shape.
"""

import re
from dataclasses import dataclass, replace

from hpckit.readers.reports import (
    MULTIPLIERS,
    POSITIONS,
    THROUGHPUT_UNITS,
    UNNAMED_LOSS,
    LossKind,
    MetricName,
    NumberSpan,
    as_duration,
    imply_splits,
    parse_name,
)
from hpckit.readers.splits import SPLIT_WORDS, SPLITS, last_split
from hpckit.readers.text.noise import TQDM, blank_noise

# What a comma in a number means is decided later, for the whole file.
_DIGITS = r"(?:\d{1,40}(?:,\d{1,40}){0,6}(?:\.\d+|\.(?=e))?|\.\d+)(?:[eE][-+]?\d+)?"
NUMBER = rf"(?:-?{_DIGITS}|-?(?i:nan|inf(?:inity)?)\b)"
SUFFIX = rf"[{''.join(MULTIPLIERS)}](?![A-Za-z0-9])"

_VALUE = re.compile(
    r"(?:(?<![\w@.])(?<![A-Za-z0-9-]-)|(?i:(?<=epoch)|(?<=step)|(?<=iter)|(?<=\bep)|(?<=^e)|(?<=batch)|(?<=\[rank)))"
    rf"(?P<value>{NUMBER})(?P<suffix>{SUFFIX})?"
    rf"(?: ?(?:/|of) *(?P<total>\d+(?:,\d+)*(?:\.\d+)?)(?P<total_suffix>{SUFFIX})?)?"
    r"(?:(?P<percent> ?%)"
    rf"|(?P<prefix>[kKM])? ?(?P<throughput>(?i:{THROUGHPUT_UNITS}) ?(?:/|per ) ?(?:s|secs?|second)\b(?:/| per )?)"
    r"| ?(?P<time>ms|us|s|secs?|seconds)\b(?P<per_step> ?/ ?(?:it|iter|step|batch)\b)?)?"
    rf"(?: ?[(\[] *(?:avg:? *)?(?P<mean>{NUMBER})%?[)\]])?"
)
_BEFORE_VALUE = re.compile(
    r"""["'\].]?\s*(?P<sign>[:=]+>?|\bis\b(?: ?:)?|\bof\b|->)?\s*"""
    r"""(?:#|["'\[(]|(?:(?:tf\.|meta|Device)?(?:[Tt]ensor|[Aa]rray)|np\.float\d+)\(\[*)*\s*$"""
)
_NAME = re.compile(r"(?:[A-Za-z0-9_@/.-]+ ){0,3}[\w@/.-]*[A-Za-z0-9](?: ?\([\w %/]{1,12}\))?$", re.ASCII)
_LOGGER_PREFIX = re.compile(r"^(?:.*(?:\b(?:INFO|DEBUG|WARNING|PM|AM)\b|\w\.py\b|[.-] |--))?[^A-Za-z0-9]*")
_NOT_A_POSITION = re.compile(r"(?i)loss|time|\bper\b|\b(?:total|max|num|avg|mean|episode|warmup) (?:step|iter|epoch)")
_PADDING = re.compile(r"\s{3,}")
_NAME_CHARACTERS, _CONTEXT_CHARACTERS = 120, 300

# A position inside a metric's name: `loss at step 10: 0.5`, `loss after 10 steps: 0.5`. Also `3 epoch, loss 0.5`.
_POSITION_WORD = r"(?P<position>global[ _]step|epoch|step|iter(?:ation)?|(?:mini-?)?batch)"
_POSITION_BEFORE = re.compile(rf"(?i)(?: (?:at|after|for|in|of|on|@))? {_POSITION_WORD}[ #:=]*$")
_POSITION_AFTER = re.compile(rf"(?i)(?:st|nd|rd|th)? ?(?:training )?{_POSITION_WORD}(?P<plural>e?s|\(s\))?(?![\w/])")
_AFTER = re.compile(r"(?i) ?\bafter +$")
_SIGN_AND_NUMBER = re.compile(rf" *(?:[:=]|is\b ?:?) *(?:tensor\(|\[)* *{NUMBER}")
_LOSS_LABEL = re.compile(r"(?i)(?<![\w-])((?:[a-z]{1,20}[_-])?loss(?:es)?) ?[:,({\[][ {(']*(?!nan|inf|tensor)[a-z]")
_OPEN_BRACKET = re.compile(r"[^=]*\[ *")
_EPOCH_AND_STEP = re.compile(r" *(?:, +| : +)\d+(?: */ *\d+)? *\]")  # the rest of `[2,  650/2562]`
_OWN_NUMBER = re.compile(r"[ :=#\[(]*\d")

# An earlier value that is mentioned again.
_BEST_SO_FAR = re.compile(r"(?i)\b(?:best|lowest|improv(?:ed?|ing)|decreased|early.stop\w*|reached)\b[^\d]*$")
_CHECKPOINT = re.compile(
    r"(?i)(?<![\w/.-])(?:best|early.stop\w*|(?:sav|load|restor|resum)(?:ed|ing)(?=.*\b(?:with|at|from|checkpoint)\b))"
    r"(?![\w/-])[^\d|]*$"
)
_SAVED = re.compile(
    r"(?i)\b(?:(?:model|checkpoint) saved|current best(?=,)|sav(?:ed|ing) (?:\w+ ){0,2}(?:model|checkpoint)|new best)\b"
    r"(?!.*(?:\||\.\.\.|(?:epoch|step|iter)\W*\d+[/,:]))"  # unless the next report follows in the same line
)
_TRAILING_SPLIT = re.compile(rf"(?i) *(?:on (?:the )?({SPLIT_WORDS})\b[a-z .]*|[(\[]({SPLIT_WORDS})[)\]] *)$")
_SPLIT_TAG = re.compile(rf"(?i) ?[(\[]({SPLIT_WORDS})[)\]](?! *:? *[a-z])")  # `loss 0.5 (train) 0.6 (val)`
# Says that the rest of a line is about the averaged weights, as in `Test (EMA): acc 0.9`.
_EMA = re.compile(rf"(?i)\bema[ -]+(?:model +)?(?:{SPLIT_WORDS})\b|\b(?:{SPLIT_WORDS})[ :(\[]+ema\b(?! *(?:acc|loss))")
_TWO_NAMES = re.compile(r"(?P<before>.*?)(?P<first>[^\s/(]+)/(?P<second>[^\s/)]+)(?P<after>[^/]*)")
_OF_TRAINING = re.compile(r"lr|grad_norm|step_time_s|\w+_per_s")
_EXPERIMENT_COUNTERS = ("fold", "trial", "run", "seed")
_SECONDS_IN = {"ms": 1e-3, "us": 1e-6}


@dataclass(frozen=True)
class Pair:
    """A name and its number."""

    name: MetricName
    value: NumberSpan
    has_unit: bool = False  # an accuracy written as `91%` or `45/50`


def find_pairs(text: str, rename: dict[str, str] | None = None) -> list[Pair]:
    """Find the named numbers in a line. A name without a split takes the last one that the line mentioned."""
    bar = TQDM.search(text)
    if bar:
        text = text[: bar.start()] + " " * len(bar[0]) + text[bar.end() :]
    line = _Line(blank_noise(text), rename or {})
    for match in _VALUE.finditer(line.text):
        if not _is_inside_word(line.text, match):
            line.add(match)
    if bar:
        total = NumberSpan(*bar.span("total")) if bar["total"] else None
        line.counters.append((NumberSpan(*bar.span("step" if total else "open")), total))
    return line.finish()


def with_implied_splits(pairs: list[Pair]) -> list[Pair]:
    names = imply_splits([pair.name for pair in pairs])
    return [pair if name is pair.name else replace(pair, name=name) for pair, name in zip(pairs, names, strict=True)]


class _Line:
    """Collects the pairs of one line, number by number."""

    def __init__(self, text: str, rename: dict[str, str]) -> None:
        self.text, self._rename = text, rename
        self.counters: list[tuple[NumberSpan, NumberSpan | None]] = []  # numbers without a name, and their totals
        self._pairs: list[Pair] = []
        self._done = 0
        self._split: str | None = None  # the last one that was a word of its own
        self._waiting_name = ""  # of `loss at step 10: 0.5`, while the step is read
        self._is_about_checkpoint = False

    def add(self, match: re.Match[str]) -> None:
        gap, self._done = self.text[self._done : match.start()], match.end()
        written, has_sign = self._written_name(gap[-_NAME_CHARACTERS:], match)
        written = self._implied_position(gap, match, written) or written
        name = parse_name(self._rename.get(written.lower(), written))
        self._follow_split(gap, name)
        if name and self._is_recalled(gap, name, match):
            return
        after_accuracy = bool(self._pairs) and self._pairs[-1].name.column.startswith("accuracy")
        if match["total"] and gap.strip(" ,") == "(" and after_accuracy:
            return  # the bracket of `81.2% (406/500)`
        is_named = has_sign and not gap.rstrip().endswith("[")  # `tokens: 485/512`, but not `model: [3/50]`
        is_named |= name is not None and name.column in _EXPERIMENT_COUNTERS
        if match["total"] and not (name and (name.is_metric or is_named or name.column.endswith(POSITIONS))):
            if "." not in match["total"] and not match["throughput"]:
                self.counters.append((_span(match), _span(match, "total")))
        elif not written and match[0].isdecimal() and self._is_before_counter(gap):
            self.counters.append((_span(match), None))
        else:
            self._add_pairs(match, name or self._name_for_split(written, match), has_sign, written)

    def _add_pairs(self, match: re.Match[str], name: MetricName | None, has_sign: bool, written: str) -> None:
        last = self._pairs[-1].name if self._pairs else None
        tagged = name or (None if written else last)
        if not self._split and tagged and tagged.is_metric and (tag := _SPLIT_TAG.match(self.text, match.end())):
            name, self._done = replace(tagged, split=SPLITS[tag[1].lower()]), tag.end()
        for pair in _two_metrics(match, written) or _pairs_at(match, name, has_sign, written):
            own = replace(pair.name, split=self._split_for(pair.name))
            is_score = (own.is_metric and not own.column.endswith("_per_s")) or own.column.endswith("_mean")
            if is_score and own.split in ("val", "test") and _EMA.search(self._before(match)):
                if match["total"]:
                    continue
                column = "loss" if own.loss not in (None, LossKind.PART) else own.column
                own = MetricName(column if "ema" in column else f"{column}_ema", own.split, is_metric=True)
            self._pairs.append(replace(pair, name=own))

    def finish(self) -> list[Pair]:
        pairs = with_implied_splits(self._pairs)
        if not any(pair.name.split for pair in pairs) and (tail := _TRAILING_SPLIT.match(self.text, self._done)):
            split = SPLITS[(tail[1] or tail[2]).lower()]
            pairs = [replace(pair, name=replace(pair.name, split=split)) for pair in pairs]
        return _name_counters(self.counters, pairs) + pairs

    def _implied_position(self, gap: str, match: re.Match[str], written: str) -> str | None:
        """Name the counters that open a line as `E 3/50` or `[3, 200]`."""
        if not match["value"].isdecimal() or self.counters:
            return None
        if self._pairs:
            follows_epoch = self._pairs[-1].name.column == "epoch" and gap.strip() in (",", ":")
            return "step" if follows_epoch and self.text[match.end() :].lstrip().startswith("]") else None
        is_pair = not written and _OPEN_BRACKET.fullmatch(gap) and _EPOCH_AND_STEP.match(self.text, match.end())
        return "epoch" if is_pair or (written == "E" and match["total"]) else None

    def _is_before_counter(self, gap: str) -> bool:
        """Say whether a bare number is a counter: at the start of the line, or the 50 of `Epoch: [3][50]`."""
        if self._pairs:
            return self._pairs[-1].name.column == "epoch" and gap.rstrip() == "]["
        return bool(re.fullmatch(r"[\s\[(#]*", gap))

    def _split_for(self, name: MetricName) -> str | None:
        """Choose a name's split. In a line with both losses, a rate or a step's time is of training wherever it is."""
        if not name.split and _OF_TRAINING.fullmatch(name.column):
            first_loss = next((pair.name for pair in self._pairs if pair.name.loss is not None), None)
            if first_loss and first_loss.split in (None, "train"):
                return first_loss.split
        return name.split or self._split

    def _before(self, match: re.Match[str]) -> str:
        return self.text[max(match.start() - _CONTEXT_CHARACTERS, 0) : match.start()]

    def _written_name(self, gap: str, match: re.Match[str]) -> tuple[str, bool]:
        """Find a number's name, and whether a sign links them. The name of a position may follow its number."""
        waiting, self._waiting_name = self._waiting_name, ""
        if waiting:
            return waiting, True
        written, has_sign = _name_before(gap)
        if not match["value"].isdecimal():
            is_total = written.lower() in ("total", "overall") and _LOSS_LABEL.search(self._before(match))
            return f"{is_total[1]} total" if is_total and not match["time"] else written, has_sign
        if (before := _POSITION_BEFORE.search(gap)) and self._wait_for_value(gap[: before.start()], match.end()):
            return before["position"], True
        if following := _POSITION_AFTER.match(self.text, match.end()):
            if after := _AFTER.search(gap):
                self._wait_for_value(gap[: after.start()], following.end())
            is_leading = not (written or self._pairs or following["plural"] or match["total"])
            if after or (is_leading and not _OWN_NUMBER.match(self.text, following.end())):
                self._done = following.end()
                return following["position"], True
        return written, has_sign

    def _wait_for_value(self, before: str, end: int) -> bool:
        """Keep the metric's name at the end of `before` for the number after `end`, if there are both."""
        written = _name_before(before)[0]
        name = parse_name(written)
        if name and name.is_metric and _SIGN_AND_NUMBER.match(self.text, end) and not _BEST_SO_FAR.search(before):
            self._waiting_name = written
        return bool(self._waiting_name)

    def _follow_split(self, gap: str, name: MetricName | None) -> None:
        """Note a split that the text before a number names. That of `eval time` amid a report is only its own."""
        if split := last_split(gap):
            is_detail = name is not None and name.split == split and not (name.is_metric or name.is_shared)
            if not (is_detail and any(pair.name.is_metric or pair.name.column == "step" for pair in self._pairs)):
                self._split = split

    def _name_for_split(self, written: str, match: re.Match[str]) -> MetricName | None:
        """Name the second number of `train loss 0.5 val 0.6`, and both of `epoch 3 train: 0.5 val: 0.6`."""
        last = self._pairs[-1].name if self._pairs else None
        split = SPLITS.get(written.lower())
        if split and last and last.is_metric and last.split not in (None, split) and "." in match["value"]:
            return replace(last, split=split)
        is_first = last is not None and all(pair.name.is_shared or pair.name.column == "lr" for pair in self._pairs)
        if split == "train" and is_first and "." in match["value"] and not (match["percent"] or match["time"]):
            return UNNAMED_LOSS
        return None

    def _is_recalled(self, gap: str, name: MetricName, match: re.Match[str]) -> bool:
        """Say whether a number is no new measurement: a best one so far, a checkpoint's, or the start of a list."""
        if name.column.endswith(POSITIONS):
            is_recalled = not match["total"] and bool(_CHECKPOINT.search(gap[-60:])) and "..." not in gap
            self._is_about_checkpoint |= is_recalled and not self._pairs
            return is_recalled
        if not name.is_metric:
            return False
        if gap.rstrip().endswith("[") and "," in self.text[match.start() : match.end() + 1]:
            return True
        if not any(pair.name.is_metric for pair in self._pairs) and _SAVED.search(self._before(match)):
            self._is_about_checkpoint = True
        if (name.split or self._split) == "test" and re.search(r"(?i)best (?:model|checkpoint)", self._before(match)):
            return bool(re.search(r"(?i)\bsav(?:ed|ing)\b", self._before(match)))  # else it is being tested
        return self._is_about_checkpoint or bool(_BEST_SO_FAR.search(gap[-60:]) or _CHECKPOINT.search(gap[-60:]))


def _span(match: re.Match[str], group: str = "value") -> NumberSpan:
    return NumberSpan(*match.span(group), MULTIPLIERS.get(match["suffix" if group == "value" else "total_suffix"], 1.0))


def _is_inside_word(text: str, match: re.Match[str]) -> bool:
    """Say whether a number is part of something else: `3D loss`, `1_loss`, an IP address or a time of day."""
    following = text[match.end() : match.end() + 8]
    if match.end() == match.end("value") and re.match(r"_|[A-Za-z]+[ _]?[Ll]oss|\.\d|:\d\d\b(?!\.)", following):
        return not re.match(r"(?i)[ ]?(?:step|iter|epoch|train|loss)", following)
    return bool(re.search(r"\d:$", text[max(match.start() - 2, 0) : match.start()]) and match[0].isdecimal())


def _name_before(gap: str) -> tuple[str, bool]:
    """Find the name at the end of the text before a number. Also says whether a sign such as `:` or `=` follows it."""
    gap = _PADDING.sub("  ", gap.rstrip())  # the patterns would try every way to divide a run of spaces
    ending = _BEFORE_VALUE.search(gap)
    assert ending  # every part is optional
    match = _NAME.search(gap[: ending.start()])
    name = _LOGGER_PREFIX.sub("", match[0]) if match else ""
    words = name.split()
    if match and name.lower() in SPLITS and (label := re.search(r"(\w+): *$", gap[: match.start()])):
        labelled = parse_name(f"{label[1]} {name}")  # `loss: train 0.5`
        return labelled.text if labelled and labelled.is_metric else name, bool(ending["sign"])
    if not _NOT_A_POSITION.search(name):  # "finished epoch 3" gives an epoch
        for length in (2, 1):
            suffix = " ".join(words[-length:])
            parsed = parse_name(suffix) if len(words) > length else None
            if parsed and parsed.column in (*POSITIONS, "_global_step", "lr"):
                return suffix, bool(ending["sign"])
    return name, bool(ending["sign"])


def _two_metrics(match: re.Match[str], written: str) -> list[Pair]:
    """Read `train/val loss 0.5/0.6` and `loss/acc 0.5/0.9`."""
    parts = _TWO_NAMES.fullmatch(written) if match["total"] else None
    names = (
        [parse_name(parts["before"] + parts[each] + parts["after"]) for each in ("first", "second")] if parts else []
    )
    metrics = [name for name in names if name and name.is_metric]
    return [Pair(metrics[0], _span(match)), Pair(metrics[1], _span(match, "total"))] if len(metrics) == 2 else []


def _pairs_at(match: re.Match[str], name: MetricName | None, has_sign: bool, written: str) -> list[Pair]:
    """Interpret one number with its unit."""
    value = _span(match)
    if re.match(r"-\d\d-\d\d[ T]", match.string[value.end : value.end + 7]) and "." in match["value"][:-4]:
        value = replace(value, end=value.end - 4)  # `0.52024-03-01`: a line feed was lost before a date
    if match["throughput"]:
        scope = "global " if re.search(r"(?i)global|total", written) else ""
        unit = parse_name(scope + match["throughput"].replace("/", " "))
        return [Pair(unit, replace(value, scale=MULTIPLIERS.get(match["prefix"], value.scale)))] if unit else []
    if match["per_step"] or (match["time"] and name and name.column == "step"):
        return [Pair(MetricName("step_time_s"), replace(value, scale=_SECONDS_IN.get(match["time"], 1.0)))]
    is_prose = not has_sign and len(written.split()) > 2
    if name is None or (is_prose and not name.is_metric):
        return []
    if match["time"] and name.column not in POSITIONS:
        name = as_duration(name, _SECONDS_IN.get(match["time"], 1.0))
    is_percent = name.column.startswith("accuracy") and bool(match["percent"] or "%" in written)
    multiplier = 1.0 if "mem" in name.column else value.scale  # a megabyte is not a million
    value = replace(value, scale=0.01 if is_percent else name.scale * multiplier)
    extras = _companions(match, name, value.scale)
    return [Pair(name, value, has_unit=is_percent or any(each.name.column == "_out_of" for each in extras)), *extras]


def _companions(match: re.Match[str], name: MetricName, scale: float) -> list[Pair]:
    """Read the second number of `step 50/400`, `accuracy 45/50` or `loss 0.7 (0.9)`."""
    if match["total"] and "." not in match["total"] and name.column in ("step", "accuracy"):
        return [Pair(MetricName("_total" if name.column == "step" else "_out_of"), _span(match, "total"))]
    if match["mean"] and name.loss not in (None, LossKind.PART):
        return [Pair(MetricName("loss_mean", name.split), NumberSpan(*match.span("mean")))]
    if match["mean"] and name.column.startswith("accuracy") and not match["total"]:
        return [Pair(MetricName(f"{name.column}_mean", name.split), NumberSpan(*match.span("mean"), scale))]
    return []


def _name_counters(counters: list[tuple[NumberSpan, NumberSpan | None]], pairs: list[Pair]) -> list[Pair]:
    """Name counters such as `[3/10][50/400]`: the last is the step, and another before the metrics is the epoch."""
    named = {pair.name.column.removeprefix("_global_") for pair in pairs}
    found = []
    if counters and "step" not in named:
        step, total = counters.pop()
        found.append(Pair(MetricName("step"), step))
        if total:
            found.append(Pair(MetricName("_total"), total))
    is_early = bool(counters) and all(counters[0][0].start < pair.value.start for pair in pairs if pair.name.is_metric)
    if is_early and "epoch" not in named:
        found.append(Pair(MetricName("epoch"), counters[0][0]))
    return found
