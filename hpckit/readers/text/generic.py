"""The general reader: finds the named numbers in a line of no known format.

The result must not depend on the digits of a number, because one line stands for all lines of the same shape.
"""

import re
from dataclasses import dataclass, replace

from hpckit.readers.reports import (
    POSITIONS,
    SPLITS,
    THROUGHPUT_UNITS,
    LossKind,
    MetricName,
    NumberSpan,
    Report,
    RowKind,
    as_duration,
    assign_columns,
    parse_name,
)

_DECIMAL = r"(?:\d{1,40}(?:\.\d+|\.(?=e))?|\.\d+)(?:[eE][-+]?\d+)?"
NUMBER = rf"(?:-?(?:[1-9]\d{{0,2}}(?:,\d{{3}}){{1,6}}(?![\d])(?:\.\d+)?|{_DECIMAL})|-?(?i:nan|inf(?:inity)?)\b)"
# A line that does not match this is not parsed. It must also be valid for RE2.
PREFILTER = (
    r"(?i:loss|cost|acc(?:ura|[^a-z]|$)|top.?[15]|prec(?:ision|[^a-z])|epoch|\bep[^a-z]|step|\bit(?:er|r|[^a-z])|batch"
    r"|/ ?s(?:ec|\b)|s/it|per.s|\b[itw]ps\b|ppl|perpl|throughput|valid|eval|\b(?:val|dev)\b|val_|test|train|\d%\|"
    r"|\b(?:f1|auc|dice|m?iou|map|psnr|ssim|bleu|[wc]er|r?mse|mae|reward)\b)"
)

_VALUE = re.compile(
    r"(?:(?<![\w@.])(?<![A-Za-z0-9-]-)|(?i:(?<=epoch)|(?<=step)|(?<=iter)|(?<=\bep)|(?<=batch)))"
    rf"(?P<value>{NUMBER})"
    rf"(?: ?(?:/|of) ?(?P<total>\d[\d,]*(?<!,)))?"
    r"(?:(?P<percent> ?%)"
    rf"|(?P<prefix>[kKM])? ?(?P<throughput>(?i:{THROUGHPUT_UNITS}) ?(?:/|per ) ?(?:s|secs?|second)\b(?:/| per )?)"
    r"| ?(?P<time>ms|us|s|secs?|seconds)\b(?P<per_step> ?/ ?(?:it|iter|step|batch)\b)?)?"
    rf"(?: ?[(\[] *(?:avg:? *)?(?P<mean>{NUMBER})[)\]])?"
)
_BEFORE_VALUE = re.compile(
    r"""["'\]]?\s*(?P<sign>[:=]+>?|\bis\b:?|\bof\b|->)?\s*(?:#|["'\[(]|(?:tensor|np\.float\d+|array|Array)\(\[*)*\s*$"""
)
_NAME = re.compile(r"(?:[A-Za-z0-9_@/.-]+ ){0,3}[\w@/.-]*[A-Za-z0-9](?: ?\([\w %/]{1,12}\))?$", re.ASCII)
_LOGGER_PREFIX = re.compile(r"^(?:.*(?:\b(?:INFO|DEBUG|WARNING|PM|AM)\b|\w\.py\b|[.-] |--))?[^A-Za-z0-9]*")
_SPLIT_WORD = re.compile(rf"(?i)(?<![\w./-])({'|'.join(word for word in SPLITS if word != 'tr')})(?![\w/]|[.-]\w)")
_TQDM = re.compile(r"(?:\d+%\|[^|]*\| *(?P<step>\d+)/(?P<total>\d+)|(?P<open>\b\d+)(?:it|batch|step)s?) \[[\d:]+[<,]")
_TQDM_END = re.compile(r"[^\[\]]*(?:\[[^\[\]]*\][^\[\]]*)*\]")
# The brackets of `loss (last 100): 2.4`.
_REMARK = re.compile(r"(?<=[A-Za-z]) ?\((?![Tt]op)(?=[^()]{13}|[A-Za-z][^()]*\d)[^():=]{1,60}\)(?= ?[:=])")
_SETTING = re.compile(r"(?i)batch_size|num_workers|\bseed\b|weight_decay|_dir\b|_path\b|n_?epochs|warmup|optimizer")
# Configuration dumps, summaries, tracebacks, checkpoint names and source code.
_NOT_A_REPORT = re.compile(
    r"NCCL (?:INFO|WARN)|Namespace\(|Arguments\(|Config\(|"
    r"=dict\(|^\s*wandb:|^\s*File \"|\.(?:pth?|ckpt|hdf5|h5)\b.*=|%\.\d+f"
)
_NOT_A_HEADING = re.compile(
    r"(?i)\b(?:epochs|best|from|for|every|sav\w+|load\w+|finish\w*|done|complete\w*|end\w*|took)\b"
)
_BEST_SO_FAR = re.compile(r"(?i)\b(?:best|lowest|improved?|decreased|early.stop\w*|reached)\b[^\d]*$")
_SECONDS_IN = {"ms": 1e-3, "us": 1e-6}
_MULTIPLIERS = {"k": 1e3, "K": 1e3, "M": 1e6}
_MAX_SETTINGS, _MAX_HEADING_CHARACTERS, _MAX_HEADING_WORDS = 2, 300, 11


