"""The probe's loss is the one that the program would print, however it scales and accumulates; or it is absent."""

import math

import pytest
from bare_runs import run_bare
from torch_server import forking
from training_scenarios import job

pytestmark = pytest.mark.torch

ONE_RANK = [
    *(f"losses.scaled scale=1024 {how}" for how in ("", "with=data clip=torch", "with=foreach clip=by_hand")),
    *(f"losses.scaled {how}" for how in ("scale=1000 clip=value", "scale=tensor", "scale=late", "clip=by_hand")),
    *(f"losses.scaled scale=dynamic {how}" for how in ("clip=torch", "clip=by_hand")),
    *(f"losses.scaled passes=4 {how}" for how in ("", "divides=gradients", "divides=loss short=1", "clip=by_hand")),
    "losses.scaled passes=3 divides=gradients with=data short=1 clip=torch",
    *(f"losses.scaled passes=4 scale=1024 {how}" for how in ("", "divides=loss", "divides=gradients clip=by_hand")),
    *(f"losses.unequal {how}" for how in ("share", "size", "sum", "count")),
    *("losses.own_means", "losses.own_means divided", "losses.overflows"),
    *(f"gradients.{case}" for case in ("adversarial", "sharpness_aware", "bad_batches_skipped", "gan")),
    *("gradients.cleared_between_micro_batches", "gradients.with_scaler unscaled twice"),
]
TWO_RANKS = [
    "losses.scaled passes=2 no_sync=1 scale=1024 divides=gradients",
    *("losses.scaled average=by_hand", "losses.scaled average=by_hand scale=1024", "losses.averaged_in_hooks"),
]


@pytest.fixture(scope="module")
def forking_local(local):
    with forking(local) as machine:
        yield machine


def own_and_recorded(outcome, name):
    metrics = outcome.run.metrics
    return outcome.printed(0)[0]["losses"], metrics.loc[metrics["rank"] == 0, name].tolist()


@pytest.mark.parametrize("case", ONE_RANK + TWO_RANKS)
def test_the_loss_is_the_programs_own(forking_local, case):
    own, recorded = own_and_recorded(run_bare(job(case, 1 + (case in TWO_RANKS)), forking_local), "loss")
    assert recorded == pytest.approx(own, rel=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", [case for case in ONE_RANK if "with_scaler" not in case])
def test_under_the_oldest_torch_it_is_the_same_or_absent(oldest_torch, case):
    outcome = run_bare(job(case), oldest_torch)
    own, recorded = own_and_recorded(outcome, "loss")
    pairs = [(each, loss) for each, loss in zip(own, recorded, strict=True) if not math.isnan(loss)]
    assert [loss for _, loss in pairs] == pytest.approx([each for each, _ in pairs], rel=1e-5)
    assert pairs or "hpckit.log" in outcome.finding("loss-curve")["fix"]


def test_a_scale_that_is_never_undone_gives_no_loss_and_a_reason(forking_local):
    outcome = run_bare(job("losses.scaled scale=256 never_unscaled=1 clip=torch"), forking_local)
    assert outcome.run.metrics["loss"].isna().all()
    assert '"reason":"scaled"' in "".join(path.read_text() for path in outcome.run.path.rglob("*.events.jsonl"))
    assert "hpckit.log" in outcome.finding("loss-curve")["fix"]


@pytest.mark.parametrize("how", ["clip", "measure"])
def test_the_gradient_norm_is_the_programs_own(forking_local, how):
    own, recorded = own_and_recorded(run_bare(job(f"gradients.gradient_norms {how}"), forking_local), "grad_norm")
    assert recorded == pytest.approx(own)
