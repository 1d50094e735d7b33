"""What one line reports, as spans of its text."""

from dataclasses import dataclass, field
from typing import Literal

from hpckit.readers.metric_names import LossKind, Name, the_loss

GENERAL = "general"
# A progress bar is drawn again and again. Its last drawing of each step, or of each epoch, counts.
Bar = Literal["", "steps", "epochs"]


@dataclass(frozen=True)
class Value:
    start: int
    end: int
    scale: float = 1.0


@dataclass(frozen=True)
class Kind:
    """What the rows from alike lines share."""

    source: str = GENERAL
    split: str | None = None  # as the line says
    heading: bool = False  # measures nothing, but gives the epoch, step or split of what follows
    loss: Name | None = None  # the name under which the loss stood
    stepped: bool = False
    has_epoch: bool = False
    bar: Bar = ""
    doubtful: bool = False  # could be a setting
    summary: bool = False
    exact_accuracy: bool = False  # known to be a fraction by now
    never_negative: tuple[str, ...] = ()

    @property
    def series(self) -> tuple[object, ...]:
        """Equal for the lines that make up one loss curve."""
        loss = self.loss and (self.loss.column, max(self.loss.loss or 0, LossKind.PLAIN))
        return self.source, loss, self.stepped, self.has_epoch and not self.stepped, bool(self.bar), self.summary


@dataclass
class Report:
    kind: Kind
    values: dict[str, Value] = field(default_factory=dict)


def column_names(names: list[Name]) -> tuple[dict[int, str], Name | None]:
    """The column for each of one report's names, by index, and which is the loss. A repeated one is left out."""
    loss = the_loss(names)
    columns: dict[str, int] = {}
    for index, name in enumerate(names):
        columns.setdefault("loss" if name is loss and "loss" not in columns else name.column, index)
    if "_global_step" in columns:
        columns["step"] = columns.pop("_global_step")
        columns.pop("_total", None)
    return {index: column for column, index in columns.items()}, loss
