"""What the name of a number means: `Val Acc@1`, `train/loss_step`, `tok/s`. Every format's names pass through here."""

import re
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache

SPLITS = {
    **dict.fromkeys(("train", "training", "trn", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "validating", "vali", "dev"), "val"),
    **dict.fromkeys(("eval", "evaluation", "evaluate", "evaluating", "sanity"), "val"),
    **dict.fromkeys(("test", "testing", "tst"), "test"),
}
POSITIONS = ("epoch", "step")
ITEMS = (
    r"samples?|imgs?|images?|examples?|seqs?|sequences?|sents?|ins|instances?|items?|tok(?:en)?s?|words?"
    r"|it|steps?|iters?|batch(?:es)?"
)


class LossKind(IntEnum):
    """Of the losses in one report, the first kind here is the loss."""

    OF_STEP = 0
    OF_SPLIT = 1
    PLAIN = 2
    TOTAL = 3
    MEAN = 4
    PART = 5


@dataclass(frozen=True)
class Name:
    column: str
    split: str | None = None
    loss: LossKind | None = None
    measures: bool = False  # says how training goes, so that a line which holds it is a report
    scale: float = 1.0


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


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
_RESERVED = _set("run attempt source split file")
_NOT_A_RESULT = _set(
    "scale scaler scaling scalar weight weights w coef coeff coefficient factor lambda alpha beta gamma ratio type fn "
    "func function best lowest highest min max minimum maximum prev previous improved from to than threshold target "
    "patience delta std var count num time window margin packet use freq interval final initial diff change "
    "decrease decreased increased reduction steps eps grad gradient every iters epochs at"
)
_OF_STEP = _set("step batch iter iteration current cur minibatch mini")
_TOTAL = _set("total tot overall all sum combined")
_MEAN = _set("avg ave average averaged mean running epoch smooth smoothed ema moving")
_MAIN_PART = _set("task main full lm total avg")
_FILLER = _set("the is of value set data metrics metric global model per on for with and a this")
_SCORES = _set(
    "f1 auc auroc dice dsc iou miou map psnr ssim bleu rouge wer cer mse mae rmse perplexity precision recall reward "
    "throughput"
)
_ACCURACY = re.compile(r"(?:(?:sparse_)?categorical_|binary_)?(?:top_?([15])_)?acc(?:uracy)?(?:_?(?:top)?_?([15]))?")
_TOP = re.compile(r"(?:top|prec|precision)_?([15])")
_RATE = re.compile(rf"(?:^|_)({ITEMS})_(?:per_)?(?:s|secs?|second)(?:_|$)")
_COUNTED = {"t": "tokens", "w": "words"}


@lru_cache(4096)
def read_name(text: str) -> Name | None:
    """None for a name that cannot be a column."""
    spaced = re.sub(r"(?<=[a-z])(?=Loss|Acc|Cost)|(?i:(?<=train|valid)|(?<=val)|(?<=test))(?=loss|acc)", " ", text)
    words = re.findall(r"[a-z0-9]+", spaced.lower())
    split = next((SPLITS[word] for word in words if word in SPLITS), None)
    if split is None and words[:2] in (["v", "loss"], ["v", "acc"]):
        split, words = "val", words[1:]
    words = [word for word in words if word not in SPLITS]
    scale = 1.0
    if len(words) > 1 and words[-1] == "ms":
        scale, words = 1e-3, words[:-1]
    name = _meaning(words, split, "%" in text) if words and "_".join(words) not in _RESERVED else None
    if name and scale != 1:
        name = in_seconds(name, scale)
    return name and replace(name, split=split)


def in_seconds(name: Name, scale: float) -> Name:
    return replace(name, column=name.column.removesuffix("_s") + "_s", scale=scale, loss=None, measures=False)


def _meaning(words: list[str], split: str | None, percent: bool) -> Name:
    column = "_".join(words)
    column = _ALIASES.get(column, column)
    if rate := _RATE.search(column):
        return Name(f"{column}_percent") if percent else _rate(rate[1], words)
    if column in POSITIONS or column.endswith("_per_s"):
        return Name(column, measures=column not in POSITIONS)
    if not _NOT_A_RESULT.isdisjoint(words):
        return Name(column)
    if "cost" in words and set(words) - {"cost"} <= _OF_STEP | _TOTAL | _MEAN:
        return _loss(column, set(words) - {"cost"}, split)
    if others := [word for word in words if not re.fullmatch(r"loss(es|\d+)?", word)] if "loss" in column else None:
        if len(others) < len(words):
            return _loss(column, set(others) - _FILLER, split)
    elif "loss" in column:
        return _loss(column, set() if column in ("loss", "losses") else {column}, split)
    core = "_".join(word for word in words if word not in _OF_STEP | _TOTAL | _MEAN | _FILLER)
    if match := _ACCURACY.fullmatch(core) or _TOP.fullmatch(core):
        return Name("accuracy_top5" if "5" in match.groups() else "accuracy", measures=True)
    return Name(column, measures=column in _SCORES or not (_SCORES | {"acc", "accuracy"}).isdisjoint(words))


def _loss(column: str, qualifiers: set[str], split: str | None) -> Name:
    if qualifiers - _OF_STEP - _TOTAL - _MEAN:
        return Name(column, loss=LossKind.PART, measures=True)
    if qualifiers & _MEAN:
        return Name("loss_mean", loss=LossKind.MEAN, measures=True)
    if qualifiers & _TOTAL:
        return Name("total_loss", loss=LossKind.TOTAL, measures=True)
    # Beside a step's own loss, a plain one is a running mean, as in Lightning's bar.
    kind = LossKind.OF_STEP if qualifiers else LossKind.OF_SPLIT if split else LossKind.PLAIN
    return Name("loss_mean", loss=kind, measures=True)


def _rate(item: str, words: list[str]) -> Name:
    if re.fullmatch(r"it|steps?|iters?|batch(es)?", item):
        return Name("steps_per_s")
    whole_job = not {"global", "total", "overall", "aggregate"}.isdisjoint(words)
    column = f"{'global_' if whole_job else ''}{_COUNTED.get(item[0], 'samples')}_per_s"
    return Name(column if _MEAN.isdisjoint(words) else f"{column}_mean", measures=True)


def the_loss(names: list[Name]) -> Name | None:
    """Which of one report's names is its loss. Of several parts without a total, only one that says it is the main."""
    losses = sorted((name for name in names if name.loss is not None), key=lambda name: name.loss or 0)
    if len(losses) > 1 and losses[0].loss == LossKind.PART:
        return next((name for name in losses if not _MAIN_PART.isdisjoint(name.column.split("_"))), None)
    return losses[0] if losses else None
