"""The general reader: turns a line of no known format into reports, or into a heading for the lines below."""

import re
from dataclasses import replace

from hpckit.readers.reports import POSITIONS, LossKind, MetricName, Report, RowKind, assign_columns
from hpckit.readers.splits import last_split
from hpckit.readers.text.noise import TQDM
from hpckit.readers.text.pairs import Pair, find_pairs

# A line that does not match this is not parsed. It must also be valid for RE2.
PREFILTER = (
    r"(?i:loss|cost|acc(?:ura|[^a-z]|$)|top.?[15]|prec(?:ision|[^a-z])|epoch|\bep[^a-z]|step|\bit(?:er|r|[^a-z])|batch"
    r"|/ ?s(?:ec|\b)|s/it|per.s|\b[itw]ps\b|ppl|perpl|throughput|valid|eval|\b(?:val|dev)\b|val_|test|train|\d%\|"
    r"|\b(?:f1|auc|dice|m?iou|map|psnr|ssim|bleu|[wc]er|r?mse|mae|reward|xent|nll|b?ce)\b|_rew|entropy|iou\b|[a-z]@\d)"
)

_SETTING = re.compile(r"(?i)batch_size|num_workers|\bseed\b|weight_decay|_dir\b|_path\b|n_?epochs|warmup|optimizer")
_STARTS_WITH_STEP = re.compile(r"(?i)[^=,{]{0,80}?\b(?:step|iter|iteration)[ :=]+\d")
# Configuration dumps, summaries, tracebacks, checkpoint names, source code, and scikit-learn's report on classes.
_NOT_A_REPORT = re.compile(
    r"NCCL (?:INFO|WARN)|Namespace\(|Arguments\(|Config\(|"
    r"=dict\(|^\s*wandb:|^\s*File \"|\.(?:pth?|ckpt|hdf5|h5)\b.*=|%\.\d+f|"
    r"^\s*accuracy +\d\.\d+ +\d+\s*$"
)
_NOT_A_HEADING = re.compile(
    r"(?i)\b(?:epochs|best|from|for|every|sav\w+|load\w+|finish\w*|done|complete\w*|end\w*|took)\b"
)
_OF_ONE_CLASS = re.compile(r"(?i)(?:(?!acc).){0,80}?(?<![\w-])(?<!per )class(?: *[:=]| +\d| +\w+ *[:|,-])")
# The progress bars of preparing data or a model.
_OTHER_BAR = re.compile(
    r"(?:.*\) )?\s*(?:Map|Filter|Generating|(?:Downl|L)oading|Fetching|Saving|Extracting|(?:Running t|T)okeniz\w+)\b"
)
# `Validation set size: 500` starts no evaluation, but `Evaluating 500 samples` does.
_ABOUT_DATA = re.compile(
    r"(?i)\b(?:size|samples|examples|images|data(?:set|loader)?|len(?:gth)?|shape|load\w*|number|split|true|false|none)\b"
)
_ABOUT_EVALUATING = re.compile(
    r"(?i)\b(?:evaluat(?:e|ing|ion on)|validat(?:e|ing)|testing on|start\w*|begin|running|results?|metrics)\b"
    r"|\bperformance\b|\bdata(?:set)? *: *$"
)
# The `| loss | 0.5 |` and `| eval/ | |` of the tables that reinforcement learning libraries print.
_TABLE_ENTRY = re.compile(r"(\s*\| *[A-Za-z][^|]*?)([ /] *\|)( *[^|\s]* *\|\s*)")
_NAMED_FOR_EVALUATION = re.compile(r"(?:val|valid|validation|eval|test)(?:-\w+)?([/_])(?!.*\.[a-z]{2,5}$)")
_QUANTITY = re.compile(r"time|_s$|size|ratio|split|frac|interval|every|freq|num|len|step|iter|epoch|batch|samples")
_LOSS_AND_NUMBER = re.compile(r"(?i)(?<![a-z])loss(?:es)?(?![a-z.]).{0,40}?\d\.\d\d|\d\.\d\d[^:=,|]{0,20}loss\b")
_NOT_MEASURED = re.compile(
    r"(?i)best|lowest|improv|[di][en]crease|sav(?:e|ing)|load|check.?point|stop|scal(?:e|ing)|weight|\bmin"
    r"|final|alpha|gamma|lambda|coef|_(?:fn|type)"
)
_MAX_SETTINGS, _MAX_HEADING_CHARACTERS, _MAX_HEADING_WORDS = 2, 300, 11


