"""The cause of a failure, from logs alone and for hpckit's own runs."""

import csv
import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, eventually
from made_up import MadeUpRun

from hpckit.diagnosis.from_logs import diagnose_files as diagnose
from hpckit.diagnosis.signatures import STRONGEST_FIRST, last_match, signatures

FAILURES = ROOT / "tests" / "failures"
CASES = [
    (table.parent / row["file"], row["expected"], row["rank"])
    for table in sorted(FAILURES.glob("*/expected.tsv"))
    for row in csv.DictReader(table.read_text().splitlines(), delimiter="\t")
]
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4"
WATCHDOG = "[rank0]:[E101 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL()\n"
NCCL_ERROR = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:317, unhandled system error"
EXITED = "srun: error: n1: task 0: Exited with exit code 1\n"
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-01-01T00:00:00 DUE TO TIME LIMIT ***\n"
STEP_ENDED = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2025-01-01T00:00:00 ***\n"


def steps(count, loss=0.5):
    return "".join(f"step {step} loss {loss}\n" for step in range(count))


def traceback(error, label="", outermost="<module>"):
    lines = ["Traceback (most recent call last):", f'  File "train.py", line 3, in {outermost}', "    go()", error]
    return "".join(f"{label}{line}\n" for line in lines)


def diagnosed(text="", **others):
    files = {"slurm-7.out": text} | {name.replace("_", "."): each for name, each in others.items()}
    for name, each in files.items():
        Path(name).write_bytes(each if isinstance(each, bytes) else each.encode())
    return diagnose([Path(name) for name in files])


def verdicts(findings):
    return [(finding.id, finding.status) for finding in findings]


