"""A report: the metrics that one line of a log, or one row of a table, gives for one split."""

from dataclasses import dataclass, field
from typing import Literal

from hpckit.readers.metric_names import LossKind, MetricName, main_loss

GENERAL = "general"
# A log format or a plug-in cannot have one of these names, which the `source` column already uses.
BUILT_IN_SOURCES = ("api", "probe", GENERAL, "csv", "json", "tensorboard")
# A progress bar is redrawn many times. Only its last update of each step, or of each epoch, is kept.
Bar = Literal["", "steps", "epochs"]


@dataclass(frozen=True)
class Value:
    """The position of a number in a line, and the factor that converts it to its column's unit."""

    start: int
    end: int
    scale: float = 1.0


@dataclass(frozen=True)
class Kind:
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
    kind: Kind
    values: dict[str, Value] = field(default_factory=dict)  # by column


def assign_columns(names: list[MetricName]) -> tuple[dict[int, str], MetricName | None]:
    """Give each name of a report a column. Returns the columns by index in `names`, and the name of the loss.

    If two names map to one column, the first wins.
    """
    loss = main_loss(names)
    columns: dict[str, int] = {}
    for index, name in enumerate(names):
        columns.setdefault("loss" if name is loss and "loss" not in columns else name.column, index)
    if "_global_step" in columns:
        columns["step"] = columns.pop("_global_step")
        columns.pop("_total", None)
    return {index: column for column, index in columns.items()}, loss
