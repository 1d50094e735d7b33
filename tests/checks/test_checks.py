"""Each check against runs whose truth is known."""

import math
import shutil

import numpy as np
import pytest
from made_up import START, MadeUpRun, finding, logged, probed

FALLING = (2 * np.exp(-np.linspace(0, 3, 100))).tolist()
LOST_PEER = (
    'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    loss.backward()\n'
    "RuntimeError: [/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4\n"
)


def traceback(error):
    return f'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    go()\n{error}\n'


def noisy(values, sigma=0.2):
    return np.array(values) * np.random.default_rng(0).lognormal(0, sigma, len(values))


@pytest.mark.parametrize(
    ("groups", "status", "ranks"),
    [
        ([(0, 2), (1, 2)], "pass", []),
        ([(1, 2), (0, 2)], "pass", []),
        ([None, None], "fail", [0, 1]),
        ([(0, 1), (0, 1)], "fail", [0, 1]),
        ([(0, 4), (1, 4)], "fail", [0, 1]),
        ([(0, 2), (0, 2)], "fail", [0, 1]),
        ([(0, 2)], "unknown", []),
    ],
)
def test_world_size(groups, status, ranks):
    run = MadeUpRun()
    for rank, group in enumerate(groups):
        run.rank(rank, probed(FALLING), group)
    found = finding(run.end(), "world-size")
    assert (found.status, found.ranks) == (status, ranks)


def test_world_size_when_two_processes_claim_one_rank():
    found = finding(MadeUpRun().rank(0, group=None).rank(0, group=None).end(), "world-size")
    assert (found.status, found.ranks) == ("fail", [0])


def test_the_workers_of_one_rank_are_not_several_ranks():
    run = MadeUpRun(ranks=1).rank(0, probed(FALLING), None)
    for file in list(run.path.rglob("*.7.*.jsonl")):
        shutil.copy(file, file.with_name(file.name.replace(".7.", ".8.")))
    assert run.end().check().verdict == "pass"


def test_one_rank_needs_no_process_group():
    assert finding(MadeUpRun(ranks=1).rank(0, probed(FALLING), None).end(), "world-size").status == "pass"


@pytest.mark.parametrize(
    ("seconds", "status"),
    [
        ([0.1] * 49, "unknown"),
        ([0.1] * 50, "pass"),
        (noisy([0.1] * 1000, 1.5), "pass"),
        ([20] + [1] * 30 + [0.1] * 300, "pass"),
        (([0.1] * 19 + [8]) * 20, "pass"),
        ([0.02] * 200 + [0.1] * 40 + [0.02] * 200, "pass"),
        ([0.02] * 200 + [0.1] * 40, "pass"),
        ([0.01] * 10 + [0.5] * 300, "pass"),
        ([0.02] * 100 + [0.1] * 100, "warn"),
        ([0.005] * 2000 + [1] * 40, "warn"),
        ([0.02] * 100 + [4] * 9, "warn"),
        ([1] * 300 + [2] * 200 + [1] * 300, "warn"),
        ([0.5] * 100 + [0.5, 0.5, 0.5, 5] * 25, "warn"),
    ],
)
def test_throughput(seconds, status):
    rows = [{**row, "step_time_s": time} for row, time in zip(probed([1] * len(seconds)), noisy(seconds), strict=True)]
    assert finding(MadeUpRun().all_ranks(rows).end(), "throughput").status == status


def test_throughput_gives_the_steady_rate_and_the_step_of_a_drop():
    rows = probed([1] * 200)
    rows[0]["step_time_s"] = rows[77]["step_time_s"] = 30
    assert "steady at 160 samples/s" in finding(MadeUpRun("a").all_ranks(rows).end(), "throughput").message
    dropping = probed([1] * 100) + probed([1] * 200, seconds=0.4)[100:]
    message = finding(MadeUpRun("b").all_ranks(dropping).end(), "throughput").message
    assert "from 160 samples/s to 40 samples/s, at about step 101" in message


