"""A report: the metrics that one line of a log, or one row of a table, gives for one split.

The name of a number, such as `Val Acc@1`, `train/loss_step` or `tok/s`, decides its column and its split.
"""

import re
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from typing import Literal

GENERAL = "general"
# A log format or a plug-in cannot have one of these names, which the `source` column already uses.
BUILT_IN_SOURCES = ("api", "probe", GENERAL, "csv", "json", "tensorboard")
# A progress bar is redrawn many times. Only its last update of each step, or of each epoch, is kept.
Bar = Literal["", "steps", "epochs"]

SPLITS = {
    **dict.fromkeys(("train", "training", "trn", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "validating", "vali", "dev"), "val"),
    **dict.fromkeys(("eval", "evaluation", "evaluate", "evaluating", "sanity"), "val"),
    **dict.fromkeys(("test", "testing", "tst"), "test"),
}
POSITIONS = ("epoch", "step")
THROUGHPUT_UNITS = (
    r"samples?|imgs?|images?|examples?|seqs?|sequences?|sents?|ins|instances?|items?|tok(?:en)?s?|words?"
    r"|it|steps?|iters?|batch(?:es)?"
)


class LossKind(IntEnum):
    """The kinds of loss, in order of preference for the `loss` column."""

    OF_STEP = 0  # `batch_loss`
    OF_SPLIT = 1  # `train_loss`
    PLAIN = 2  # `loss`
    TOTAL = 3  # `total_loss`
    MEAN = 4  # `avg_loss`
    PART = 5  # `cls_loss`


@dataclass(frozen=True)
class MetricName:
    column: str  # of a loss: where it goes if a better one takes `loss`
    split: str | None = None
    loss: LossKind | None = None
    is_metric: bool = False  # a loss, a score or a throughput, unlike `lr`; a line needs one to be a report
    scale: float = 1.0

    @property
    def is_shared(self) -> bool:
        """Whether it holds for every split of its line, as the step and the rank do."""
        return self.column in POSITIONS or self.column.startswith("_")


@dataclass(frozen=True)
class NumberSpan:
    """The position of a number in a line, and the factor that converts it to its column's unit."""

    start: int
    end: int
    scale: float = 1.0


@dataclass(frozen=True)
class RowKind:
    """The properties that the rows from similar lines share."""

    source: str = GENERAL
    split: str | None = None  # None if the line does not name one
    heading: bool = False  # has no metric, but gives the epoch, step or split of the lines below
    loss: MetricName | None = None  # the name that the loss had in the file
    has_step: bool = False
    has_epoch: bool = False
    bar: Bar = ""
    doubtful: bool = False  # may be a configuration value, not a metric
    summary: bool = False
    accuracy_is_fraction: bool = False  # after scaling, so its unit need not be guessed
    never_negative: tuple[str, ...] = ()

    @property
    def series(self) -> tuple[object, ...]:
        """A key that is equal for the kinds that make up one loss curve."""
        loss = self.loss and (self.loss.column, max(self.loss.loss or 0, LossKind.PLAIN))
        return self.source, loss, self.has_step, self.has_epoch and not self.has_step, bool(self.bar), self.summary


@dataclass
class Report:
    kind: RowKind
    values: dict[str, NumberSpan]  # by column


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ALIASES = {
    alias: column
    for column, aliases in {
        "epoch": "epoch epochs ep epo epoch_num epoch_id epoch_idx epoch_no epoch_number current_epoch",
        "step": "step steps iter iters iteration iterations itr it batch batch_id batch_idx batch_num batch_no "
        "minibatch mini_batch step_num iter_num update updates",
        "_global_step": "global_step global_steps globalstep global_iter num_updates trainer_global_step current_steps",
        "lr": "lr learning_rate learningrate",
        "grad_norm": "grad_norm gnorm gradnorm gradient_norm",
        "perplexity": "ppl perplexity",
        "step_time_s": "step_time step_time_s iter_time iteration_time batch_time dt time_per_step time_per_iteration "
        "elapsed_time_per_iteration batch_cost avg_batch_cost sec_per_step",
        "samples_per_s": "ips",
        "tokens_per_s": "tps",
        "words_per_s": "wps",
        "timestamp": "timestamp wall_time",
        "_rank": "rank global_rank",
        "_local_rank": "local_rank",
    }.items()
    for alias in aliases.split()
}
TEXT_COLUMNS = _words("run attempt source split file")
_NOT_A_METRIC = _words(
    "scale scaler scaling scalar weight weights w coef coeff coefficient factor lambda alpha beta gamma ratio type fn "
    "func function best lowest highest min max minimum maximum prev previous improved from to than threshold target "
    "patience delta std var count num time window margin packet use freq interval final initial diff change "
    "decrease decreased increased reduction steps eps grad gradient every iters epochs at"
)
_OF_STEP = _words("step batch iter iteration current cur minibatch mini")
_TOTAL = _words("total tot overall all sum combined")
_MEAN = _words("avg ave average averaged mean running epoch smooth smoothed ema moving")
_AGGREGATION = _OF_STEP | _TOTAL | _MEAN
_MAIN_PART = _words("task main full lm total avg")
_FILLER = _words("the is of value set data metrics metric global model per on for with and a this")
_SCORES = _words(
    "f1 auc auroc dice dsc iou miou map psnr ssim bleu rouge wer cer mse mae rmse perplexity precision recall reward "
    "throughput acc accuracy"
)
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=Loss|Acc|Cost)|(?i:(?<=train|valid)|(?<=val)|(?<=test))(?=loss|acc)")
_ACCURACY = re.compile(r"(?:(?:sparse_)?categorical_|binary_)?(?:top_?([15])_)?acc(?:uracy)?(?:_?(?:top)?_?([15]))?")
_TOP_K = re.compile(r"(?:top|prec|precision)_?([15])")
_THROUGHPUT = re.compile(rf"(?:^|_)({THROUGHPUT_UNITS})_(?:per_)?(?:s|secs?|second)(?:_|$)")


