"""Turns what was noted in a step into its row of metrics, once its snapshots have arrived."""

from __future__ import annotations

from typing import Any

from ...environment import world_size
from ...recorder import recorder
from .clipping import ClipWatch, gradient_norm
from .fingerprints import digest_batch, digest_rows
from .gradients import Update
from .losses import MIN_CERTAIN_SCALE, BackwardPass, LossRules
from .readings import Readings
from .samples import StepData
from .weights import WeightWatch


class RowWriter:
    def __init__(self, clipping: ClipWatch, weights: WeightWatch, fingerprinted_steps: int) -> None:
        self._clipping = clipping
        self._weights = weights
        self._fingerprinted_steps = fingerprinted_steps
        self.loss_rules = LossRules()

    def write(self, step: int, data: StepData, clocks: Any, training: Any, arrived: bool) -> None:
        """Write a step's row. `clocks` and `training` are plain tuples, which cost the least to make in each step."""
        timestamp, began, ended, waits, loading_s = clocks
        passes, update, in_pipeline, lr, stated = training
        row: dict[str, Any] = {"source": "probe", "step": step, "timestamp": timestamp}
        if data.samples is not None:
            row["samples"] = data.samples
        if data.tokens and arrived and all(each is not None for each in data.tokens):
            row["tokens"] = int(sum(map(float, data.tokens)))
        if began is not None:
            _add_times(row, began, ended, waits)
        if loading_s >= 1e-7:
            row["data_time_s"] = round(loading_s, 7)
        if arrived and passes and "loss" not in stated:
            loss = _mean_loss(passes) if in_pipeline else self._loss(step, passes, update)
            if loss is not None:
                row["loss"] = loss
                if passes[-1].clips and (norm := self._gradient_norm(step, passes[-1], update)) is not None:
                    row["grad_norm"] = norm
        if arrived and lr is not None:
            row["lr"] = float(lr)
        if arrived and stated:
            row.update(
                (name, each if type(each) is int else float(each)) for name, each in stated.items() if each is not None
            )
        recorder.metric(row)
        if arrived and step <= self._fingerprinted_steps and (data.from_loaders or data.into_model):
            recorder.event("batch", step=step, passes=sum(len(each.losses) for each in passes), **_fingerprints(data))

    def _loss(self, step: int, passes: list[BackwardPass], update: Update | None) -> float | None:
        flow = update.flow if update else None
        summing_ranks = world_size() if flow and not self._weights.has_wrapped_a_model else 1
        return self.loss_rules.loss(step, passes, flow, summing_ranks)

    def _gradient_norm(self, step: int, last: BackwardPass, update: Update | None) -> float | None:
        is_clipped_first = update and update.flow and not update.flow.changed_before_operation
        by_hand = self.loss_rules.divisor if is_clipped_first else 1.0
        if by_hand >= MIN_CERTAIN_SCALE:
            self._clipping.judge(step, last.clips[-1], by_hand)
        return gradient_norm(last.clips, by_hand)


def _mean_loss(passes: list[BackwardPass]) -> float | None:
    values = [value for each in passes if (value := each.value()) is not None]
    return sum(values) / len(values) if len(values) == len(passes) else None


def _fingerprints(data: StepData) -> dict[str, int | None]:
    return {
        "loader": digest_batch(data.from_loaders),
        "model": digest_batch(data.into_model),
        "loader_rows": digest_rows(data.from_loaders),
        "model_rows": digest_rows(data.into_model),
    }


def _add_times(row: dict[str, Any], began: tuple[float, Any], ended: tuple[float, Any], waits: Any) -> None:
    marked_s = Readings.seconds_between(began[1], ended[1])
    row["step_time_s"] = round(marked_s or ended[0] - began[0], 7)
    if marked_s and waits is not None:
        waited = [Readings.seconds_between(*wait) for wait in waits]
        if None not in waited:
            row["own_time_s"] = round(max(marked_s - sum(filter(None, waited)), 0), 7)