@pytest.mark.parametrize(("reinforcement", "status"), [(False, "warn"), (True, "unknown")])
def test_steps_that_grow_with_their_episodes_are_no_slowdown(reinforcement, status):
    rows = probed([1] * 100, samples=None) + probed([1] * 200, seconds=0.4, samples=None)[100:]
    run = MadeUpRun(ranks=1).rank(0, rows, events=[{"event": "training", "reinforcement": reinforcement}]).end()
    assert finding(run, "throughput").status == status


def test_throughput_from_what_a_program_logs():
    run = MadeUpRun().rank(0, [logged(step, samples_per_s=50) for step in range(1, 51)]).rank(1).end()
    assert finding(run, "throughput").message == "steady at 100 samples/s over 50 steps"


@pytest.mark.parametrize(
    ("losses", "status"),
    [
        (FALLING, "pass"),
        (FALLING[::12], "pass"),
        (noisy(FALLING, 0.6), "pass"),
        (np.array(FALLING) - 5, "pass"),
        (noisy([3, 1, 0.3] + [0.1] * 2000), "pass"),
        ([*FALLING[:50], math.inf, math.nan, *FALLING[50:]], "pass"),
        (FALLING[:3], "unknown"),
        (noisy([2.3] * 12), "unknown"),
        ([2.3] * 60, "warn"),
        (noisy([2.3] * 300), "warn"),
        (FALLING[::-1], "warn"),
        (FALLING + [5] * 30, "warn"),
        ([*FALLING, math.nan], "warn"),
        (FALLING[:20] + [math.nan] * 70 + FALLING[90:], "warn"),
        (FALLING + [math.nan] * 5, "fail"),
        ([math.inf] * 2, "fail"),
    ],
)
def test_loss_curve(losses, status):
    run = MadeUpRun().all_ranks(probed(losses)).end()
    (found,) = (each for each in run.check().findings if each.id in ("loss-curve", "nan-loss"))
    assert found.status == status
    assert found.id == ("loss-curve" if status == "pass" or np.isfinite(losses).all() else "nan-loss")


def test_the_probe_sees_the_nans_between_two_logged_losses():
    own = [logged(step, loss=loss) for step, loss in ((20, 3), (40, 2), (60, 1), (80, math.nan))]
    found = finding(MadeUpRun().all_ranks(probed(FALLING[:72] + [math.nan] * 27) + own).end(), "nan-loss")
    assert found.status == "fail"
    assert found.message.startswith("loss is NaN from step 73 on")


def test_the_rank_whose_loss_went_first_is_named():
    run = MadeUpRun().rank(0, probed(FALLING[:61] + [math.nan] * 39)).rank(1, probed(FALLING[:60] + [math.nan] * 40))
    found = finding(run.end(), "nan-loss")
    assert found.ranks == [1]
    assert "step 61" in found.message


@pytest.mark.parametrize(
    ("name", "bounds", "status"),
    [
        ("loss", {"max": 0.12}, "pass"),
        ("train.loss", {"max": 0.11}, "fail"),  # the last value is lower, but not the mean of the last tenth
        ("val.accuracy", {"min": 0.92}, "pass"),
        ("val.accuracy", {"min": "93%"}, "fail"),  # an earlier value was higher
        ("val.loss", {"max": 100}, "fail"),  # it ended as NaN
        ("global_samples_per_s", {"value": 150, "within": "10%"}, "pass"),
        ("global_samples_per_s", {"value": 150, "within": 5}, "fail"),
        ("test.accuracy", {"min": 0}, "fail"),
    ],
)
def test_expectation(name, bounds, status):
    run = MadeUpRun(expect={name: bounds})
    for rank, accuracy in enumerate((90, 94)):
        run.rank(
            rank,
            [
                *probed(FALLING),
                logged(50, "val", accuracy=99, loss=1),
                logged(100, "val", accuracy=accuracy, loss=math.nan),
            ],
        )
    assert finding(run.end(), "expectation").status == status


