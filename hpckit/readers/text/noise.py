"""Recognises the parts of a line whose numbers are not metrics: progress bars, dates, source locations and devices."""

import re

TQDM = re.compile(
    r"(?:\d+%(?:\|[^|]*\|)? *(?P<step>\d+)/(?P<total>\d+)|(?P<open>\b\d+)(?:(?:it|batch|step)s?|/\?)) \[[\d:]+[<,]"
)
_TQDM_END = re.compile(r"[^\[\]]*(?:\[[^\[\]]*\][^\[\]]*)*\]")

_STEP_TIME_THEN_TEXT = re.compile(r"\[[=>.]{5,}\][ -]+[\d.]+[mu]?s/step(?=[A-Z\[{\d])")  # as Keras draws its bar

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
_MONTH = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_NOISE = re.compile(
    r"(?<![\w/.-])(?:"
    rf"(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}|[IWEF]\d{{4}}|(?:\d\d? )?(?:{_MONTH}) +\d{{1,4}})[ T_|,/-]{{1,3}}{_CLOCK}"
    r"|20\d\d/\d\d?/\d\d?(?![\d/.])|\d\d?/\d\d?/20\d\d(?![\d/.])"
    r"|(?:cuda|xla|mps|[nx]pu):\d+(?![\d.])|pid[=:] ?\d+"
    r"|(?:\d+[Dhms]){1,3}\d+(?:ms|[ms])\b"  # a duration, such as `1s194ms`
    r"|[\w.]+:[\w<>]+:\d+(?= - )"  # loguru's module:function:line
    r")|\.(?:py|cc|cpp)(?::|\[line:| line )\d+"
    r"|, *(?:device|dtype|grad_fn|requires_grad|shape)=(?:\([^()]*\)|[^,()\s]+)"  # the rest of a tensor's repr
)
# `11/18 09:30:01`. After a word such as `step`, it is a counter and the time so far.
_SHORT_DATE = re.compile(
    r"(?i)(?:(?!epoch|step|iter|batch)\D){0,60}?(?P<date>[0-3]\d[-/.][0-3]\d[ _]\d\d:\d\d[\d:.,]*)"
)
# The brackets of `loss (last 100): 2.4`, and the ending of `valid_1's loss`.
_REMARK = re.compile(
    r"(?<=[A-Za-z])(?: ?\((?![Tt]op)(?=[^()]{13}|[A-Za-z][^()]*\d)[^():=]{1,60}\)(?= ?[:=])|(?:_\d)?'s(?= ))"
)
_OF_BEST_MODEL = re.compile(r"(?i) (?:with|of|from|using|for|at) (?:the )?best (?:model|checkpoint|epoch)(?= ?[:=])")


def end_of_bar(text: str) -> int | None:
    """Find where a progress bar ends, if something else was printed directly after it."""
    if attached := _STEP_TIME_THEN_TEXT.search(text):
        return attached.end()
    bar = TQDM.search(text)
    end = _TQDM_END.match(text, bar.end()) if bar else None
    return end.end() if end and text[end.end() :].strip() else None


def blank_noise(text: str) -> str:
    """Overwrite the noise in a line, so that everything else keeps its position."""
    text = _NOISE.sub(lambda noise: "|".rjust(len(noise[0])), text)
    if short := _SHORT_DATE.match(text):
        text = text[: short.start("date")] + "|".rjust(len(short["date"])) + text[short.end() :]
    if "test" in text.lower():  # a validation score of the best model only repeats an earlier one
        text = _OF_BEST_MODEL.sub(lambda remark: " " * len(remark[0]), text)
    return _REMARK.sub(lambda remark: " " * len(remark[0]), text)
