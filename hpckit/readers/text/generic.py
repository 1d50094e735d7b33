"""The general reader: the named numbers in a line of no known format."""

import re
from dataclasses import dataclass, replace

from hpckit.readers.metric_names import ITEMS, POSITIONS, SPLITS, LossKind, Name, in_seconds, read_name
from hpckit.readers.text.reports import Kind, Report, Value, column_names

DECIMAL = r"(?:\d{1,40}(?:\.\d+|\.(?=e))?|\.\d+)(?:[eE][-+]?\d+)?"
NUMBER = rf"(?:-?(?:[1-9]\d{{0,2}}(?:,\d{{3}}){{1,6}}(?![\d])(?:\.\d+)?|{DECIMAL})|-?(?i:nan|inf(?:inity)?)\b)"
# A line without one of these is not looked at. RE2 must take it too.
HINT = (
    r"(?i:loss|cost|acc(?:ura|[^a-z]|$)|top.?[15]|prec(?:ision|[^a-z])|epoch|\bep[^a-z]|step|\bit(?:er|r|[^a-z])|batch"
    r"|/ ?s(?:ec|\b)|s/it|per.s|\b[itw]ps\b|ppl|perpl|throughput|valid|eval|\b(?:val|dev)\b|val_|test|train|\d%\|"
    r"|\b(?:f1|auc|dice|m?iou|map|psnr|ssim|bleu|[wc]er|r?mse|mae|reward)\b)"
)

_VALUE = re.compile(
    r"(?:(?<![\w@.])(?<![A-Za-z0-9-]-)|(?i:(?<=epoch)|(?<=step)|(?<=iter)|(?<=\bep)|(?<=batch)))"
    rf"(?P<value>{NUMBER})"
    rf"(?: ?(?:/|of) ?(?P<total>\d[\d,]*(?<!,)))?"
    rf"(?:(?P<percent> ?%)|(?P<times>[kKM])? ?(?P<rate>(?i:{ITEMS}) ?(?:/|per ) ?(?:s|secs?|second)\b(?:/| per )?)"
    r"| ?(?P<time>ms|us|s|secs?|seconds)\b(?P<each> ?/ ?(?:it|iter|step|batch)\b)?)?"
    rf"(?: ?[(\[] *(?:avg:? *)?(?P<mean>{NUMBER})[)\]])?"
)
_BEFORE_VALUE = re.compile(
    r"""["'\]]?\s*(?P<sign>[:=]+>?|\bis\b:?|\bof\b|->)?\s*(?:#|["'\[(]|(?:tensor|np\.float\d+|array|Array)\(\[*)*\s*$"""
)
_NAME = re.compile(r"(?:[A-Za-z0-9_@/.-]+ ){0,3}[\w@/.-]*[A-Za-z0-9](?: ?\([\w %/]{1,12}\))?$", re.ASCII)
_NOT_NAME = re.compile(r"^(?:.*(?:\b(?:INFO|DEBUG|WARNING|PM|AM)\b|\w\.py\b|[.-] |--))?[^A-Za-z0-9]*")
_SPLIT_WORD = re.compile(rf"(?i)(?<![\w./-])({'|'.join(word for word in SPLITS if word != 'tr')})(?![\w/]|[.-]\w)")
_TQDM = re.compile(r"(?:\d+%\|[^|]*\| *(?P<step>\d+)/(?P<total>\d+)|(?P<open>\b\d+)(?:it|batch|step)s?) \[[\d:]+[<,]")
_TQDM_END = re.compile(r"[^\[\]]*(?:\[[^\[\]]*\][^\[\]]*)*\]")
_REMARK = re.compile(
    r"(?<=[A-Za-z]) ?\((?![Tt]op)(?=[^()]{13}|[A-Za-z][^()]*\d)[^():=]{1,60}\)(?= ?[:=])"
)  # loss (last 100):
_TUTORIAL = re.compile(r"\[ *(\d+), +(\d+)\] ")
_SETTINGS = re.compile(r"(?i)batch_size|num_workers|\bseed\b|weight_decay|_dir\b|_path\b|n_?epochs|warmup|optimizer")
_DUMP = re.compile(
    r"NCCL (?:INFO|WARN)|Namespace\(|Arguments\(|Config\(|"
    r"=dict\(|^\s*wandb:|^\s*File \"|\.(?:pth?|ckpt|hdf5|h5)\b.*=|%\.\d+f"
)
_IN_PROSE = re.compile(r"(?i)\b(?:best|lowest|improved?|decreased|early.stop\w*|reached)\b[^\d]*$")
_SECONDS = {"ms": 1e-3, "us": 1e-6}


@dataclass(frozen=True)
class Pair:
    name: Name
    value: Value
    exact: bool = False  # an accuracy whose unit is given