def test_a_job_that_failed_has_met_no_expectation():
    run = MadeUpRun(expect={"loss": {"max": 9}}).all_ranks(probed(FALLING), exit_code=1).end(1)
    assert finding(run, "expectation").status == "unknown"


@pytest.mark.parametrize(
    ("log", "exit_code", "cause", "words"),
    [
        (traceback("KeyError: 'x'"), 1, "python-exception", "raised KeyError: 'x'"),
        (
            " 40%|##\r\x1b[31m[rank1]: " + traceback("pkg.Stop").replace("\n", "\n[rank1]: "),
            1,
            "python-exception",
            "pkg.Stop",
        ),
        (traceback("ConnectionResetError: [Errno 104] Connection reset by peer"), 1, "python-exception", "Errno 104"),
        (
            traceback("KeyError: 1") + "Exception ignored in: <f>\n" + traceback("OSError: 2"),
            1,
            "python-exception",
            "KeyError",
        ),
        (
            traceback("KeyError: 1") + "\nDuring handling of the above exception, another\n\n" + LOST_PEER,
            1,
            "python-exception",
            "KeyError",
        ),
        (traceback("torch.OutOfMemoryError: CUDA out of memory. Tried to"), 1, "gpu-oom", "GPU memory"),
        (traceback("OSError: retrying") + "step\n" * 50, 3, "rank-failed", "exited with code 3"),
        (traceback("OSError: retrying") + "quota reached\n", 7, "rank-failed", "exited with code 7"),
        (traceback("OSError: retrying"), 137, "rank-failed", "SIGKILL"),
    ],
)
def test_the_cause_comes_first_though_its_victim_ended_earlier(log, exit_code, cause, words):
    run = (
        MadeUpRun(ranks=3).rank(0, exit_code=1, ended=50, log=LOST_PEER).rank(1, exit_code=exit_code, ended=51, log=log)
    )
    run.rank(2, exit_code=1, terminated=True, log=traceback("RuntimeError: got SIGTERM"))
    first, *others = run.end(1).check().findings
    assert (first.id, first.status, first.ranks) == (cause, "fail", [1])
    assert words in first.message
    assert "fail" not in [other.status for other in others]


def test_ranks_that_fail_alike_share_a_finding_and_a_later_error_is_no_cause():
    run = MadeUpRun(ranks=4)
    for rank in range(3):
        run.rank(rank, exit_code=1, log=traceback(f"FileNotFoundError: shard{rank}"))
    run.rank(3, exit_code=1, ended=102, log=traceback("RuntimeError: a library that we do not know gave up"))
    assert [found.ranks for found in run.end(1).check().findings if found.status == "fail"] == [[0, 1, 2]]


def test_nobody_is_blamed_when_all_only_lost_a_peer():
    first = MadeUpRun().all_ranks(exit_code=1, log=LOST_PEER).end(1).check().findings[0]
    assert (first.status, first.ranks) == ("fail", [])


def test_a_rank_stopped_while_it_was_failing_is_still_the_cause():
    raised = {"event": "exception", "time": START + 40, "traceback": traceback("ValueError: slow to exit")}
    run = MadeUpRun().rank(0, exit_code=1, log=LOST_PEER).rank(1, exit_code=143, terminated=True, events=[raised])
    assert run.end(1).check().findings[0].ranks == [1]


def test_the_report_fits_a_screen_and_holds_no_control_codes(cli):
    run = MadeUpRun(ranks=256)
    for rank in range(256):
        run.rank(rank, exit_code=1, log=traceback(f"{'ABCDE'[rank % 5]}Error: \x1b]0;title\x07[bold]" + "x" * 5000))
    result = cli("check", run.end(1).path)
    assert (result.exit_code, "\x1b" in result.stdout, "[bold]" in result.stdout) == (1, False, True)
    assert result.stdout.count("\n") < 24