@dataclass(frozen=True)
class Pair:
    """A name and its number."""

    name: MetricName
    value: NumberSpan
    has_unit: bool = False  # an accuracy written as `91%` or `45/50`


def end_of_bar(text: str) -> int | None:
    """Find where a progress bar ends, if something else was printed directly after it."""
    bar = _TQDM.search(text)
    end = _TQDM_END.match(text, bar.end()) if bar else None
    return end.end() if end and text[end.end() :].strip() else None


def read_line(text: str) -> list[Report]:
    """Parse a line into a report for each split that it mentions, or one heading, or nothing."""
    if _NOT_A_REPORT.search(text) or len(set(_SETTING.findall(text))) > _MAX_SETTINGS:
        return []
    is_bar = bool(_TQDM.search(text))
    pairs = find_pairs(text)
    is_indented_pair = len(pairs) == 1 and text[0].isspace()
    reports = make_reports(pairs, RowKind(bar="steps" if is_bar else "", doubtful=is_indented_pair))
    if not reports:
        return _heading(text, pairs, is_bar)
    first = pairs[0]
    if len(pairs) == 1 and first.name.loss is not None and text[first.value.start : first.value.end].isdecimal():
        return [replace(reports[0], kind=replace(reports[0].kind, doubtful=True))]  # a flag, like `val_loss: 1`
    return reports


def _heading(text: str, pairs: list[Pair], is_bar: bool) -> list[Report]:
    """Read a line without metrics, such as `Epoch 3/10` or `Validating...`, as context for the lines below."""
    if len(text) > _MAX_HEADING_CHARACTERS:
        return []
    wanted = {"epoch", "step", "_total", "steps_per_s", "step_time_s"} if is_bar else set(POSITIONS)
    if _NOT_A_HEADING.search(text):
        wanted = wanted - {"epoch"} if is_bar else set()
    values = {pair.name.column: pair.value for pair in reversed(pairs) if pair.name.column in wanted}
    split = _last_split(text) if len(text.split()) <= _MAX_HEADING_WORDS else None
    return (
        [Report(RowKind(split=split, heading=True, bar="steps" if is_bar else ""), values)] if values or split else []
    )