def end_of_bar(text: str) -> int | None:
    """Where a progress bar ends, if something was printed straight after it."""
    bar = _TQDM.search(text)
    end = _TQDM_END.match(text, bar.end()) if bar else None
    return end.end() if end and text[end.end() :].strip() else None


def read_line(text: str) -> list[Report]:
    """A report for each split in the line, or a heading, or nothing."""
    if _DUMP.search(text) or len(set(_SETTINGS.findall(text))) > 2:
        return []
    bar = _TQDM.search(text)
    pairs = find_pairs(text)
    setting = text[:1].isspace() and text.strip() != "" and len(pairs) == 1
    reports = make_reports(pairs, Kind(bar="steps" if bar else "", doubtful=setting))
    lone = pairs[0] if len(pairs) == 1 and not pairs[0].exact else None
    if (
        reports and lone and lone.name.loss is not None and text[lone.value.start : lone.value.end].isdecimal()
    ):  # `val_loss: 1`
        return [replace(reports[0], kind=replace(reports[0].kind, doubtful=True))]
    if reports or len(text) > 300:
        return reports
    wanted = ("epoch", "step", "_total", "steps_per_s", "step_time_s") if bar else POSITIONS
    values = {pair.name.column: pair.value for pair in reversed(pairs) if pair.name.column in wanted}
    if re.search(r"(?i)\b(?:epochs|best|from|for|every|sav\w+|load\w+|finish\w*|done|complete\w*|end\w*|took)\b", text):
        values = {name: value for name, value in values.items() if bar and name != "epoch"}
    split = _last_split(text) if len(text.split()) < 12 else None
    return [Report(Kind(split=split, heading=True, bar="steps" if bar else ""), values)] if values or split else []


def find_pairs(text: str, rename: dict[str, str] | None = None) -> list[Pair]:
    """Each name has the split that it says itself, or else the one that the line has said before it."""
    bar = _TQDM.search(text)
    if bar:
        text = text[: bar.start()] + " " * (bar.end() - bar.start()) + text[bar.end() :]
    text = _REMARK.sub(lambda remark: " " * len(remark[0]), text)
    pairs: list[Pair] = []
    counters: list[tuple[Value, Value | None]] = []
    split, done = None, 0
    for match in _VALUE.finditer(text):
        if _is_in_a_word(text, match):
            continue
        gap, done = text[done : match.start()], match.end()
        split = _last_split(gap) or split
        written, signed = _name_before(gap)
        name = read_name((rename or {}).get(written.lower(), written))
        starts_list = gap.rstrip().endswith("[") and text.startswith(",", match.end())
        if name and name.measures and (starts_list or _IN_PROSE.search(gap[-60:])):
            continue
        if match["total"] and gap.strip() == "(" and pairs and pairs[-1].name.column.startswith("accuracy"):
            continue  # `81.2% (406/500)`
        if match["total"] and not (name and (name.measures or signed or name.column.endswith(POSITIONS))):
            counters.append((Value(*match.span("value")), Value(*match.span("total"))))
        elif not written and not pairs and re.fullmatch(r"[\s\[(#]*", gap) and match[0].isdecimal():
            counters.append((Value(*match.span("value")), None))
        else:
            found = _pairs_at(match, name, signed, written)
            pairs += [replace(pair, name=replace(pair.name, split=pair.name.split or split)) for pair in found]
    if tutorial := _TUTORIAL.search(text):
        counters = [(Value(*tutorial.span(1)), None), (Value(*tutorial.span(2)), None)]
    if bar:
        total = Value(*bar.span("total")) if bar["total"] else None
        counters.append((Value(*bar.span("step" if total else "open")), total))
    return _positions(counters, pairs) + pairs


def make_reports(pairs: list[Pair], kind: Kind, always: bool = False) -> list[Report]:
    """`always` takes the line for a report whatever it measures."""
    reports = []
    for record in _records(pairs):
        shared = [pair for pair in record if pair.name.column in POSITIONS or pair.name.column.startswith("_")]
        groups: dict[str, list[Pair]] = {}
        for pair in record:
            if pair not in shared:
                groups.setdefault(pair.name.split or kind.split or "train", []).append(pair)
        for split, group in groups.items():
            if always or any(pair.name.measures for pair in group):
                said = kind.split or any(pair.name.split for pair in group)
                reports.append(_report(shared + group, replace(kind, split=split if said else None)))
    return reports


def _report(pairs: list[Pair], kind: Kind) -> Report:
    columns, loss = column_names([pair.name for pair in pairs])
    values = {column: pairs[index].value for index, column in columns.items()}
    placed = not values.keys().isdisjoint(POSITIONS)
    doubtful = not placed and not kind.split and (kind.doubtful or (loss is not None and loss.loss == LossKind.PART))
    exact = kind.exact_accuracy or any(pair.exact for pair in pairs)
    kind = replace(kind, loss=loss, stepped="step" in values, has_epoch="epoch" in values)
    return Report(replace(kind, doubtful=doubtful, exact_accuracy=exact), values)


