"""Job files and overrides: valid spellings, and the error for each mistake."""

import json
from pathlib import Path

import pytest

import hpckit
from hpckit.checks.runner import CHECKS
from hpckit.model.documents import Document, read_document
from hpckit.model.job import CHECK_IDS, apply_overrides, validate_job
from hpckit.model.units import parse_memory_mb, parse_time_s

CLEAN = """\
command: python train.py --lr {{ lr }}
nodes: 2
time: 90m
memory: 64G
launcher: per-node
params:
  lr: 1e-4
"""


def render(text=CLEAN, **options):
    Path("job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return hpckit.render("job.yaml", site="perlmutter", run_dir="/runs/a", **options)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        *(
            (text, 90)
            for text in ("90", "90m", "1.5h", "90:00", "1:30:00", "1h30m", "1 h 30 min", "0-1:30", "90 Minutes")
        ),
        *(("10:00", 10), ("2-12", 3600), ("1-00:00:00", 1440), ("2d", 2880), ("1.1h", 66), ("30s", 0.5), ("0", 0)),
    ],
)
def test_times(text, minutes):
    assert parse_time_s(text) == minutes * 60


@pytest.mark.parametrize(
    ("text", "megabytes"), [("64G", 65536), ("64 gb", 65536), ("1.5GiB", 1536), ("500", 500), ("1T", 2**20)]
)
def test_memory(text, megabytes):
    assert parse_memory_mb(text) == megabytes


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(": ", ":\xa0").replace("  lr", "\xa0\xa0lr"),
        CLEAN.replace("nodes: 2", "<<: {nodes: 2, time: 1}"),
        "# My job\n---\n" + CLEAN + "\n\nsetup:\ngpu_type: null\n",
        CLEAN.replace("2", "'2'").replace("per-node", "Per_Node").replace("90m", "1:30:00").replace("64G", "64 GB"),
    ],
    ids=["crlf", "utf-8 bom", "utf-16", "no-break spaces", "merge key", "comments and blanks", "other spellings"],
)
def test_a_file_as_people_save_it_gives_the_same_script(saved):
    assert render(saved) == render()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("command: x\nnodse: 2", "job.yaml:2: nodse: unknown key. Did you mean 'nodes'?"),
        ("comand: x", "job.yaml:1: comand: unknown key. Did you mean 'command'?"),
        ("command: x\nntasks_per_node: 2", "Did you mean 'ranks_per_node'?"),
        ("command: x\npartition: gpu", "sbatch: {partition: ...}"),
        ("nodes: 2", "command: this key is required"),
        ("command: x\nnodes: 0", "job.yaml:2: nodes: must be at least 1"),
        ("command: x\nnodes: two", "job.yaml:2: nodes: must be a whole number"),
        ("command: x\nnodes: 1\nnodes: 2", "job.yaml:3: 'nodes' is given twice, first at job.yaml:2"),
        ("command: x\nparams:\n\tlr: 1", "job.yaml:3: not valid YAML"),
        ("command: x\ntime: soon", "job.yaml:2: time: 'soon' is not a time"),
        ("command: x\nlauncher: torchrn", "Did you mean 'torchrun'?"),
        ("command: {{ python }} train.py", "Put the value in quotes"),
        ("command: {{ program }}", "Put it in quotes"),
        ("command: x {{ rl }}\nparams: {lr: 1, rl2: 2}", "job.yaml:1: command: {{ rl }} is not a parameter"),
        ("command: x {{ lr.__class__ }}\nparams: {lr: 1}", "is not a parameter"),
        ("command: x {{ batch_per_rank }}", "global_batch"),
        ("command: x 'open", "never closed"),
        ("command: x\nparams: {nodes: 1}", "params.nodes: {{ nodes }} is a value of the plan"),
        ("command: x\nparams:\n  sizes: [1, 2]", "job.yaml:3: params.sizes: must be a single value"),
        ("command: x\nenv: {A B: 1}", "not a variable name"),
        ("command: x\nenv: {RANK: 0}", "hpckit sets this variable"),
        (
            "command: x\nglobal_batch: 10",
            "job.yaml:2: global_batch: 10 does not divide over 4 ranks x 1 grad_accum. Use 8 or 12",
        ),
        ("command: x\nranks: 7\nnodes: 2", "job.yaml:2: ranks: 7 does not divide by nodes (2)"),
        ("command: x\nranks: 8\nnodes: 2\nranks_per_node: 2", "Give two of the three"),
        ("command: x\nranks_per_node: 8", "job.yaml:2: ranks_per_node: 8 ranks on a node need 8 GPUs"),
        ("command: x\ncpus_per_rank: 64", "job.yaml:2: cpus_per_rank: 4 ranks on a node with 64 CPUs each need 256"),
        ("command: x\nmemory: 1T", "job.yaml:2: memory: 1024G is too much"),
        ("command: x\ngpu_type: h100", "have a100, not h100"),
        ("command: x\ngpu_bind: closest\nlauncher: torchrun", "only launcher srun"),
        ("command: x\nsbatch: {nodes: 3}", "Use the key 'nodes'"),
        ("command: x\nsbatch: {gres: 'gpu:2'}", "Use the key 'gpus_per_rank'"),
        ('command: x\nsbatch: {comment: "a\\nb"}', "one line"),
        ("command: x\nexpect:\n  loss:\n    mx: 1", "job.yaml:4: expect.loss.mx: unknown key. Did you mean 'max'?"),
        ("command: x\nexpect: {loss: {value: 1}}", "go together"),
        ("command: x\nexpect: {loss: {min: 2, max: 1}}", "no value is both"),
        ("command: x\nparams: &a {x: *a}", "too large"),
        ("command: x\nexpect: {val.accuracy: {min: 92}}", "Write 0.92 or 92%"),
        ("command: x\nlr: 2\nparams: {lr: 1}", "Did you mean 'params.lr'?"),
        ('command: x "a #b"', "YAML comment"),
        ("command: x\nskip_checks: [replica]", "Did you mean 'replicas'?"),
        ("command: x\non_hang: cancel", "needs hang_after"),
        (
            "command: x\nnodes: 4\nstages: [[0], [1]]",
            "job.yaml:3: stages: the map does not fit the job: it covers 2 of the job's 16",
        ),
        ("command: x\nstages: [[0, 1, 2, 3], []]", "stage 1 has no rank"),
        ("command: x\nstages: [[0, 1, 2], [2, 3]]", "rank 2 is in stages 0 and 1"),
        ("command: x\nstages: [[0, 1, 2], [3, 4]]", "it names rank 4, but the job has only ranks 0-3"),
        ("command: x\nstages: missing.json", "cannot read"),
        ("", "the file is empty"),
        (b"command: x\nname: \xe9", "job.yaml:2: this is not UTF-8"),
    ],
)
def test_a_mistake_names_its_place_and_its_fix(text, words):
    with pytest.raises(hpckit.HpckitError) as raised:
        render(text)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("in_file", "given", "layout"),
    [
        ("nodes: 2\nranks_per_node: 2", {"nodes": 4}, "4 x 2"),
        ("nodes: 2\nranks_per_node: 2", {"ranks": 8}, "4 x 2"),
        ("nodes: 2\nranks_per_node: 2", {"ranks": 3}, "1 x 3"),
        ("ranks: 8", {}, "2 x 4"),
        ("ranks: 6", {}, "2 x 3"),
        ("ranks: 8", {"nodes": 4}, "4 x 2"),
        ("ranks: 8", {"nodes": 1}, "1 x 4"),
        ("ranks: 8", {"nodes": 3}, "3 x 4"),
        ("ranks: 8", {"nodes": 1, "ranks_per_node": 2}, "1 x 2"),
        ("ranks: 8\ngpus_per_rank: 2", {}, "4 x 2"),
    ],
)
def test_a_given_size_replaces_those_that_it_contradicts(in_file, given, layout):
    assert f"{layout} ranks under srun" in render(f"command: x\n{in_file}", **given)


