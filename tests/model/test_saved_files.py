"""Job files, profiles, paths and CSV files, as people save and open them."""

import codecs
import csv
import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest

import hpckit
from hpckit.report.export import export

JOB = """\
command: |
  python train.py --lr {{ lr }} \\
    --tag café🙂
nodes: 2
time: 90m
memory: 64G
launcher: torchrun
probe: false
skip_checks: [world-size]
params:
  lr: 1e-4
"""
PROFILE = """\
name: ours
fabric: infiniband
gpu_request: gres
node:
  cpus: 32
  memory: 64G
  gpus: 4
  gpu_vendor: amd
queues:
  - partition: short
    max_time: 90m
  - partition: long
setup: |
  echo café🙂
"""
CHOICES = r"torchrun|false|world-size|infiniband|gres|amd"
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "title": lambda text: f"# Ours: 2 nodes\n\n---\n{text}...\n",
    "title in latin-1": lambda text: "# Café\n".encode("latin-1") + text.encode(),
    "indented": lambda text: re.sub(r"(?m)^(?=.)", "    ", text),
    "quoted numbers": lambda text: re.sub(r": (\d\S*)", r': "\1"', text),
    "upper case": lambda text: re.sub(CHOICES, lambda word: word[0].upper(), text),
    "title case": lambda text: re.sub(CHOICES, lambda word: word[0].title(), text),
    **{time: lambda text, time=time: text.replace("90m", time) for time in ("1.5h", "90:00", "1:30:00", "90")},
    **{size: lambda text, size=size: text.replace("64G", size) for size in ("64 GB", "64GiB", "65536")},
}


def render(cli, job=JOB, profile=PROFILE):
    for name, text in (("job.yaml", job), ("ours.yaml", profile)):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return cli("render", "job.yaml", "--site", "ours.yaml", "--run-dir", "/runs/a")


@pytest.mark.parametrize("how", SAVED)
def test_the_script_is_that_of_the_clean_files(cli, how):
    clean = render(cli).stdout
    assert {"#SBATCH --time=01:30:00", "#SBATCH --mem=64G", "#SBATCH --partition=short"} <= set(clean.split("\n"))
    assert SAVED[how](JOB) != JOB
    assert SAVED[how](PROFILE) != PROFILE
    assert render(cli, SAVED[how](JOB), SAVED[how](PROFILE)).stdout == clean


def test_a_job_file_that_a_program_wrote_as_json(cli):
    assert "\necho café🙂\n" in render(cli, json.dumps({"command": "echo café🙂"}), "name: ours").stdout


@pytest.mark.parametrize("how", ["bom", "notepad"])
@pytest.mark.parametrize(
    ("which", "old", "new", "said"),
    [
        ("job", "nodes", "nodse", "job.yaml:4: nodse: unknown key. Did you mean 'nodes'?"),
        ("job", "nodes", "Nodes", "job.yaml:4: Nodes: unknown key. Did you mean 'nodes'?"),
        ("job", "time", "nodes", "job.yaml:5: 'nodes' is given twice, first at job.yaml:4"),
        ("job", "  lr:", "\tlr:", "job.yaml:11: not valid YAML.* use spaces"),
        ("job", "nodes: 2", "nodes: 0", "job.yaml:4: nodes: must be at least 1, not 0"),
        ("job", JOB, f"```yaml\n{JOB}```", "job.yaml:1: not valid YAML.* Remove the ``` lines"),
        ("job", JOB, "", "job.yaml:1: the file is empty"),
        ("job", JOB, "\n# nothing yet\n", "job.yaml:1: the file is empty"),
        ("profile", "cpus", "cpu", "ours.yaml:5: node.cpu: unknown key. Did you mean 'cpus'?"),
        ("profile", "gpus:", "cpus:", "ours.yaml:7: 'cpus' is given twice, first at .*ours.yaml:5"),
        ("profile", "  cpus", "\tcpus", "ours.yaml:5: not valid YAML.* use spaces"),
        ("profile", "max_time: 90m", "max_nodes: 0", "ours.yaml:11: queues.0.max_nodes: must be at least 1"),
        ("profile", PROFILE, "", "ours.yaml:1: the file is empty"),
    ],
    ids=lambda value: value[:12],
)
def test_a_mistake_exits_2_with_its_line_and_cause(cli, how, which, old, new, said):
    result = render(cli, **{which: SAVED[how]({"job": JOB, "profile": PROFILE}[which].replace(old, new))})
    assert result.exit_code == 2
    assert result.stdout == ""
    assert re.search(said, result.stderr)


@pytest.mark.slow
def test_every_path_may_hold_spaces_percent_signs_and_any_letters(cli, monkeypatch):
    folder = Path("my 100%j données [実験]").absolute()
    folder.mkdir()
    monkeypatch.chdir(folder)
    Path("%d é.yaml").write_text("command: cat {{ job_dir }}/*.txt *.txt\nsweep: {params.n: [1]}")
    Path("my %s.yaml").write_text("extends: local")
    Path("a.txt").write_text("step 1 loss 2.5\n")
    sweep = hpckit.submit(folder / "%d é.yaml", site=folder / "my %s.yaml").wait()
    assert sweep.state == "completed"
    assert list(sweep.points[0].logs(0)) == ["step 1 loss 2.5\n"] * 2
    for words in (("report", "-o", "é %.html"), ("collect", "-o", "é %.csv"), ("render", "--site", "local")):
        assert cli(*words, sweep.path).exit_code == 0
    assert set(pd.read_csv("é %.csv")["loss"]) == set(hpckit.load(folder / "a.txt").curve["loss"]) == {2.5}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_no_cell_is_a_formula_whatever_the_spreadsheet_splits_at(kind, delimiter):
    starts = ("", " ", "\t", "\r", "\n", "\xa0", "a\r", "a\n", "a,", "a;", "a\t", 'a;"', "a; ")
    texts = [start + formula for start in starts for formula in ("=1+1", "+A1", "-1+A1", "@SUM(A1)")]
    table = pd.DataFrame({"n": 1, "=title": pd.Series(texts, dtype=kind)})
    rows = list(csv.reader(io.StringIO(export(table, "csv").decode(), newline=""), delimiter=delimiter))
    assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))] == []
    assert delimiter != "," or len(rows) == len(texts) + 1


def test_numbers_stay_numbers_and_plain_text_stays_as_it_is():
    numbers = [-2.5, -1e-300, 0.125, float("inf"), float("-inf")]
    texts = ["-0.5", "+3", "a-b=c", "x --lr -1", "a;b"]
    written = export(pd.DataFrame({"x": numbers, "n": -7, "text": texts}), "csv")
    read = pd.read_csv(io.BytesIO(written))
    assert list(read["x"]) == numbers
    assert set(read["n"]) == {-7}
    assert list(read["text"]) == texts