def _records(pairs: list[Pair]) -> list[list[Pair]]:
    """Where a line feed was lost between two ranks' lines, the first name comes again after a loss."""
    records: list[list[Pair]] = [[]]
    for pair in pairs:
        current = records[-1]
        again = bool(current) and pair.name == current[0].name and pair.name.column in POSITIONS
        if again and any(each.name.loss is not None for each in current):
            records.append([])
        records[-1].append(pair)
    return records


def _is_in_a_word(text: str, match: re.Match[str]) -> bool:
    """As in `3D loss`, `1_loss`, an address or a time of day."""
    following = text[match.end() : match.end() + 8]
    if match.end() == match.end("value") and re.match(r"_|[A-Za-z]+[ _]?[Ll]oss|\.\d|:\d\d\b", following):
        return not re.match(r"(?i)[ ]?(?:step|iter|epoch|train|loss)", following)
    return bool(re.search(r"\d:$", text[max(match.start() - 2, 0) : match.start()]) and match[0].isdecimal())


def _name_before(gap: str) -> tuple[str, bool]:
    """The name that ends a stretch of text, and whether `:` or `=` ties it to what follows."""
    gap = gap[-90:].rstrip()
    ending = _BEFORE_VALUE.search(gap)
    assert ending  # every part is optional
    match = _NAME.search(gap[: ending.start()])
    name = _NOT_NAME.sub("", match[0]) if match else ""
    words = name.split()
    of_a_step = "per" in words or any("loss" in word.lower() or "time" in word.lower() for word in words)
    for length in () if of_a_step else (2, 1):  # "finished epoch 3" is an epoch
        short = read_name(" ".join(words[-length:])) if len(words) > length else None
        if short and short.column in (*POSITIONS, "_global_step", "lr"):
            return " ".join(words[-length:]), bool(ending["sign"])
    return name, bool(ending["sign"])


def _pairs_at(match: re.Match[str], name: Name | None, signed: bool, written: str) -> list[Pair]:
    start, end = match.span("value")
    if re.match(r"-\d\d-\d\d[ T]", match.string[end:]) and "." in match["value"][:-4]:
        end -= 4  # the year of another writer's line
    if match["rate"]:
        whole_job = "global " if re.search(r"(?i)global|total", written) else ""
        rate = read_name(whole_job + match["rate"].replace("/", " "))
        scale = {None: 1.0, "M": 1e6}.get(match["times"], 1e3)
        return [Pair(rate, Value(start, end, scale))] if rate else []
    if match["each"] or (match["time"] and name and name.column == "step"):
        return [Pair(Name("step_time_s"), Value(start, end, _SECONDS.get(match["time"], 1.0)))]
    if (
        name is None
        or not (signed or len(written.split()) < 3 or name.measures)
        or match.string[start : end + 1] == "0,"
    ):
        return [] if name is None or not signed else [Pair(name, Value(start, end, name.scale))]
    if match["time"] and name.column not in POSITIONS:
        name = in_seconds(name, _SECONDS.get(match["time"], 1.0))
    accuracy = name.column.startswith("accuracy")
    percent = accuracy and bool(match["percent"] or "%" in written)
    pairs = [
        Pair(name, Value(start, end, 0.01 if percent else name.scale), percent or (accuracy and bool(match["total"])))
    ]
    if match["total"] and name.column in ("step", "accuracy"):
        pairs.append(Pair(Name("_total" if name.column == "step" else "_out_of"), Value(*match.span("total"))))
    if match["mean"] and name.loss is not None and name.loss != LossKind.PART:
        pairs.append(Pair(Name("loss_mean", name.split), Value(*match.span("mean"))))
    elif match["mean"] and accuracy and not match["total"]:
        pairs.append(Pair(Name(f"{name.column}_mean", name.split), Value(*match.span("mean"), pairs[0].value.scale)))
    return pairs


def _positions(counters: list[tuple[Value, Value | None]], pairs: list[Pair]) -> list[Pair]:
    """Counters without a name, like `[3/10][50/400]`: the last is the step, and one before it the epoch."""
    named = {pair.name.column.removeprefix("_global_") for pair in pairs}
    found = []
    if counters and "step" not in named:
        step, total = counters.pop()
        found = [Pair(Name("step"), step), *([Pair(Name("_total"), total)] if total else [])]
    if counters and "epoch" not in named:
        found.append(Pair(Name("epoch"), counters[0][0]))
    return found


def _last_split(text: str) -> str | None:
    words = _SPLIT_WORD.findall(text)
    return SPLITS[words[-1].lower()] if words else None