@pytest.mark.parametrize(
    ("command", "given", "words"),
    [
        ("cd src && srun python x.py", {}, "would run srun again"),
        ("torchrun x.py", {}, "use launcher per-node"),
        ("PYTHONPATH=. python x.py", {}, "hides the probe"),
        ("python x.py | tee log", {"args": ["--fast"]}, "has a pipe"),
        ("python x.py {{ rate }}", {"params": {"rtae": 2}}, "Did you mean 'rate'"),
    ],
)
def test_a_likely_mistake_warns(command, given, words):
    with pytest.warns(UserWarning, match=words):
        render(f"command: {command}\nparams: {{rate: 1}}", **given)


def test_a_pipedream_file_is_a_stage_map():
    def write(modules):
        Path("conf.json").write_text(
            json.dumps({"module_to_stage_map": modules, "stage_to_rank_map": {"1": [3], "0": [0, 1, 2]}})
        )

    text = "command: x {{ batch_per_rank }}\nglobal_batch: 96\nstages: conf.json"
    write([0, 1, 1])
    assert "\nx 32\n" in render(text)
    with pytest.raises(hpckit.HpckitError, match="no stage for ranks 4-15"):
        render(text, nodes=4)
    for modules, words in (([0, 1, 2], "stage 2 has no rank"), ([0, 0], "stage 1 has ranks but no module")):
        write(modules)
        with pytest.raises(hpckit.HpckitError, match=words):
            render(text)


