"""Checks that the learning rate stays large enough to train, follows its scheduler, and is equal on all replicas."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hpckit.checks.peers import Peers, data_parallel_peers, odd_ones_out
from hpckit.checks.training import observed
from hpckit.model.finding import Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.records.training_events import Scheduler
from hpckit.tables.run_data import RunData

ID = "lr-schedule"
_MIN_STEPS = 20
_NEGLIGIBLE = 0.99e-5  # of the highest rate so far; a floor of exactly 1e-5 of it is a usual choice
_NEGLIGIBLE_RATE = 1e-10
_MIN_SHARE, _MIN_SHARE_AT_START = 0.25, 0.5
_TOO_FAST = (
    "make the schedule as long as the run, in the unit in which it is stepped: a per-epoch schedule must not be "
    "stepped for each batch, and Accelerate steps a prepared one once for each process"
)


def check(data: RunData) -> list[Finding]:
    ranks = observed.training_ranks(data)
    if not ranks:
        return []
    rates = observed.by_step(data, "lr")
    if differing := next(filter(None, (differing_rates(data, peers) for peers in data_parallel_peers(data))), None):
        return [differing]
    if rates.empty:
        return [Finding(ID, "unknown", "the optimizer has no learning rate that can be read", fix="give it an `lr`")]
    if len(rates) < _MIN_STEPS:
        return [Finding(ID, "unknown", f"only {counted(len(rates), 'step')} so far", fix="train for longer")]
    if found := _never_stepped(data, rates) or _negligible(data, ranks, rates) or _overrun(data, rates):
        return [found]
    low, high = rates.min(), rates.max()
    if high <= _NEGLIGIBLE_RATE and data.state != "completed":
        message = f"the learning rate is {high:.3g} in all {counted(len(rates), 'step')} so far"
        return [Finding(ID, "unknown", message, fix="nothing is wrong if a warm-up begins with a wait")]
    return [Finding(ID, "pass", f"the learning rate is {low:.3g}" + (f" to {high:.3g}" if high > low else ""))]


def differing_rates(data: RunData, peers: Peers) -> Finding | None:
    """Find the first step in which replicas have different learning rates."""
    if observed.is_from_earlier_release(peers.ranks) or not (peers.certain or peers.share_gradients()):
        return None
    difference = data.first_difference(peers.ranks, "lr") or _first_difference_of_groups(peers.ranks)
    if not difference:
        return None
    step, rates = difference
    odd = odd_ones_out(list(zip(peers.ranks, rates, strict=True)), lambda pair: pair[1])
    rank, rate = odd[-1]
    other, usual = next(pair for pair in zip(peers.ranks, rates, strict=True) if pair[1] != rate)
    at_fault = rank_numbers([each for each, _ in odd])
    message = (
        f"replicas have different learning rates in step {step}: {rate:.4g} on {name_ranks(rank_numbers([rank]))}, "
        f"and {usual:.4g} on {name_ranks(rank_numbers([other]))}"
    )
    scheduler = rank.last(Scheduler) or other.last(Scheduler)
    fix = "give every rank the same learning rate, whatever its rank"
    if scheduler and "Plateau" in scheduler.name:
        fix = f"average the metric over the ranks before giving it to {scheduler.name}, and step that on every rank"
    elif scheduler and step > 1:
        fix = f"step {scheduler.name} on every rank, at the same steps"
    evidence = [rank.evidence(f"lr {rate:.6g} in step {step}"), other.evidence(f"lr {usual:.6g} in step {step}")]
    is_certain = peers.certain and not any(model.comm_hook or model.joins for model in rank.ddp_models)
    fix += "" if is_certain else observed.if_meant(ID)
    return Finding(ID, "fail" if is_certain else "warn", message, at_fault, evidence, fix, "differs")


def _first_difference_of_groups(ranks: list[Process]) -> tuple[int, list[float]] | None:
    """Compare the other parameter groups, whose rates are sampled with the weights."""
    by_rank = [{each.step: each.rates or [] for each in rank.events(ev.Weights, last_program=True)} for rank in ranks]
    for step in sorted(set.intersection(*map(set, by_rank))):
        for rates in zip(*(of_rank[step] for of_rank in by_rank), strict=False):
            if not np.allclose(rates, rates[0], rtol=1e-6, atol=0):
                return step + 1, list(rates)
    return None


def _never_stepped(data: RunData, rates: "pd.Series[float]") -> Finding | None:
    found = observed.with_event(data, Scheduler, lambda scheduler: not scheduler.stepped)
    if not found or rates.nunique() > 1:
        return None
    ranks, scheduler = found
    named = f"{scheduler.name}{observed.at_line(scheduler.line)}"
    message = f"{named} is never stepped {observed.on_ranks(ranks)}"
    message += f", so the learning rate stays at {rates.iloc[0]:.3g} for all {counted(len(rates), 'step')}"
    fix = f"call its step() after each optimizer.step(), or after each epoch{observed.if_meant(ID)}"
    finding = observed.alarm(ID, ranks, message, f"no call of {scheduler.name}.step()", fix, "never-stepped")
    has_ended = data.state == "completed"
    lasts_the_run = scheduler.length is not None and len(rates) / 2 <= scheduler.length <= 2 * len(rates)
    if scheduler.epoch_ended or rates.iloc[0] == 0 or (has_ended and (scheduler.epoch_ended is None or lasts_the_run)):
        return finding
    message = f"{named} has not been stepped, but no epoch has been seen to end"
    return replace(finding, status="unknown", message=message, ranks=[], fix="train for longer than an epoch")


def _negligible(data: RunData, ranks: list[Process], rates: "pd.Series[float]") -> Finding | None:
    highest = rates.cummax()
    is_idle = rates <= np.maximum(_NEGLIGIBLE * highest, _NEGLIGIBLE_RATE)
    has_begun = highest > _NEGLIGIBLE_RATE
    if (is_idle & has_begun).mean() >= _MIN_SHARE:
        is_idle &= has_begun
    elif is_idle.mean() < _MIN_SHARE_AT_START or data.state != "completed":  # a warm-up may begin with a wait
        return None
    if _trains_all_the_same(ranks[0], float(highest.iloc[-1])):
        return None
    idle = rates[is_idle]
    size = "zero" if not idle.any() else f"negligible (down to {idle.min():.2g})"
    message = f"the learning rate is {size} in {len(idle):,} of {counted(len(rates), 'step')}"
    message += f" {observed.on_ranks(ranks)}, from step {idle.index[0]} on"
    fix = "set a learning rate that is large enough to change the weights, and see that a warm-up ends"
    if has_begun[is_idle].any():
        scheduler = ranks[0].last(Scheduler)
        by = f" under {scheduler.name}{observed.at_line(scheduler.line)}" if scheduler else ""
        message, fix = f"{message}: it fell from {highest.iloc[-1]:.3g}{by}", _TOO_FAST
    seen = f"lr {idle.iloc[0]:.3g} in step {idle.index[0]}"
    return observed.alarm(ID, ranks, message, seen, fix + observed.if_meant(ID), "negligible")


def _trains_all_the_same(rank: Process, highest: float) -> bool:
    """Whether only the first parameter group idles, or the optimizer makes no use of `lr`."""
    events = rank.events(ev.Weights, last_program=True)
    if highest == 0 and len({event.optimizer.digest for event in events if event.optimizer}) > 1:
        return True
    limit = max(_NEGLIGIBLE * highest, _NEGLIGIBLE_RATE)
    of_idle_steps = [event.rates for event in events if event.rates and event.rates[0] <= limit]
    return bool(of_idle_steps) and max(of_idle_steps[-1]) > limit * 100


def _overrun(data: RunData, rates: "pd.Series[float]") -> Finding | None:
    found = observed.with_event(data, Scheduler, lambda scheduler: scheduler.overrun)
    if not found:
        return None
    ranks, scheduler = found
    # A cosine rises again after its end. A schedule that stays at its floor is sound.
    later = rates[rates.idxmax() :]
    if not later.diff().gt(0).any():
        return None
    lowest = later.index[int(np.argmax(later.diff().gt(0).to_numpy())) - 1]
    message = (
        f"{scheduler.name}{observed.at_line(scheduler.line)} is stepped past its length of {scheduler.length:,} "
        f"{observed.on_ranks(ranks)}: the learning rate has ended its decay by step {lowest}, and rises again"
    )
    seen = f"the scheduler had taken {scheduler.position} steps by step {scheduler.step}"
    return observed.alarm(ID, ranks, message, seen, _TOO_FAST + observed.if_meant(ID), "overrun")
