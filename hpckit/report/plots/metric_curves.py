"""The curve of a metric that the user names, for one run or several."""

from collections.abc import Sequence

import numpy as np

from hpckit.model.errors import HpckitError, suggest, warn
from hpckit.report.downsampling import extremes, running_mean
from hpckit.report.isolation import for_each_run
from hpckit.report.plots.many_runs import Curve
from hpckit.report.summary import RunSource, RunSummary
from hpckit.tables.curve import non_finite_tail
from hpckit.tables.run_data import RunData
from hpckit.tables.series import metric_series


def read_curves(
    sources: Sequence[RunSource], runs: Sequence[RunSummary], metric: str
) -> list[tuple[RunSummary, Curve]]:
    """Return the curve of `metric` for each run that has one."""
    results = for_each_run(sources, lambda source: _curve_of(source.read(False), metric), "it is left out")
    drawn = [(run, curve) for run, curve in zip(runs, results, strict=True) if isinstance(curve, Curve)]
    lacking = [run.name for run, curve in zip(runs, results, strict=True) if curve is None]
    if drawn and lacking:
        warn(f"the plot leaves out {len(lacking):,} of the runs, such as {lacking[0]}, which have no '{metric}'.")
    if len(units := sorted({curve.unit for _, curve in drawn})) > 1:
        raise HpckitError(f"these runs report '{metric}' by {' and by '.join(units)}. Plot each kind on its own.")
    return drawn


def no_curve_error(runs: Sequence[RunSummary], metric: str) -> HpckitError:
    known = {name for run in runs for name in run.final}
    if metric in known:
        return HpckitError(f"'{metric}' has no curve by training step. Draw it from the `metrics` table.")
    return HpckitError(f"there is no metric '{metric}' to plot. {suggest(metric, known)}")


def _curve_of(data: RunData, metric: str) -> Curve | None:
    if metric == "global_samples_per_s":  # the job's, from whichever source gives it
        values, unit = data.curve.set_index("step")[metric].dropna(), data.step_unit
    elif series := metric_series(data, metric):
        values, unit = series.values, series.own_unit or data.step_unit
    else:
        return None
    if values.empty:
        return None
    x, y = values.index.to_numpy(float), np.asarray(values, np.float64)
    finite, tail = np.isfinite(y), non_finite_tail(y)
    points = x[finite], y[finite]
    return Curve(extremes(*points), running_mean(*points), unit, float(x[-tail]) if tail else None)