def find_pairs(text: str, rename: dict[str, str] | None = None) -> list[Pair]:
    """Find the named numbers in a line. A name without a split takes the last one that the line mentioned."""
    bar = _TQDM.search(text)
    if bar:
        text = text[: bar.start()] + " " * len(bar[0]) + text[bar.end() :]
    text = _REMARK.sub(lambda remark: " " * len(remark[0]), text)
    pairs: list[Pair] = []
    counters: list[tuple[NumberSpan, NumberSpan | None]] = []  # numbers without a name, and their totals
    split, done = None, 0
    for match in _VALUE.finditer(text):
        if _is_inside_word(text, match):
            continue
        gap, done = text[done : match.start()], match.end()
        split = _last_split(gap) or split
        written, has_sign = _name_before(gap)
        name = parse_name((rename or {}).get(written.lower(), written))
        if name and name.is_metric and _is_not_a_measurement(gap, match):
            continue
        if match["total"] and gap.strip() == "(" and pairs and pairs[-1].name.column.startswith("accuracy"):
            continue  # the bracket of `81.2% (406/500)`
        if match["total"] and not (name and (name.is_metric or has_sign or name.column.endswith(POSITIONS))):
            counters.append((NumberSpan(*match.span("value")), NumberSpan(*match.span("total"))))
        elif not written and not pairs and re.fullmatch(r"[\s\[(#]*", gap) and match[0].isdecimal():
            counters.append((NumberSpan(*match.span("value")), None))
        else:
            found = _pairs_at(match, name, has_sign, written)
            pairs += [replace(pair, name=replace(pair.name, split=pair.name.split or split)) for pair in found]
    if bar:
        total = NumberSpan(*bar.span("total")) if bar["total"] else None
        counters.append((NumberSpan(*bar.span("step" if total else "open")), total))
    return _name_counters(counters, pairs) + pairs


def make_reports(pairs: list[Pair], kind: RowKind, needs_metric: bool = True) -> list[Report]:
    """Group pairs into a report for each split. The step, the epoch and the rank go into all of them."""
    reports = []
    for line in _split_joined_lines(pairs):
        shared = [pair for pair in line if pair.name.is_shared]
        by_split: dict[str, list[Pair]] = {}
        for pair in line:
            if not pair.name.is_shared:
                by_split.setdefault(pair.name.split or kind.split or "train", []).append(pair)
        for split, group in by_split.items():
            if not needs_metric or any(pair.name.is_metric for pair in group):
                is_named = kind.split or any(pair.name.split for pair in group)
                reports.append(_report(shared + group, replace(kind, split=split if is_named else None)))
    return reports


def _report(pairs: list[Pair], kind: RowKind) -> Report:
    columns, kind = assign_columns([pair.name for pair in pairs], kind)
    has_context = kind.split or kind.has_step or kind.has_epoch
    is_part = kind.loss is not None and kind.loss.loss == LossKind.PART
    is_fraction = kind.accuracy_is_fraction or any(pair.has_unit for pair in pairs)
    kind = replace(kind, doubtful=not has_context and (kind.doubtful or is_part), accuracy_is_fraction=is_fraction)
    return Report(kind, {column: pairs[index].value for column, index in columns.items()})


def _split_joined_lines(pairs: list[Pair]) -> list[list[Pair]]:
    """Separate two ranks' lines that lost their line feed: the leading step or epoch comes again after a loss."""
    lines: list[list[Pair]] = [[]]
    for pair in pairs:
        current = lines[-1]
        starts_again = bool(current) and pair.name == current[0].name and pair.name.column in POSITIONS
        if starts_again and any(each.name.loss is not None for each in current):
            lines.append([])
        lines[-1].append(pair)
    return lines


def _is_inside_word(text: str, match: re.Match[str]) -> bool:
    """Say whether a number is part of something else: `3D loss`, `1_loss`, an IP address or a time of day."""
    following = text[match.end() : match.end() + 8]
    if match.end() == match.end("value") and re.match(r"_|[A-Za-z]+[ _]?[Ll]oss|\.\d|:\d\d\b", following):
        return not re.match(r"(?i)[ ]?(?:step|iter|epoch|train|loss)", following)
    return bool(re.search(r"\d:$", text[max(match.start() - 2, 0) : match.start()]) and match[0].isdecimal())


def _is_not_a_measurement(gap: str, match: re.Match[str]) -> bool:
    """Say whether a metric's number is the start of a list, half of `0,53`, or a best value so far."""
    following = match.string[match.end() : match.end() + 2]
    starts_list = gap.rstrip().endswith("[") and following.startswith(",")
    has_decimal_comma = re.fullmatch(r"-?\d+,\d", match[0] + following)
    return bool(starts_list or has_decimal_comma or _BEST_SO_FAR.search(gap[-60:]))