def test_a_plugins_check_can_be_skipped_without_importing_it(monkeypatch):
    metadata = Path("plugins/tiny-1.0.dist-info").absolute()
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: tiny\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[hpckit.checks]\nGPU_temperature = no_such_module\n")
    monkeypatch.syspath_prepend(metadata.parent)
    job = validate_job(Document({"command": "x", "skip_checks": "World_Size, gpu-temperature"}))
    assert job.skip_checks == ["world-size", "GPU_temperature"]
    with pytest.raises(hpckit.HpckitError, match="Did you mean 'GPU_temperature'"):
        render("command: x\nskip_checks: [gpu-temp]")


def test_a_runs_job_file_may_name_a_plugin_that_is_not_installed():
    Path("run.json").write_text("{}")
    Path("job.yaml").write_text("command: x\nskip_checks: [uninstalled]")
    document = read_document(Path("job.yaml"))
    assert validate_job(document).skip_checks == ["uninstalled"]
    apply_overrides(document, {"skip_checks": "replica"})
    with pytest.raises(hpckit.HpckitError, match="Did you mean 'replicas'"):
        validate_job(document)


def test_yes_and_no_are_flags():
    script = render("command: x\nsbatch: {exclusive: yes, requeue: no}")
    assert "#SBATCH --exclusive\n#SBATCH --no-requeue\n" in script


def test_set_reaches_every_kind_of_key(cli):
    Path("job.yaml").write_text(
        "command: x {{ lr }} {{ tag }} {{ batch_per_rank }}\nparams: {lr: 1, tag: 007}\nsbatch: {qos: debug}"
    )
    settings = (
        "params.lr=[3.10]",
        "global_batch=48",
        "grad_accum=2",
        "setup=[one, two]",
        "expect.val.accuracy.min=90%",
        "sbatch.exclusive=",
    )
    result = cli(
        "render", "job.yaml", "--site", "perlmutter", "--account", "m1", *(f"--set={setting}" for setting in settings)
    )
    lines = result.stdout.split("\n")
    expected = ["export HPCKIT_VALUE_lr='[3.10]'", 'x "${HPCKIT_VALUE_lr}" 007 6', "one", "two"]
    assert {*expected, "#SBATCH --qos=debug", "#SBATCH --account=m1", "#SBATCH --exclusive"} <= set(lines)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--site", "perlmuter", "--", "x"), "Did you mean 'perlmutter'?"),
        (("--site", "local"), "nothing to run"),
        (("train.py",), "after `--`"),
        (("digit",), "Did you mean 'digits'?"),
        (("python", "train.py"), "after `--`"),
        (("python", "train.py", "--lr", "1"), "after `--`"),
        (("--qos", "debug", "--", "x"), "--set sbatch.qos=debug"),
        (("--set", "nodes", "--", "x"), "KEY=VALUE"),
        (("--set", "site=local", "--", "x"), "--site"),
        (("--nodes", "-1", "--", "x"), "nodes: must be at least 1"),
        (("--set", "command=x;", "--", "rm"), "would not reach the program"),
        (("--set", "command=x # note", "--", "y"), "would not reach the program"),
        (("--site", "local", "--set", "workdir=nowhere", "--", "x"), "is not a directory"),
        (("--site", "local", "--run-dir", "/dev/null/run", "--", "x"), "cannot write"),
        (("--site", "slurm", "--", "x"), "`sbatch` is not on PATH"),
        (("--site", "perlmutter", "--", "x"), "`sbatch` is not on PATH"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(cli, monkeypatch, words, said):
    monkeypatch.setenv("PATH", "")
    result = cli("run", *words)
    assert result.exit_code == 2
    assert result.stdout == ""
    assert said in result.stderr
    assert list(Path().iterdir()) == []


def test_a_run_directory_that_is_not_empty_is_left_alone(cli):
    Path("mine").mkdir()
    Path("mine/results").write_text("precious")
    result = cli("submit", "--site", "local", "--run-dir", "mine", "--", "true")
    assert result.exit_code == 2
    assert "not empty" in result.stderr
    assert [path.read_text() for path in Path("mine").iterdir()] == ["precious"]


def test_the_recorded_job_and_profile_render_the_same_script():
    words = ["{{ x }}", "a\nb", "\udcff"]
    run = hpckit.submit(
        command="true {{ v }} {{ job_dir }}", args=words, site="local", run_dir="run", params={"v": "3.10"}, time="90s"
    ).wait()
    assert hpckit.render("run/job.yaml", site="run/site.yaml", run_dir="run") == (run.path / "job.sbatch").read_text()


def test_every_check_can_be_skipped():
    assert set(CHECK_IDS) == {check.id for check in CHECKS}
