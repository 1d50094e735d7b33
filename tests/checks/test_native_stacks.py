"""A deadlock in a compiled MPI program names the rank that is elsewhere, or says why it cannot."""

import shutil
import subprocess
from pathlib import Path

import pytest
from harness import PROGRAMS, TWO_BY_TWO, eventually, exhaustive
from hypothesis import given
from hypothesis import strategies as st
from made_up import MadeUpRun, finding, write_lines

from hpckit.records.native_stacks import parse_stack

IN_MPI = """gdb
#0  0x00007f4bc645aed0 in ucp_worker_progress () from /lib/libucp.so.0
#1  0x00007f4bc3e934eb in ?? () from /lib/libmpich.so.12
#2  0x00007f4bc3ca3b45 in P{} () from /lib/libmpich.so.12
#3  0x000055d8c5ec220b in main (argc=..., argv=...) at solver.c:22"""
ALLREDUCE, RECV, FINALIZE, WTIME = map(IN_MPI.format, ("MPI_Allreduce", "MPI_Recv", "MPI_Finalize", "MPI_Wtime"))
ASLEEP = """eu-stack 1
TID 7:
#0  0x00007fb25a93fd8a sleep@GLIBC_2.2.5 - /usr/lib/libc.so.6
    ../sysdeps/posix/sleep.c:55:11
#1  0x000055d7d60032d1 mpi_write_all - /work/solver
#2  0x000055d7d60032d5 main - /work/solver
#3  0x000055d7d6003321 _start - /work/solver"""
FORTRAN = """eu-stack
#0  0x00007f5b3203931a - /usr/lib/libmpi.so.40
#1  0x00007f5b3203931a pmpi_allreduce__ - /usr/lib/libmpi_mpifh.so.40
#2  0x00005610c05a021c MAIN__ - /work/solver"""
DENIED = "gdb 2\nptrace: Operation not permitted."


def hung(*stacks):
    run = MadeUpRun(ranks=len(stacks)).all_ranks(group=None, exit_code=143, terminated=True)
    attempt = run.path / "attempts" / "0"
    for rank, stack in enumerate(stacks):
        if stack:
            (log,) = attempt.glob(f"*/rank{rank}-*.log")
            log.with_suffix(".native.txt").write_text(f"== hang-1 {ASLEEP}\n== hang-9 {stack}\n")
    write_lines(attempt / "watchdog.jsonl", [{"event": "hang", "request": "hang-9", "idle_s": 9, "ends_job": 1}])
    return finding(run.end(143), "hang")


@pytest.mark.parametrize(
    ("stacks", "ranks", "mentions"),
    [
        ((ALLREDUCE, ASLEEP, FORTRAN), [1], "mpi_write_all"),
        ((ALLREDUCE, ALLREDUCE, RECV), [2], "MPI_Recv"),
        ((FINALIZE, ALLREDUCE), [0], "MPI_Finalize"),
        ((ALLREDUCE, WTIME), [1], "solver.c:22"),
        ((RECV, RECV), [], "MPI_Recv"),
        ((ASLEEP, ASLEEP), [], ""),
        ((ALLREDUCE, ALLREDUCE, DENIED), [], "ptrace_scope is 2"),
        ((ALLREDUCE, ALLREDUCE, None), [], "did not answer"),
        (("none", "none"), [], "gdb"),
    ],
    ids=range(9),
)
def test_who_is_blamed(stacks, ranks, mentions):
    found = hung(*stacks)
    assert (found.status, found.ranks) == ("fail", ranks)
    assert mentions in found.message


@given(st.sampled_from([ALLREDUCE, ASLEEP]), st.integers(0, 300), st.text(max_size=20))
def test_damaged_output_gives_a_stack_or_a_reason(answer, cut, junk):
    stack = parse_stack(answer.split()[0], "", answer[:cut] + junk + answer[cut + 9 :])
    assert bool(stack.obstacle) != bool(stack.frames or stack.waiting_in)


def mpi_job(mpi, *case):
    subprocess.run([f"mpicc.{mpi}", "-g", PROGRAMS / "deadlock.c", "-o", "deadlock"], check=True)
    options = (
        "--launcher",
        "mpiexec",
        "--set",
        f"mpiexec=mpiexec.{mpi}",
        "--set",
        "env.OMPI_MCA_mpi_yield_when_idle=1",
    )
    return *TWO_BY_TWO, *options, "--", "nice", "./deadlock", *case


def path_without(cluster, *tools):
    """Make a PATH that has all of the system's programs but these."""
    cluster.shell("bash", "-c", 'mkdir bin && cd bin && ln -s /usr/bin/* . && rm "$@"', "-", *tools)
    return "--set", f"env.PATH={Path('bin').absolute()}"


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.parametrize(
    ("mpi", "case", "hidden", "ranks", "mentions"),
    [
        ("openmpi", "sleeps", (), [2], "write_output"),
        exhaustive("mpich", "receives", ("eu-stack",), [2], "MPI_Recv"),
        exhaustive("openmpi", "leaves", ("eu-stack",), [2], "MPI_Finalize"),
        exhaustive("mpich", "all-compute", (), [], ""),
        exhaustive("openmpi", "sleeps", ("eu-stack", "gdb"), [], "neither eu-stack nor gdb"),
        exhaustive("openmpi", "private", (), [], "debugger"),
    ],
)
def test_a_real_deadlock(cluster, mpi, case, hidden, ranks, mentions):
    assert shutil.which("gdb"), "tests/slurm-cluster installs it"
    watched = ("--set", "hang_after=5s", "--set", "on_hang=cancel", *(path_without(cluster, *hidden) if hidden else ()))
    first = cluster.run(*watched, *mpi_job(mpi, case), env={"HPCKIT_HANG_STARTUP_S": "8"}).first
    assert (first["id"], first["status"], first["ranks"]) == ("hang", "fail", ranks), first
    assert mentions in first["message"]


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.exhaustive
def test_a_slow_program_is_asked_for_its_stacks_and_completes(cluster):
    run = cluster.submit("--time", 4, *mpi_job("openmpi", "sleeps", 20))
    eventually(lambda: sum("round 1" in log.read_text() for log in run.rglob("rank*.log")) == 4, 120)
    stacks = cluster.hpckit("stacks", run).stdout
    assert "write_output" in stacks
    assert "MPI_Allreduce" in stacks
    outcome = cluster.wait(run)
    assert (outcome.report["state"], outcome.alarms) == ("completed", [])
