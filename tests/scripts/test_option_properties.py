"""Whatever options of the table come before a program, and however they are written, the program is found."""

from hypothesis import given, settings
from hypothesis import strategies as st

from hpckit.model.launchers import CONTAINER_PROGRAMS, LAUNCHERS
from hpckit.scripts.commands import unwrap

STARTS = {
    "mpirun": LAUNCHERS["mpirun"],
    "horovodrun": LAUNCHERS["horovodrun"],
    "torchrun": LAUNCHERS["torchrun"],
    "accelerate launch": LAUNCHERS["accelerate"],
    "deepspeed": LAUNCHERS["deepspeed"],
    "apptainer exec": CONTAINER_PROGRAMS["apptainer"],
    "shifter": CONTAINER_PROGRAMS["shifter"],
}
VALUES = st.sampled_from(["home", "0-31", "ssh", "python", "env.sh", "a.sif", "a,b"])


@st.composite
def command_lines(draw):
    start, program = draw(st.sampled_from(list(STARTS.items())))
    words = start.split()
    for name in draw(st.lists(st.sampled_from(sorted(program.flags | program.valued | program.paired)), max_size=5)):
        option = ("-" if len(name) == 1 else "--") + name.replace("*", "x")
        values = [draw(VALUES) for _ in range(0 if name in program.flags else 2 if name in program.paired else 1)]
        words += [f"{option}={values[0]}"] if len(values) == 1 and draw(st.booleans()) else [option, *values]
    return words + ["image"] * start.startswith("apptainer")


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(command_lines(), st.sampled_from([["./a"], ["./a", "-n", "3"], ["a.py", "word"]]))
def test_the_program_follows_the_options(words, program):
    (layer,), found = unwrap(words + program)
    assert (found, layer.words, layer.undecided) == (program, words, None)
