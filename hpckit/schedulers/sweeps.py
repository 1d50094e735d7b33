"""Until api/resumption.py calls `control`."""

from collections.abc import Callable, Sequence
from typing import cast

from hpckit.schedulers import Extras
from hpckit.schedulers.control import submit_runs
from hpckit.store.sweep_directory import Point, SweepDirectory


def submit_points(sweep: SweepDirectory, points: Sequence[Point], extras_for: Callable[[Point], Extras]) -> None:
    submit_runs(points, lambda run: extras_for(cast(Point, run)))