@pytest.mark.parametrize(("path", "cause", "rank"), CASES, ids=[path.stem for path, *_ in CASES])
def test_a_log_with_a_known_cause(path, cause, rank):
    findings = diagnose([path])
    status = "warn" if cause == "nccl-socket-fallback" else "fail"
    assert verdicts(findings) == ([] if cause == "none" else [(cause, status)])
    if rank:
        assert findings[0].ranks == [int(rank)]
    lines = path.read_text().split("\n")
    for evidence in (each for finding in findings for each in finding.evidence if "sacct" not in path.name):
        assert evidence.text in lines[evidence.line - 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (traceback("urllib.error.URLError: <urlopen error [Errno -2] Name or service not known>"), "no-internet"),
        (traceback("RuntimeError: CUDA error: device-side assert triggered"), "device-side-assert"),
        (steps(3) + traceback("KeyboardInterrupt"), "cancelled"),
        (steps(3) + "job.sh: line 9: --lr: command not found\n" + EXITED, "bad-command"),
        ("failed (exitcode: -7) local_rank: 0 (pid: 5)\n", "shm-exhausted"),
        # What comes first in the file is not always the cause.
        (WATCHDOG + traceback(OOM, "[rank1]: "), "gpu-oom"),
        (traceback(OOM, "[rank1]: ") + steps(3000) + WATCHDOG + EXITED, "gpu-oom"),
        (traceback("KeyError: 1", "[rank1]: ") + WATCHDOG + TIME_LIMIT, "python-exception"),
        (steps(5) + TIME_LIMIT + traceback("OSError: handle is closed"), "time-limit"),
        (traceback(OOM, outermost="probe") + steps(50) + TIME_LIMIT, "time-limit"),
        (traceback("OSError: retrying", outermost="fetch") + TIME_LIMIT, "time-limit"),
        ("srun: error: n1: task 1: Aborted\n" + STEP_ENDED, "rank-failed"),
        ("srun: error: n1: task 3: Exited with exit code 2\n" + WATCHDOG, "rank-failed"),
        (steps(5) + steps(4, "nan") + TIME_LIMIT, "nan-loss"),
        (traceback("RuntimeError: The following operation failed in the TorchScript interpreter.") + OOM, "gpu-oom"),
        # Of several jobs, the last is judged.
        (traceback(OOM) + EXITED + "+ srun python train.py\n" + traceback("KeyError: 1") + EXITED, "python-exception"),
        (traceback(OOM) + EXITED + steps(50) + TIME_LIMIT, "time-limit"),
        # A script's own farewell, and output that was still in a buffer, are no sign of life.
        (steps(9) + traceback(OOM) + "Job finished\n", "gpu-oom"),
        (traceback(OOM) + "Starting training\n" + steps(5), "gpu-oom"),
        (steps(2) + " 40%|####  | 4/10 [00:01<00:02, 2it/s]" + traceback(OOM), "gpu-oom"),
        # No cause fits, and it is a failure all the same.
        ("what(): the solver gave up\nAborted (core dumped)\n", "rank-failed"),
        (traceback(LOST) + EXITED, "job-failed"),
        (steps(50) + traceback("torch.distributed.DistStoreError: wait timeout after 60000ms"), "job-failed"),
        (steps(50) + traceback("torch.distributed.elastic.RendezvousTimeoutError"), "rendezvous-timeout"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_the_root_cause_comes_first(text, cause):
    assert verdicts(diagnosed(text))[:1] == [(cause, "fail")]


@pytest.mark.parametrize(
    "text",
    [
        "",
        steps(5) + "Exception ignored in: <function _Loader.__del__>\n" + traceback("OSError: 9", outermost="__del__"),
        traceback(OOM, outermost="find_batch_size") + steps(30),
        traceback(OOM) + EXITED + "+ srun python train.py\n" + steps(5),
        TIME_LIMIT.replace("TIME LIMIT", "PREEMPTION") + steps(5) + "Training complete\n",
        "job.sh: line 2: module: command not found\n" + steps(5),
        steps(5) + "Training complete\n" + traceback(LOST),
        steps(5) + "Training complete\n" + STEP_ENDED + "srun: error: n1: task 0: Killed\n",
        steps(5) + "sample: the knight was killed, an error of the king, and his memory ran out\n",
        steps(4, "nan") + steps(5) + "best_loss: inf\n" * 4,
        "".join(f"mpi: rank 0 of 1\nepoch {epoch} loss 0.1\n" for epoch in range(4)),
        "0: MPI rank 0 of 2\n1: MPI rank 1 of 2\n0: group rank 0 of 1\n1: group rank 0 of 1\n",
    ],
    ids=lambda _: "",
)
def test_a_healthy_log_has_no_finding(text):
    assert diagnosed(text) == []


@pytest.mark.parametrize(
    "text",
    [
        traceback(OOM) + steps(50),
        "job.sh: line 2: train: command not found\n",
        steps(3) + STEP_ENDED,
        TIME_LIMIT + "| NVIDIA-SMI 570.1 |\n" + "work in words that we do not know\n" * 2000,
    ],
    ids=["work went on", "a missing command", "only a step ended", "perhaps another job"],
)
def test_a_guess_only_warns(text):
    assert [finding.status for finding in diagnosed(text)] == ["warn"]


def test_one_rank_among_many_files_and_its_consequences():
    victims = {f"rank{rank}_log": steps(3) + traceback(LOST) for rank in range(40) if rank != 17}
    (found,) = diagnosed("srun: error: n5: task 17: Exited with exit code 1\n", **victims, rank17_log=traceback(OOM))
    assert (found.ranks, found.evidence[0].file, found.evidence[0].line) == ([17], "rank17.log", 4)
    assert re.fullmatch("rank 17 on n5 ran out of GPU memory.*lost connections", found.message)


@pytest.mark.parametrize(
    "text",
    [
        traceback(OOM, "[default1]:"),
        traceback(OOM, "1: ") + "1: torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n",
        traceback(OOM) + traceback(LOST) + EXITED,
    ],
    ids=["local rank", "torchrun's task", "only the victim is named"],
)
def test_no_rank_is_named_on_a_guess(text):
    assert [(finding.id, finding.ranks) for finding in diagnosed(text)] == [("gpu-oom", [])]


def test_saved_accounting_speaks_of_the_job_that_the_log_is_named_after():
    table = "JobID|State|ExitCode|MaxRSS\n7|FAILED|1:0|\n7.0|OUT_OF_MEMORY|0:125|4G\n8|COMPLETED|0:0|\n"
    (found,) = diagnosed(steps(3), sacct_txt=table)
    assert (found.id, found.evidence[0].line) == ("host-oom", 3)
    assert found.evidence[0].text == "step 7.0 is OUT_OF_MEMORY, peak memory 4 GiB"
    assert diagnosed(steps(3), sacct_txt=table.replace("7", "6")) == []
    assert diagnosed(steps(3), sacct_txt="\x1b[1m" + table.replace("\n", "\r")) == [found]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: b"\0\xff" + re.sub(r"(\w+Error)", "\x1b[31m\\1\x1b[0m", text).encode(),
    ],
    ids=["crlf", "utf-16", "gzip", "colour and bad bytes"],
)
def test_the_way_it_was_saved_changes_nothing(saved):
    (found,) = diagnosed(saved((FAILURES / "written" / "33-one-rank-raises.log").read_text()))
    assert (found.id, found.ranks, found.evidence[0].line) == ("python-exception", [5], 15)


