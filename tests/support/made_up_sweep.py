"""Sweeps written by hand: really planned, with made-up records for each point."""

import json
from pathlib import Path

import numpy as np
from made_up import MadeUpRun, logged, probed

import hpckit
from hpckit.api.submission import draft
from hpckit.launch.preparation import prepared_run

COMMAND = "python train.py --lr {{ lr }} --seed {{ seed }}"
STEPS = np.arange(1, 61)


def training(seed, val_loss, shift=0.0):
    """The rows of a training whose noise depends on `seed`, and that is evaluated halfway and at the end."""
    losses = (1 + shift + 2 * np.exp(-STEPS / 12)) * np.random.default_rng(seed).normal(1, 0.01, len(STEPS))
    evaluations = [(30, 2 * val_loss), (60, val_loss)] if val_loss is not None else []
    return [*probed(map(float, losses)), *(logged(n, "val", loss=loss, _probe_step=n) for n, loss in evaluations)]


class MadeUpPoint(MadeUpRun):
    def __init__(self, path):
        self.path, self.size, self.attempt, self.processes = path, 1, 0, 0


def made_up_sweep(name, val_losses, failed=(), pending=(), **keys):
    """`val_losses` has a list for each rate, with a final value for the seeds 1, 2... or a mapping by seed."""
    by_seed = {lr: each if isinstance(each, dict) else dict(enumerate(each, 1)) for lr, each in val_losses.items()}
    points = [(lr, seed, value) for lr, values in by_seed.items() for seed, value in values.items()]
    sweep = [{"params.lr": str(lr), "params.seed": str(seed)} for lr, seed, _ in points]
    made = draft(None, [], "local", name, {"command": COMMAND, "ranks": 1, "sweep": sweep, **keys})
    with prepared_run(made.job, made.site, made.plan, None):
        made.sweep.write(Path(name).absolute())
    for number, (point, (_, seed, value)) in enumerate(zip(hpckit.load(name).points, points, strict=True)):
        code = int(number in failed)
        if number not in pending:
            MadeUpPoint(point.path).all_ranks(training(seed, value), exit_code=code).end(code)
    return hpckit.load(name)


def ran_code(run, checksum):
    """Note, as the probe does, that a run imported train.py with this checksum."""
    (host,) = Path(run).glob("attempts/0/host*")
    note = {"path": str(Path("train.py").absolute()), "sha256": checksum}
    (host / "rank0-1-1.7.code.txt").write_text(json.dumps(note) + "\n")
