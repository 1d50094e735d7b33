"""`compare`, on curves that are made up and on real runs."""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, exhaustive
from made_up import MadeUpRun, probed

import hpckit
from hpckit.comparison.band import student_t_99

pytestmark = pytest.mark.slow
STEPS = np.arange(1, 401)


def losses(seed=0, speed=1.0, noise=0.05, steps=STEPS):
    jitter = np.random.default_rng(seed).normal(1, noise, len(steps))
    return (0.3 + 2 * np.exp(-steps * speed / 80)) * jitter


def log(name, values, steps=STEPS, line="step {step} loss {loss:.4f}"):
    Path(name).write_text("".join(line.format(step=s, loss=v) + "\n" for s, v in zip(steps, values, strict=False)))
    return name


def compared(a, b, **how):
    return hpckit.compare(log("a.out", a), log("b.out", b), **how)


def run(name, values, ranks=2, samples=8, lr=0.1, events=(), **keys):
    rows = [{**row, "lr": lr} for row in probed(map(float, values), samples=samples)]
    return MadeUpRun(name, ranks, **keys).all_ranks(rows, events=events).end()


def messages(comparison):
    return {finding.id: finding.message for finding in comparison.findings}


def test_a_log_saved_again_is_identical():
    Path("b.out").write_bytes(Path(log("a.out", losses())).read_text().replace("\n", "\r\n").encode("utf-16"))
    comparison = hpckit.compare("a.out", "b.out")
    assert (comparison.curves, comparison.first_difference, comparison.verdict) == ("identical", None, "pass")


@pytest.mark.parametrize("noise", [0.002, 0.05, 0.3])
@pytest.mark.parametrize("count", [12, 60, 400])
def test_noise_alone_is_never_different(noise, count):
    steps = np.linspace(1, 400, count).round().astype(int)
    names = [log(f"{seed}.out", losses(seed, noise=noise, steps=steps), steps) for seed in range(7)]
    assert {hpckit.compare(a, b).curves for a, b in itertools.pairwise(names)} == {"equivalent"}


@pytest.mark.parametrize("speed", [0, 0.1, 0.25, 5, 10])
def test_faster_or_slower_learning_is_different_either_way_round(speed):
    a, b = losses(0), losses(1, speed)
    there, back = compared(a, b), compared(b, a)
    assert there.curves == back.curves == "different"
    assert there.first_difference < 30
    assert not there.table["b"].between(there.table["low"], there.table["high"]).all()


@pytest.mark.parametrize("seed", [0, 1], ids=["same batches", "other batches"])
@pytest.mark.parametrize("step", [50, 200, 340])
def test_the_step_at_which_the_curves_separate(seed, step):
    comparison = compared(losses(0), losses(seed) + 0.8 * (step <= STEPS))
    assert comparison.curves == "different"
    assert abs(comparison.first_difference - step) <= 2 * seed


def test_a_lone_spike_or_overflow_is_no_difference():
    spiked = losses(1)
    spiked[[100, 250]] = 40, np.nan
    assert compared(losses(0), spiked).curves == "equivalent"


def test_a_loss_that_stays_nan_is_different():
    comparison = compared(losses(0), np.where(STEPS < 123, losses(1), np.nan))
    assert (comparison.curves, comparison.first_difference) == ("different", 123)
    assert compared(np.full(400, np.nan), np.full(400, np.nan)).curves == "unknown"


def test_negative_losses_and_those_that_vanish():
    assert compared(losses(0) - 5, losses(1) - 5).curves == "equivalent"
    assert compared(losses(0) - 5, losses(1, 0.1) - 5).curves == "different"
    assert compared(np.exp(-STEPS / 9), np.exp(-STEPS / 10)).curves == "equivalent"


def test_a_loss_that_is_summed_is_told_from_one_that_is_averaged():
    assert "4 times A's throughout" in messages(compared(losses(), 4 * losses()))["loss-curve"]


