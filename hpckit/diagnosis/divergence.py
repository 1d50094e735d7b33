"""Notes whether a log ends in losses or gradient norms that are not finite, in whatever format it prints them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hpckit.diagnosis.matching import matching

_IS = r"""["']?(?:\s*(?:[:=]|is\b))?\s*["'(\[]?(?:tensor\()?"""
_NOT_FINITE = r"[-+]?(?:nan|inf)\b"
_LOSS = rf"(?i)loss(?:_step|_epoch| \(\w+\))?{_IS}(?P<value>{_NOT_FINITE}|-?\d[\d.]*)"
_GRADIENT = rf"(?i)(?:grad(?:ient)?[_ ]?|\bg)norm{_IS}{_NOT_FINITE}"
_NO_TRAINING_LOSS = r"(?i)(?:best|min|max|lowest|previous|stop|target)[_ ](?:\w+[_ ])?loss|train_runtime"
_VALIDATION_FIRST = r"(?i)^(?:[^l]|l[^o]|lo[^s])*?(?:\b|_)(?:val|valid|validation|eval|test|dev)(?:\b|_)"


@dataclass
class Divergence:
    """The unbroken run of such reports at the end of what has been read. It begins with one from training."""

    line: int = 0
    text: str = ""
    losses: int = 0
    gradients: int = 0  # reports in which the loss still looked sound

    def read(self, pieces: pa.Array, lines: NDArray[np.intp]) -> None:
        if not self.line and not len(matching(pieces, rf"(?i)(?:loss|norm)\S*(?: \(\w+\))?{_IS}{_NOT_FINITE}")):
            return
        reports = np.setdiff1d(matching(pieces, _LOSS), matching(pieces, _NO_TRAINING_LOSS))
        texts = pieces.take(reports)
        values = pc.extract_regex(texts, _LOSS).field("value")
        gradient = _mask(texts, _GRADIENT)
        # The Hugging Face Trainer prints a loss that is not finite as 0.0.
        loss = _mask(values, "(?i)nan|inf") | (gradient & _mask(values, r"^0\.?0*$"))
        sound = np.flatnonzero(~(loss | gradient))
        start = sound[-1] + 1 if len(sound) else 0
        if start:
            self.line = self.losses = self.gradients = 0
        if not self.line:
            training = np.flatnonzero(~_mask(texts[start:], _VALIDATION_FIRST))
            if not len(training):
                return
            start += training[0]
            self.line, self.text = int(lines[reports[start]]), texts[start].as_py()[:500]
        self.losses += int(loss[start:].sum())
        self.gradients += int((~loss[start:]).sum())


def _mask(texts: pa.Array, expression: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, expression).to_numpy(zero_copy_only=False), dtype=bool)