@lru_cache(4096)
def parse_name(text: str) -> MetricName | None:
    """Interpret a name from a log. Returns None if it cannot be a column."""
    words = re.findall(r"[a-z0-9]+", _WORD_BOUNDARY.sub(" ", text).lower())
    split = next((SPLITS[word] for word in words if word in SPLITS), None)
    words = [word for word in words if word not in SPLITS]
    in_ms = len(words) > 1 and words[-1] == "ms"
    if in_ms:
        words.pop()
    if not words or "_".join(words) in TEXT_COLUMNS:
        return None
    name = _classify(words, split, "%" in text)
    return replace(as_duration(name, 1e-3) if in_ms else name, split=split)


def as_duration(name: MetricName, scale: float) -> MetricName:
    """Make a name that of a time in seconds. `scale` converts the printed unit."""
    return replace(name, column=name.column.removesuffix("_s") + "_s", scale=scale, loss=None, is_metric=False)


def _classify(words: list[str], split: str | None, percent: bool) -> MetricName:
    column = "_".join(words)
    column = _ALIASES.get(column, column)
    if throughput := _THROUGHPUT.search(column):
        return MetricName(f"{column}_percent") if percent else _throughput(throughput[1], words)
    if column in POSITIONS or column.endswith("_per_s"):
        return MetricName(column, is_metric=column not in POSITIONS)
    if not _NOT_A_METRIC.isdisjoint(words):
        return MetricName(column)
    if "cost" in words and set(words) - {"cost"} <= _AGGREGATION:
        return _loss(column, set(words) - {"cost"}, split)
    others = [word for word in words if not re.fullmatch(r"loss(es|\d+)?", word)]
    if not others:  # `loss2` is a part
        return _loss(column, set() if column in ("loss", "losses") else {column}, split)
    if len(others) < len(words):
        return _loss(column, set(others) - _FILLER, split)
    core = "_".join(word for word in words if word not in _AGGREGATION | _FILLER)
    if match := _ACCURACY.fullmatch(core) or _TOP_K.fullmatch(core):
        return MetricName("accuracy_top5" if "5" in match.groups() else "accuracy", is_metric=True)
    return MetricName(column, is_metric=not _SCORES.isdisjoint([column, *words]))


def _loss(column: str, qualifiers: set[str], split: str | None) -> MetricName:
    if qualifiers - _AGGREGATION:
        return MetricName(column, loss=LossKind.PART, is_metric=True)
    if qualifiers & _MEAN:
        return MetricName("loss_mean", loss=LossKind.MEAN, is_metric=True)
    if qualifiers & _TOTAL:
        return MetricName("total_loss", loss=LossKind.TOTAL, is_metric=True)
    if qualifiers:
        return MetricName("loss_mean", loss=LossKind.OF_STEP, is_metric=True)
    # Next to a step's loss, a plain `loss` is a running mean, as in Lightning's progress bar.
    return MetricName("loss_mean", loss=LossKind.OF_SPLIT if split else LossKind.PLAIN, is_metric=True)


def _throughput(unit: str, words: list[str]) -> MetricName:
    if re.fullmatch(r"it|steps?|iters?|batch(es)?", unit):
        return MetricName("steps_per_s")
    column = {"t": "tokens_per_s", "w": "words_per_s"}.get(unit[0], "samples_per_s")
    if not {"global", "total", "overall", "aggregate"}.isdisjoint(words):
        column = f"global_{column}"
    return MetricName(column if _MEAN.isdisjoint(words) else f"{column}_mean", is_metric=True)


def assign_columns(names: list[MetricName], kind: RowKind) -> tuple[dict[str, int], RowKind]:
    """Find each column's index in `names`, and complete `kind`. If two names map to one column, the first wins."""
    losses = sorted((name for name in names if name.loss is not None), key=lambda name: name.loss or 0)
    if len(losses) > 1 and losses[0].loss == LossKind.PART:  # without a total, only one like `task_loss` is the loss
        losses = [name for name in losses if not _MAIN_PART.isdisjoint(name.column.split("_"))]
    loss = losses[0] if losses else None
    columns: dict[str, int] = {}
    for index, name in enumerate(names):
        columns.setdefault("loss" if name is loss and "loss" not in columns else name.column, index)
    if "_global_step" in columns:
        columns["step"] = columns.pop("_global_step")
        columns.pop("_total", None)
    return columns, replace(kind, loss=loss, has_step="step" in columns, has_epoch="epoch" in columns)