@pytest.mark.parametrize(("count", "expected"), [(0, "unknown"), (4, "unknown"), (20, "unknown"), (150, "warn")])
def test_too_little_overlap_is_unknown(count, expected):
    comparison = compared(losses(0), losses(1)[:count])
    assert comparison.verdict == expected
    assert (comparison.curves == "unknown") == (expected == "unknown")


def test_curves_that_do_not_meet_are_unknown():
    assert hpckit.compare(log("a.out", losses()), log("b.out", losses(), STEPS + 1000)).curves == "unknown"


def test_repeats_set_the_tolerance():
    slightly_off = losses(1, noise=0.01) * 1.05
    repeats = [log(f"{seed}.out", losses(seed, noise=0.01)) for seed in (2, 3, 4)]
    assert compared(losses(0, noise=0.01), slightly_off).curves == "equivalent"
    assert compared(losses(0, noise=0.01), slightly_off, repeats=repeats).curves == "different"
    assert compared(losses(0, noise=0.01), losses(5, noise=0.01), repeats=repeats).curves == "equivalent"
    erratic = [log(f"{speed}.out", losses(2, speed)) for speed in (0.25, 0.4, 2)]
    assert compared(losses(0), losses(1, 0.3)).curves == "different"
    assert compared(losses(0), losses(1, 0.3), repeats=erratic).curves == "equivalent"
    with pytest.warns(UserWarning, match="ignoring 1 of the repeats"):
        assert compared(losses(0), losses(1), repeats=["a.out"]).curves == "equivalent"


@pytest.mark.parametrize(("degrees", "expected"), [(1, 63.657), (3, 5.841), (10, 3.169), (15, 2.947), (60, 2.660)])
def test_students_t_matches_the_published_table(degrees, expected):
    assert student_t_99(degrees) == pytest.approx(expected, abs=0.01)


def test_an_equivalent_run_says_where_it_first_differs():
    comparison = compared(losses(0), np.where(STEPS < 18, losses(0), losses(1)))
    assert messages(comparison)["loss-curve"].startswith("equivalent: B first differs at step 18, and stays within")


