"""The checks of the training loop on records that no job here can make: real GPUs, old releases, chosen curves."""

import numpy as np
import pytest
from harness import checked
from made_up import MadeUpRun, probed
from recordings import open_recording

from hpckit.checks.training.spikes import lasting_spike

NEW_CHECKS = ("untrained-parameters", "gradient-handling", "eval-mode", "loss-scale", "loss-shape", "device")
FALLING = [2 * 0.97**step for step in range(100)]


def gpu_job(*ranks, gpus=1):
    """Each rank is a dictionary of what the probe says about its devices."""
    run = MadeUpRun(ranks=len(ranks), site="perlmutter", account="m1", gpus_per_rank=gpus)
    for rank, facts in enumerate(ranks):
        versions = {"event": "versions", "torch": "2.6.0", "cuda": "12.4", "driver": "550.1"}
        versions |= {name: facts[name] for name in ("cuda", "driver") if name in facts}
        placement = {"event": "placement", "devices": "0,1,2,3", "trains_on": "cpu", **facts}
        run.rank(rank, probed(FALLING), events=[versions, placement], devices="0,1,2,3")
    return [finding for finding in run.end().check().findings if finding.id == "device"]


ON_GPU = {"trains_on": "cuda"}


@pytest.mark.parametrize(
    ("ranks", "at_fault", "reason"),
    [
        ([{"cuda_available": True}] * 2, [0, 1], "not-moved"),
        ([{"cuda_available": False, "cuda": None}] * 2, [0, 1], "cpu-build"),
        ([{"cuda_available": False, "devices": None}] * 2, [0, 1], "hidden"),
        ([ON_GPU, {"cuda_available": False}], [1], "no-cuda"),
        ([{"cuda_available": False, "driver": None, "has_gpus": True}], [0], "no-cuda"),
    ],
)
def test_a_gpu_job_that_trains_on_cpus(ranks, at_fault, reason):
    (found,) = gpu_job(*ranks)
    assert (found.status, found.ranks, found.reason) == ("warn", at_fault, reason)
    assert "skip_checks" in found.fix


@pytest.mark.parametrize(
    ("ranks", "gpus", "statuses"),
    [
        pytest.param([{**ON_GPU, "gpu": None}] * 2, 1, ["pass"], id="offloaded optimizer"),
        pytest.param([ON_GPU, {"cuda_available": True}], 1, ["pass"], id="actor on a CPU"),
        pytest.param([{"cuda_available": False, "driver": None}] * 2, 1, [], id="devices with nothing behind them"),
        pytest.param([{"cuda_available": True}] * 2, 0, [], id="no GPU asked for"),
        pytest.param([{"trains_on": None}] * 2, 1, [], id="earlier release"),
    ],
)
def test_jobs_that_resemble_it(ranks, gpus, statuses):
    assert [finding.status for finding in gpu_job(*ranks, gpus=gpus)] == statuses


def test_an_earlier_release_neither_passes_nor_fails_what_it_did_not_observe():
    outcome = checked(open_recording("scaler"))
    assert outcome.report["verdict"] == "pass"
    assert {outcome.statuses.get(check) for check in NEW_CHECKS} == {"unknown", None}


def test_an_earlier_release_keeps_its_finding_about_unequal_rates():
    alarms = checked(open_recording("another_rate")).alarms
    assert [(alarm["id"], alarm["status"], alarm["ranks"]) for alarm in alarms] == [("replicas", "fail", [1])]


@pytest.mark.parametrize(
    ("rates", "status"),
    [
        pytest.param([max(0.1 * 0.3**step, 3e-45) for step in range(100)], "warn", id="collapse"),
        pytest.param([1e-12] * 100, "warn", id="always tiny"),
        pytest.param([0.1] * 50 + [1e-6] * 50, "pass", id="floor"),
        pytest.param([0.1] * 90 + [0.0] * 10, "pass", id="ends at zero"),
        pytest.param([1e-8 * 1.2**step for step in range(100)], "pass", id="range test"),
    ],
)
def test_a_negligible_rate(rates, status):
    rows = [{**row, "lr": rate} for row, rate in zip(probed(FALLING), rates, strict=True)]
    assert checked(MadeUpRun(ranks=1).all_ranks(rows).end()).statuses["lr-schedule"] == status


def noisy(losses, seed, noise=0.1):
    return np.asarray(losses) * np.exp(np.random.default_rng(seed).normal(0, noise, len(losses)))


SOUND = 0.2 + 2 * 0.99 ** np.arange(1000)


@pytest.mark.parametrize("after", [np.full(400, 2.3), 0.8 + 4 * 0.95 ** np.arange(400)], ids=["stays", "in part"])
def test_a_spike_that_lasts_is_found_at_its_step(after):
    assert {lasting_spike(noisy([*SOUND[:600], *after], seed)).index for seed in range(10)} <= {599, 600}


@pytest.mark.parametrize(
    "losses",
    [
        pytest.param(SOUND, id="no spike"),
        pytest.param([*SOUND[:600], *(0.2 + 4 * 0.95 ** np.arange(400))], id="recovers"),
        pytest.param([*SOUND[:997], 5, 4, 3], id="too late to tell"),
        pytest.param(SOUND + 0.5 * (np.arange(1000) % 250 > 125) * (np.arange(1000) < 900), id="sorted data"),
    ],
)
@pytest.mark.parametrize("noise", [0.1, 0.7])
def test_curves_that_resemble_it(losses, noise):
    assert not any(lasting_spike(noisy(losses, seed, noise)) for seed in range(10))


def test_checks_that_saw_no_update_point_at_the_scaler():
    findings = open_recording("gradients_with_scaler_unscaled_always").check().findings
    fixes = {finding.id: finding.fix for finding in findings if finding.status == "unknown"}
    assert all("`loss-scale`" in fixes[check] for check in ("frozen-weights", "untrained-parameters")), fixes
