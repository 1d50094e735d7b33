"""What holds for any units, host list, layout and log. Quoting has tests/launch/test_quoting.py. All are seeded."""

import itertools
import json
import re
import warnings
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hpckit
from hpckit.launch.placement import fit_cluster
from hpckit.model import units
from hpckit.model.documents import Document, read_document, to_yaml
from hpckit.model.job import Job
from hpckit.model.site import Node, Site
from hpckit.model.text import name_ranks
from hpckit.readers import log_file
from hpckit.schedulers.slurm.scheduler import parse_statuses
from hpckit.schedulers.slurm.sinfo import first_host

QUICK = settings(
    max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)


def texts(*pieces, most=8):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


@QUICK
@given(st.integers(0, 400), st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
def test_every_spelling_of_a_time_agrees(d, h, m, s):
    total = ((d * 24 + h) * 60 + m) * 60 + s
    spellings = (
        *(units.format_time(total), f"{d}-{h}:{m}:{s}", f"{d * 24 + h}:{m:02}:{s:02}", f"{total // 60}:{s:02}"),
        *(f"{total}s", f"{d}d{h}h{m}m{s}s", f" {d} Days {h} HRS {m} min {s} seconds"),
    )
    assert set(map(units.parse_time_s, spellings)) == {total}


@QUICK
@given(st.integers(0, 10**7), st.sampled_from(["", "B", "iB", "b"]), st.sampled_from(["", " "]))
def test_every_spelling_of_memory_agrees(mb, ending, gap):
    spellings = (units.format_memory(mb), str(mb), f"{mb * 1024}{gap}k{ending}", f"{mb / 1024:.10f}{gap}G{ending}")
    assert set(map(units.parse_memory_mb, spellings)) == {mb}


@QUICK
@given(texts(*"019:-. hmdGe\n", "inf", "nan", "9" * 30, "\u0663", "\xb2"))
def test_any_text_is_an_amount_or_is_refused_with_a_clear_message(text):
    for parse in (units.parse_time_s, units.parse_memory_mb):
        try:
            outcome = parse(text)
        except ValueError as error:
            outcome = str(error)
        assert outcome >= 0 if isinstance(outcome, int) else re.search("Write it like|too large|too long", outcome)


def folded(numbers, width=1):
    """As Slurm writes them: `01-03,07`."""
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(sorted(numbers)), lambda at: at[1] - at[0])]
    return ",".join("-".join(dict.fromkeys(f"{n:0{width}}" for n in (run[0], run[-1]))) for run in runs)


NUMBERS = st.sets(st.integers(0, 12), min_size=1)
PARTS = st.lists(
    st.tuples(st.sampled_from(["nid", "gpu-a", "x1c"]), NUMBERS, st.integers(1, 4)), min_size=1, max_size=2
)


@QUICK
@given(st.lists(st.tuples(PARTS, st.sampled_from(["", "-ib", ".hpc"])), min_size=1, max_size=3))
def test_the_first_host_of_any_host_list(groups):
    listed = ("".join(f"{name}[{folded(*numbers)}]" for name, *numbers in parts) + end for parts, end in groups)
    parts, end = groups[0]
    assert first_host(",".join(listed)) == "".join(f"{name}{min(ns):0{width}}" for name, ns, width in parts) + end


@QUICK
@given(NUMBERS, st.sampled_from(["", "%2"]))
def test_lists_of_tasks_and_of_ranks_hold_just_their_numbers(numbers, throttle):
    assert set(parse_statuses(f"7_[{folded(numbers)}{throttle}]|PENDING")) == {f"7_{n}" for n in numbers}
    assert name_ranks(numbers).partition(" ")[2].split(", ")[:6] == folded(numbers).split(",")[:6]


SIZES = {"nodes": st.integers(1, 4), "ranks": st.integers(1, 24), "ranks_per_node": st.integers(1, 8)}
SHARES = {"gpus_per_rank": st.integers(0, 2), "cpus_per_rank": st.integers(1, 16)}


@settings(QUICK, max_examples=200)
@given(st.fixed_dictionaries({}, optional=SIZES | SHARES), st.sampled_from([0, 3, 4, 8]), st.sampled_from([1, 2]))
def test_a_layout_is_what_was_asked_and_fits_or_else_none_would(asked, gpus, threads):
    node = Node(cpus=48, threads_per_core=threads, gpus=gpus, memory="100G")

    def fits(nodes, ranks_per_node, gpus_per_rank, cpus_per_rank):
        has = {**locals(), "ranks": nodes * ranks_per_node}
        room = ranks_per_node * gpus_per_rank <= node.gpus and ranks_per_node * cpus_per_rank <= node.cpus
        return room and all(has[key] == value for key, value in asked.items())

    try:
        layout = fit_cluster(Job(command="x", **asked), Document(), Site(name="ours"), node)
    except hpckit.HpckitError:
        if asked.keys() >= {"ranks", *SHARES}:  # else a default may be what does not fit
            shares = [asked[key] for key in SHARES]
            assert not any(fits(*size, *shares) for size in itertools.product(range(1, 25), repeat=2))
    else:
        assert fits(layout.nodes, layout.ranks_per_node, layout.gpus_per_rank, layout.cpus_per_rank)
        assert (layout.memory_mb or 0) <= node.memory


@QUICK
@given(texts(*" \t\r\n:#-'\"\\{[&*!|>%~a1é🙂\xa0\x85\u2028\ufeff\u200b\ufffd\x1b\udcff", "null", "1:30", "<<", "---"))
def test_any_value_comes_back_from_a_recorded_job_file(text):
    data = {"command": text, "setup": [text, text + "a"], "params": {"a": text}}
    Path("job.yaml").write_text(to_yaml(data))
    assert read_document(Path("job.yaml")).data == data


@QUICK
@given(
    texts("a", "é", "🙂", "\n", "\r\n", "\r", most=30),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(4, 9),
)
def test_a_log_is_the_same_text_wherever_its_blocks_end(text, encoding, block_bytes):
    Path("log").write_bytes(text.encode(encoding))
    blocks = list(log_file.blocks(Path("log"), block_bytes))
    assert b"".join(blocks).decode() == text
    assert all(block.endswith(b"\n") for block in blocks[:-1])


WRITERS = {
    "job.out": ("", "step {} | loss {}"),
    "job.csv": ("step,loss\n", "{},{}"),
    "job.jsonl": ("", '{{"step": {}, "loss": {}}}'),
}


@pytest.mark.parametrize("name", WRITERS)
@settings(QUICK, max_examples=8)
@given(
    st.lists(st.floats(1e-6, 1e6), min_size=5, max_size=9),
    st.sampled_from(["{}", "{:.6f}", "{:.3e}"]),
    st.sampled_from([("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]),
    st.integers(0, 12),
)
def test_the_losses_of_a_log_come_back_also_when_it_is_cut(name, losses, spelling, saved, cut):
    (header, line), printed = WRITERS[name], list(map(spelling.format, losses))
    text = header + "".join(line.format(step, loss) + "\n" for step, loss in enumerate(printed, 1))
    data = text.replace("\n", saved[0]).encode(saved[1])
    Path(name).write_bytes(data[: len(data) - cut])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        read = list(hpckit.load(name).curve["loss"])
    whole = len(losses) - 2 * bool(cut)
    assert read[:whole] == pytest.approx(list(map(json.loads, printed[:whole])), rel=1e-12)