def test_logs_are_aligned_on_samples_steps_or_epochs():
    def by_epochs(name, per_epoch, seed):
        values = losses(seed, steps=np.arange(1, 10 * per_epoch + 1) * 40 / per_epoch)
        lines = (
            f"Epoch [{i // per_epoch + 1}/10] Step [{i % per_epoch + 1}/{per_epoch}] Loss: {v:.4f}\n"
            for i, v in enumerate(values)
        )
        Path(name).write_text("".join(lines))
        return name

    def by_samples(name, batch, seed):
        steps = np.arange(1, 6400 // batch + 1)
        rows = zip(steps, steps * batch, losses(seed, steps=steps * batch / 16), strict=True)
        Path(name).write_text("step,samples,loss\n" + "".join("{},{},{}\n".format(*row) for row in rows))
        return name

    means = log("means.out", losses(1).reshape(10, 40).mean(axis=1), range(10), "epoch {step}: train loss {loss:.3f}")
    for a, b, axis in (
        (log("a.out", losses(0)), log("b.out", losses(1)[19::20], STEPS[19::20]), "step"),
        (by_epochs("40.out", 40, 0), by_epochs("8.out", 8, 1), "epoch"),
        ("40.out", means, "epoch"),
        (by_samples("16.csv", 16, 0), by_samples("128.csv", 128, 1), "samples"),
    ):
        comparison = hpckit.compare(a, b)
        assert (comparison.axis, comparison.curves) == (axis, "equivalent")
    assert "counts in steps and the other in epochs" in messages(hpckit.compare("a.out", means))["loss-curve"]


def test_a_run_is_identical_to_what_it_printed_with_fewer_digits():
    assert hpckit.compare(run("a", losses()), log("b.out", losses(), STEPS - 1)).curves == "identical"


def test_a_batch_that_grew_with_the_ranks_is_the_first_cause():
    comparison = hpckit.compare(run("a", losses(0)), run("b", losses(1)[:100], ranks=8))
    assert (comparison.axis, comparison.curves) == ("samples", "different")
    assert [finding.id for finding in comparison.findings] == ["loss-curve", "global-batch", "world-size", "throughput"]
    assert "16 samples a step in A, 64 in B: the batch of each rank was kept" in messages(comparison)["global-batch"]


@pytest.mark.parametrize(
    ("pace_in_a", "pace_in_b", "frozen"),
    [
        ([1, 1, 1, 1], [0, 0, 1, 1], True),
        ([0, 0, 1, 1], [1, 1, 1, 1], True),
        ([0, 0, 1, 1], [0, 0, 2, 2], False),
        ([1e-7, 1e-7, 1, 1], [0, 0, 1, 1], False),
        ([1, 1, 1, 1], [0, 1, 1, 1], False),
    ],
    ids=["frozen in B", "frozen in A", "frozen in both", "moves by rounding alone", "one tensor only"],
)
def test_a_part_that_learns_in_only_one_run_makes_it_different(pace_in_a, pace_in_b, frozen):
    def weights(paces):
        sample = {"shapes": 1, "complete": True, "sharded": False}
        return [
            {
                "event": "weights",
                "step": n,
                "optimizer": {**sample, "digest": n, "sketch": [n * each for each in paces]},
            }
            for n in (0, 1, 32)
        ]

    a, b = run("a", losses(0), 1, events=weights(pace_in_a)), run("b", losses(1), 1, events=weights(pace_in_b))
    comparison = hpckit.compare(a, b)
    assert comparison.curves == ("different" if frozen else "equivalent")
    assert ("frozen-part" in messages(comparison)) == frozen


def test_the_large_batch_rule_explains_a_higher_learning_rate():
    larger = run("b", losses(1, steps=STEPS[3::4]), ranks=8, lr=0.4)
    comparison = hpckit.compare(run("a", losses(0)), larger)
    assert (comparison.curves, comparison.verdict) == ("equivalent", "warn")
    assert messages(comparison)["learning-rate"] == "0.1 in A, 0.4 in B: scaled with the global batch"


def test_a_point_of_a_sweep_has_the_parameters_of_the_same_run_alone():
    command = """echo {{ a }} '{{ a }}' "{{ a }}" {{ run_dir }}/{{ a }}"""
    job = {"command": command, "env": {"OUT": "{{ run_dir }}/x"}, "site": "local"}
    points = hpckit.submit(sweep={"params.a": ["1", "x y"]}, **job).wait().points
    alone = [hpckit.submit(params={"a": a}, **job).wait() for a in ("1", "x y")]
    for point, same in zip(points, alone, strict=True):
        assert messages(hpckit.compare(point, same)).keys() & {"parameters", "variables"} == set()
    assert messages(hpckit.compare(points[0], alone[1]))["parameters"] == "a is 1 in A, x y in B"


def test_a_run_of_an_earlier_release_has_the_parameters_of_the_same_job_today():
    job = {"command": 'echo {{ a }} "{{ a }}" {{ run_dir }}/x', "params": {"a": "x y"}, "env": {"NOTE": "{{ a }}"}}
    earlier, today = run("earlier", losses(), **job), run("today", losses(), **job)
    plan_file, value = earlier.path / "plan.json", '"${HPCKIT_VALUE_a}"'
    quoted = {"command": f"echo {value} {value} {earlier.path}/x", "env": {"NOTE": value}}
    plan = json.loads(plan_file.read_text()) | quoted | {"shell_values": {"HPCKIT_VALUE_a": "x y"}}
    plan_file.write_text(json.dumps(plan))
    assert list(messages(hpckit.compare("earlier", today))) == ["loss-curve", "throughput"]


def test_versions_variables_parameters_and_code_are_named_and_no_secret_is():
    def events(torch, threads, momentum, checksum):
        variables = {"OMP_NUM_THREADS": threads, "MASTER_PORT": threads}
        recipe = {"optimizer": "SGD", "settings": {"momentum": momentum}, "code": {"train.py": checksum, "data.py": 1}}
        environment = {"event": "environment", "python": "3.11", "modules": [f"cuda/{threads}"], "variables": variables}
        return [{"event": "versions", "torch": torch}, environment, {"event": "recipe", **recipe}]

    a = run("a", losses(0), events=events("2.1", "1", 0.9, 5), params={"depth": 20}, env={"TOKEN": "hush-1"})
    b = run("b", losses(1, 0.1), events=events("2.9", "4", 0, 6), params={"depth": 32}, env={"TOKEN": "hush-2"})
    assert list(messages(hpckit.compare(a, b)).items())[1:-1] == [
        ("optimizer", "momentum is 0.9 in A, 0 in B"),
        ("versions", "torch is 2.1 in A, 2.9 in B; module cuda is cuda/1 in A, cuda/4 in B"),
        ("variables", "OMP_NUM_THREADS is 1 in A, 4 in B; `env` differs in TOKEN"),
        ("parameters", "depth is 20 in A, 32 in B"),
        ("code", "train.py changed"),
    ]


def test_the_command_gives_json_and_an_exit_status(cli):
    run("a", losses(0)), run("b", losses(1), ranks=4, samples=4), run("c", losses(1, 0.1))
    report = json.loads(cli("compare", "a", "b", "--json").stdout)
    assert (report["verdict"], report["curves"], report["first_difference"]) == ("pass", "equivalent", 1)
    rates = report["throughput"]["b"]
    assert (rates["global_samples_per_s"], rates["samples_per_s"]) == pytest.approx((160, 40))
    assert hpckit.compare("a", "b").throughput.fillna(0).to_numpy().tolist()[1::2] == [[1, 80, 40], [3, 0, 40]]
    assert [cli("compare", "a", other).exit_code for other in ("b", "c", "nowhere")] == [0, 1, 2]
    assert cli("compare", "a", log("short.out", [1, 2]), "--strict").exit_code == 1


def test_a_slower_run_warns_only_on_the_same_site_and_layout():
    def slow(name, ranks):
        return MadeUpRun(name, ranks).all_ranks(probed(map(float, losses()), 0.3, 16 // ranks)).end()

    a = run("a", losses())
    assert [hpckit.compare(a, slow(f"b{ranks}", ranks)).findings[-1].status for ranks in (2, 4)] == ["warn", "pass"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    directory, made = tmp_path_factory.mktemp("trained"), {}

    def train(options="", nodes=1, ranks_per_node=2):
        args = [sys.executable, ROOT / "benchmarks" / "recipes.py", "convolutional", "--steps", 60, *options.split()]
        sizes = {"nodes": nodes, "ranks_per_node": ranks_per_node, "cpus_per_rank": 1}
        key = (options, nodes, ranks_per_node)
        if key not in made:
            made[key] = hpckit.submit(args=args, site="local", run_dir=directory / str(len(made)), **sizes).wait()
        return made[key]

    return train


@pytest.mark.torch
@pytest.mark.parametrize(
    ("how", "curves", "causes"),
    [
        ({"ranks_per_node": 1}, "equivalent", ["world-size", "batch-norm"]),
        ({"options": "--rate-factor 0.1"}, "different", ["learning-rate", "parameters"]),
        exhaustive(
            {"options": "--seed 1", "ranks_per_node": 1}, "equivalent", ["initial-weights", "data-order", "world-size"]
        ),
        exhaustive({"options": "--fault frozen-stage", "ranks_per_node": 1}, "different", []),
        exhaustive({"options": "--fault same-data"}, "different", ["sharding", "data-order"]),
    ],
    ids=["one rank", "lower learning rate", "another seed", "frozen stage", "same data"],
)
def test_real_runs(trained, how, curves, causes):
    comparison = hpckit.compare(trained(), trained(**how))
    assert comparison.curves == curves
    assert list(messages(comparison))[1 : 1 + len(causes)] == causes
    if "sharding" in causes:
        assert "points to the sampler" in messages(comparison)["data-order"]
    if "learning-rate" in causes:
        assert comparison.first_difference == 2