def test_line_numbers_hold_across_blocks_and_after_an_enormous_line():
    (found,) = diagnosed(steps(150_000) + "Error: loss " * 500_000 + "\n" + traceback(OOM))
    assert (found.id, found.evidence[0].line) == ("gpu-oom", 150_005)


def test_every_pattern_suits_both_engines_and_explains_a_known_id():
    known = signatures()
    patterns = [each for cause in known.causes for strength in STRONGEST_FIRST for each in getattr(cause, strength)]
    assert last_match([*patterns, *(each for mark in known.marks.values() for each in mark)], ["hello"]) == ""
    ids = {cause.id for cause in known.causes}
    assert len(ids) == 38
    assert {each for cause in known.causes for each in cause.explains} <= ids | {"rank-failed", "job-failed"}


@pytest.mark.slow
def test_the_scorer_counts_a_miss():
    Path("a.out").write_text(traceback(OOM))
    Path("expected.tsv").write_text("file\texpected\na.out\tgpu-oom\na.out\tsegfault\n")
    command = [sys.executable, ROOT / "benchmarks" / "diagnosis_score.py", "."]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "right cause first: 1 of 2" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (traceback(f"{NCCL_ERROR}\nncclInvalidUsage\nLast error:\nDuplicate GPU detected : rank 1"), "duplicate-gpu"),
        ("n1:1:2 [1] NCCL WARN Error while creating shared memory segment\n" + traceback(NCCL_ERROR), "shm-exhausted"),
        ("n1:1:2 [1] NCCL WARN NET/IB : Got completion with error 12\n" + traceback(NCCL_ERROR), "infiniband-error"),
        (
            "UserWarning: The NVIDIA driver on your system is too old\n"
            + traceback("ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!"),
            "driver-mismatch",
        ),
        (traceback("OSError: [Errno 122] Disk quota exceeded"), "disk-full"),
        ("No space left on device\n" + steps(9) + traceback("KeyError: 1"), "python-exception"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_our_own_runs_get_the_same_causes(log, cause):
    run = MadeUpRun().rank(0, exit_code=1, ended=101, log=traceback(LOST)).rank(1, exit_code=1, log=log).end(1)
    first = run.check().findings[0]
    assert (first.id, first.status, first.ranks) == (cause, "fail", [1])


def test_our_own_ranks_that_never_met():
    log = traceback("torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. 1/2 joined.")
    assert MadeUpRun().all_ranks(exit_code=1, log=log).end(1).check().findings[0].id == "rendezvous-timeout"


def test_slurms_account_explains_a_kill():
    run = MadeUpRun().rank(0, exit_code=1, log=traceback(LOST)).rank(1, exit_code=137).end(1)
    assert run.check().findings[0].id == "rank-failed"
    (run.path / "attempts/0/sacct.txt").write_text("JobID|State|MaxRSS\n7|FAILED|\n7.0|OUT_OF_MEMORY|2G\n")
    first = run.check().findings[0]
    assert (first.id, first.ranks) == ("host-oom", [1])
    assert "peak memory 2 GiB" in first.evidence[-1].text


@pytest.mark.cluster
def test_slurms_account_of_a_failed_run_is_kept(cluster):
    path = cluster.run("--", "bash", "-c", "kill -9 $$").run.path

    def evidence():
        first = json.loads(cluster.hpckit("check", "--json", path).stdout)["findings"][0]
        return [each["text"] for each in first["evidence"] if each["file"].endswith("sacct.txt")]

    assert re.match(r"job \d+ is FAILED, exit code \d+, on node\d", eventually(evidence)[0])


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("script", "cause", "ranks"),
    [
        ("srun -l bash -c '[ $SLURM_PROCID = 0 ] || kill -SEGV $$'", "segfault", [1]),
        ("srun -n 64 hostname", "not-enough-slots", []),
    ],
)
def test_a_plain_sbatch_job(cluster, script, cause, ranks):
    assert cluster.shell("sbatch", "--wait", "--nodes=2", "--mem=100M", "--time=2", "--wrap", script).returncode
    (found,) = diagnose(list(Path().glob("slurm-*.out")))
    assert (found.id, found.ranks) == (cause, ranks)