def read_line(text: str) -> list[Report]:
    """Parse a line into a report for each split that it mentions, or one heading, or nothing."""
    is_bar = bool(TQDM.search(text))
    if _NOT_A_REPORT.search(text) or (is_bar and _OTHER_BAR.match(text) and "loss" not in text.lower()):
        return []
    if len(text) <= _MAX_HEADING_CHARACTERS and (entry := _TABLE_ENTRY.fullmatch(text)):
        text = entry[1] + ":".ljust(len(entry[2])) + entry[3]
    if _OF_ONE_CLASS.match(text) and "loss" not in text.lower():
        return []
    if not _STARTS_WITH_STEP.match(text) and len(set(_SETTING.findall(text))) > _MAX_SETTINGS:
        return []
    pairs = find_pairs(text)
    is_indented_pair = len(pairs) == 1 and text[0].isspace()
    reports = make_reports(pairs, RowKind(bar="steps" if is_bar else "", doubtful=is_indented_pair))
    if not reports:
        return _heading(text, pairs, is_bar)
    first = pairs[0]
    if len(pairs) == 1 and first.name.loss is not None and text[first.value.start : first.value.end].isdecimal():
        return [replace(reports[0], kind=replace(reports[0].kind, doubtful=True))]  # a flag, like `val_loss: 1`
    return reports


def seems_to_report_loss(text: str) -> bool:
    """Say whether a line has the word loss near a fraction, and is about no checkpoint, record or setting."""
    return bool(_LOSS_AND_NUMBER.search(text)) and not (_NOT_MEASURED.search(text) or _NOT_A_REPORT.search(text))


def _heading(text: str, pairs: list[Pair], is_bar: bool) -> list[Report]:
    """Read a line without metrics, such as `Epoch 3/10` or `Validating...`, as context for the lines below."""
    if len(" ".join(text.split())) > _MAX_HEADING_CHARACTERS:
        return []
    wanted = {"epoch", "step", "_total", "steps_per_s", "step_time_s"} if is_bar else set(POSITIONS)
    if _NOT_A_HEADING.search(text):
        wanted = wanted - {"epoch"} if is_bar else set()
    by_plainness = sorted(pairs, key=lambda pair: pair.name.spelling not in (*POSITIONS, "global_step"))
    found = {pair.name.column.removeprefix("_global_"): pair.value for pair in reversed(by_plainness)}
    values = {column: value for column, value in found.items() if column in wanted}
    is_about_data = not is_bar and not values and _ABOUT_DATA.search(text) and not _ABOUT_EVALUATING.search(text)
    split = None if is_about_data or len(text.split()) > _MAX_HEADING_WORDS else last_split(text)
    return (
        [Report(RowKind(split=split, heading=True, bar="steps" if is_bar else ""), values)] if values or split else []
    )


def make_reports(pairs: list[Pair], kind: RowKind, needs_metric: bool = True) -> list[Report]:
    """Group pairs into a report for each split. The step, the epoch and the rank go into all of them."""
    reports = []
    for line in _split_joined_lines(pairs):
        shared = [pair for pair in line if pair.name.is_shared]
        has_position = any(pair.name.column.endswith(POSITIONS) for pair in shared)
        by_split: dict[str, list[Pair]] = {}
        for pair in line:
            if not pair.name.is_shared:
                by_split.setdefault(pair.name.split or kind.split or "train", []).append(pair)
        for split, group in by_split.items():
            if not needs_metric or any(_is_result(pair.name, has_position) for pair in group):
                is_named = kind.split or any(pair.name.split for pair in group) or _stands_apart(group, line)
                reports.append(_report(shared + group, replace(kind, split=split if is_named else None)))
    return reports


def _is_result(name: MetricName, has_position: bool) -> bool:
    """Say whether a name makes a report: a known metric, one filed like `val/kappa`, or `val_kappa` at a step."""
    match = _NAMED_FOR_EVALUATION.match(name.text)
    return name.is_metric or bool(match and (match[1] == "/" or (has_position and not _QUANTITY.search(name.column))))


def _stands_apart(unnamed: list[Pair], line: list[Pair]) -> bool:
    """Say whether names without a split are plainly of training: beside `val/score`, or `loss` beside `val_loss`."""
    columns = {pair.name.column for pair in unnamed}
    return any(pair.name.split and ("/" in pair.name.text or pair.name.column in columns) for pair in line)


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
