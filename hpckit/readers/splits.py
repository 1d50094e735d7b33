"""Finds the split that a metric's name, a line or a path names."""

import re
from pathlib import Path

SPLITS = {
    **dict.fromkeys(("train", "training", "trn", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "validating", "vali", "va", "dev"), "val"),
    **dict.fromkeys(("eval", "evaluation", "evaluate", "evaluating", "sanity"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "te"), "test"),
}
SPLIT_WORDS = "|".join(word for word in SPLITS if len(word) > 2)

_SPLIT_WORD = re.compile(rf"(?i)(?<![\w./-])({SPLIT_WORDS})(?![\w/]|[.-](?!set|metric|phase|result)\w)")
# The start of a sentence that runs into a name, as in `after training val loss` or `the result is test acc`.
_PROSE = re.compile(rf"(?i)^(?:.* )?(?:{SPLIT_WORDS}|is|and|with|has) +(?=(?:{SPLIT_WORDS})[ _][a-z])")
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=Loss|Acc|Cost)|(?i:(?<=train|valid)|(?<=val)|(?<=test))(?=loss|acc)")
_WORD = re.compile(r"(?:[a-z0-9]|[^\x00-\x7f\s])+")
_METRIC_WORD = re.compile(r"loss(?:es)?|cost|acc(?:uracy)?\d*|top\d|f1|auc|dice|m?iou|ppl|perplexity|r?mse|mae|[wc]er")
_LINKING_WORD = re.compile(r"on|the|for|of|in|avg|average|mean|total|best|final|last|epoch|current|overall|metrics?")
# Before a split's word, these make it a part of the name: `n_test`, `max_val`, `time/eval`.
_QUANTITY_WORD = re.compile(r"n|num|size|len|time|timing|s|ms|per|to|is|do|max|min|std|abs|[pqtz]|unit")
_FILE_WORD = re.compile(r"logs?|logger|metrics?|results?|history|stats|scores?|epochs?|\d+")


def words_of(name: str) -> list[str]:
    """Split a name into lower-case words. Letters of any alphabet are kept."""
    return _WORD.findall(_WORD_BOUNDARY.sub(" ", name).lower())


def split_of_name(name: str) -> tuple[str | None, list[str]]:
    """Find the split in a metric's name, and its other words. Of two, as in `val/test_score`, the first counts."""
    words = words_of(_PROSE.sub("", name))
    for index, word in enumerate(words):
        if word in SPLITS and (f"/{word}/" in name.lower() or _names_split(words[:index], words[index + 1 :])):
            return SPLITS[word], [other for other in words if SPLITS.get(other) != SPLITS[word]]
    return None, words


def _names_split(before: list[str], after: list[str]) -> bool:
    """Say whether a word such as `test` between these words is a split, unlike that of `unit_test_pass_rate`."""
    before = [word for word in before if not _LINKING_WORD.fullmatch(word)]
    if not before or _METRIC_WORD.fullmatch(before[-1]):
        return True
    return not _QUANTITY_WORD.fullmatch(before[-1]) and (not after or any(map(_METRIC_WORD.fullmatch, after)))


def last_split(text: str) -> str | None:
    """Find the last split that a text mentions as a word of its own. A `test evaluation` is of the test set."""
    words = [word.lower() for word in _SPLIT_WORD.findall(text)]
    if len(words) > 1 and words[-1].startswith("eval") and SPLITS[words[-2]] == "test":
        words.pop()
    return SPLITS[words[-1]] if words else None


def split_of_path(path: Path) -> str | None:
    """Find the split in the name of a file or its directory, such as `val.csv`, `validation/` or `Loss_test/`.

    A `test` may be a trial run and `eval/` a project, so those count only beside their `train` counterpart.
    """
    path = path.absolute()
    for named, name in ((path, path.name.partition(".")[0]), (path.parent, path.parent.name)):
        words = words_of(name)
        found = [word for word in words if word in SPLITS]
        if len(found) != 1:
            continue
        others = [word for word in words if word not in SPLITS and not _FILE_WORD.fullmatch(word)]
        is_plain = all(map(_METRIC_WORD.fullmatch, others)) if others else found[0] not in ("test", "testing", "dev")
        if SPLITS[found[0]] == "train" or (is_plain and (named is path or "tfevents" in path.name)):
            return SPLITS[found[0]]
        counterparts = (re.sub(f"(?i){found[0]}", word, named.name) for word in ("train", "training", "Train"))
        if any(named.with_name(each).exists() for each in counterparts):
            return SPLITS[found[0]]
    return None
