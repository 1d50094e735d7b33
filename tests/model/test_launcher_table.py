"""The table of launchers, as launching uses it. Lint and import are tested on whole scripts."""

import pytest

from hpckit.model.launchers import find_launcher, mpiexec_layout_option, mpiexec_options


@pytest.mark.parametrize(
    ("shell", "kind", "name"),
    [
        ("srun python train.py", "srun", "srun"),
        ("cd x && A=1 /opt/bin/mpiexec.hydra -n 2 ./a", "mpirun", "mpiexec.hydra"),
        ("date\naprun ./a", "remote", "aprun"),
        ("python3 -m torch.distributed.run train.py", "torchrun", "python3 -m torch.distributed.run"),
        ("accelerate env; accelerate launch train.py", "accelerate", "accelerate launch"),
    ],
)
def test_a_launcher_is_found_at_the_start_of_a_command(shell, kind, name):
    program, written = find_launcher(shell)
    assert program.kind == kind
    assert written == name


@pytest.mark.parametrize("shell", ["python train.py --with srun -n 2", "echo torchrun x", "accelerate env"])
def test_a_launcher_that_is_only_mentioned_is_not_found(shell):
    assert find_launcher(shell) is None


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("mpirun -np 4", "-np"),
        ("mpirun --hostfile=hosts", "--hostfile"),
        ("mpirun --map-by node:PE=2", "--map-by node"),
        ("mpirun --map-by ppr:1:numa -x N=1 --mca pml ucx", None),
    ],
)
def test_options_that_lay_out_the_ranks_are_recognised(command, option):
    assert mpiexec_layout_option(command.split()) == option


@pytest.mark.parametrize(
    ("command", "added"),
    [
        ("mpirun", "--bind-to none --map-by ppr:4:node"),
        ("mpirun --bind-to=core", "--map-by ppr:4:node"),
        ("mpirun --map-by numa", "--bind-to none"),
        ("mpirun -map-by numa:PE=2", ""),
    ],
)
def test_the_jobs_own_binding_and_mapping_are_kept(command, added):
    options = mpiexec_options(command.split(), ranks_per_node=4, cpus_per_rank=2, one_machine=False)
    assert options["openmpi"] == ["--allow-run-as-root", *added.split()]
