"""The table of launchers, as launching uses it. Lint and import are tested on whole scripts."""

import pytest

from hpckit.model.launchers import LAUNCHERS, clears_environment, find_launcher, mpiexec_layout_option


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
        ("mpirun --mapby NODE", "--mapby node"),
        ("mpirun -bynode", "-bynode"),
        ("mpirun -genv A -n", None),
        ("mpirun --map-by ppr:1:numa -x N=1 --mca pml ucx", None),
    ],
)
def test_options_that_lay_out_the_ranks_are_recognised(command, option):
    assert mpiexec_layout_option(command.split()) == option


@pytest.mark.parametrize(
    ("runtime", "options", "found"),
    [
        ("apptainer", "--nv -ce", "-e"),
        ("singularity", "--cleanenv=true", "--cleanenv"),
        ("apptainer", "-B/e -o e.img --no-home", None),
        ("shifter", "-e A=1", None),
        ("shifter", "-E", "-E"),
    ],
)
def test_options_that_clear_the_environment_are_recognised(runtime, options, found):
    assert clears_environment(runtime, options.split()) == found


@pytest.mark.parametrize("program", LAUNCHERS.values(), ids=LAUNCHERS)
def test_no_option_has_two_arities(program):
    assert len(program.flags | program.valued | program.paired) == sum(
        map(len, (program.flags, program.valued, program.paired))
    )
    assert program.binding | program.mapping <= program.flags | program.valued