def _name_before(gap: str) -> tuple[str, bool]:
    """Find the name at the end of the text before a number. Also says whether a sign such as `:` or `=` follows it."""
    gap = gap[-90:].rstrip()
    ending = _BEFORE_VALUE.search(gap)
    assert ending  # every part is optional
    match = _NAME.search(gap[: ending.start()])
    name = _LOGGER_PREFIX.sub("", match[0]) if match else ""
    words = name.split()
    # "finished epoch 3" gives an epoch, but "time per epoch 3" does not.
    if "per" not in words and not re.search("(?i)loss|time", name):
        for length in (2, 1):
            suffix = " ".join(words[-length:])
            parsed = parse_name(suffix) if len(words) > length else None
            if parsed and parsed.column in (*POSITIONS, "_global_step", "lr"):
                return suffix, bool(ending["sign"])
    return name, bool(ending["sign"])


def _pairs_at(match: re.Match[str], name: MetricName | None, has_sign: bool, written: str) -> list[Pair]:
    """Interpret one number with its unit. `50/400` and `0.7 (0.9)` give two pairs."""
    start, end = match.span("value")
    if re.match(r"-\d\d-\d\d[ T]", match.string[end:]) and "." in match["value"][:-4]:
        end -= 4  # `0.52024-03-01`: a line feed was lost, and the next line starts with its date
    if match["throughput"]:
        scope = "global " if re.search(r"(?i)global|total", written) else ""
        unit = parse_name(scope + match["throughput"].replace("/", " "))
        return [Pair(unit, NumberSpan(start, end, _MULTIPLIERS.get(match["prefix"], 1.0)))] if unit else []
    if match["per_step"] or (match["time"] and name and name.column == "step"):
        return [Pair(MetricName("step_time_s"), NumberSpan(start, end, _SECONDS_IN.get(match["time"], 1.0)))]
    is_prose = not has_sign and len(written.split()) > 2
    if name is None or (is_prose and not name.is_metric):
        return []
    if match["time"] and name.column not in POSITIONS:
        name = as_duration(name, _SECONDS_IN.get(match["time"], 1.0))
    is_accuracy = name.column.startswith("accuracy")
    is_percent = is_accuracy and bool(match["percent"] or "%" in written)
    scale = 0.01 if is_percent else name.scale
    pairs = [Pair(name, NumberSpan(start, end, scale), has_unit=is_percent or (is_accuracy and bool(match["total"])))]
    if match["total"] and name.column in ("step", "accuracy"):
        pairs.append(
            Pair(MetricName("_total" if name.column == "step" else "_out_of"), NumberSpan(*match.span("total")))
        )
    if match["mean"] and name.loss not in (None, LossKind.PART):
        pairs.append(Pair(MetricName("loss_mean", name.split), NumberSpan(*match.span("mean"))))
    elif match["mean"] and is_accuracy and not match["total"]:
        pairs.append(Pair(MetricName(f"{name.column}_mean", name.split), NumberSpan(*match.span("mean"), scale)))
    return pairs


def _name_counters(counters: list[tuple[NumberSpan, NumberSpan | None]], pairs: list[Pair]) -> list[Pair]:
    """Name counters such as `[3/10][50/400]`: the last is the step, and the first of the others is the epoch."""
    named = {pair.name.column.removeprefix("_global_") for pair in pairs}
    found = []
    if counters and "step" not in named:
        step, total = counters.pop()
        found.append(Pair(MetricName("step"), step))
        if total:
            found.append(Pair(MetricName("_total"), total))
    if counters and "epoch" not in named:
        found.append(Pair(MetricName("epoch"), counters[0][0]))
    return found


def _last_split(text: str) -> str | None:
    words = _SPLIT_WORD.findall(text)
    return SPLITS[words[-1].lower()] if words else None
